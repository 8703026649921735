"""Awkward replies and calls, for a game whose every episode takes a session: few of them, and many to an episode."""

from collections.abc import Sequence
from dataclasses import replace

from mindgames.core import Deal, Episode, GameError, Outage, Reply, Turn
from mindgames.core.calls import read_calls
from mindgames.core.dialogue import tools_of
from mindgames.core.lifetime import at_the_start, run_alone, started
from mindgames.core.loop import Referee
from mindgames.core.tools import Schema
from mindgames.evaluation.check.players import NONSENSE, Broken, Verdict
from mindgames.evaluation.check.tools import calls_by_tool

_TEXTS = ("", " ", NONSENSE, "é\n中", "-1", "1 / 0", "{}", '{"action": null}', "<think>It is", "word " * 2000)
_CALLS = 40  # in all, but one of each tool at least
_RETRIES, _MOST_CALLS = 10, 1000  # as many as the options allow


def awkward_replies(deal: Deal, played: Sequence[Episode]) -> Verdict:
    """Send odd texts and odd calls. The calls in `played` show which arguments make sense."""
    calls = [call for each in _calls(at_the_start(deal.make(), tools_of), played).values() for call in each]
    run_alone(_turns(deal, [*_TEXTS, *calls]))
    return "pass", f"{len(_TEXTS)} awkward replies{f' and {len(calls)} calls' * bool(calls)} were answered or refused"


def served_tools(deal: Deal) -> Verdict:
    """Check the tools that `qa` gets from a server. Only read-only ones are called, lest a made-up call change data.

    A tool may read a clock or the web, so a second result that differs is only a warning.
    """
    offers = at_the_start(deal.make(), lambda game: game._session.tools)  # type: ignore[attr-defined]
    spared = [name for name, offer in offers.items() if not offer.only_reads]
    untried = f"{', '.join(spared[:5])}{' and others' * (len(spared) > 5)} may write, and got no made-up call"
    if len(spared) == len(offers):
        return "skip", untried
    deal = replace(deal, options=deal.options | {"max_calls": _MOST_CALLS})  # an episode may start a process
    by_tool = _calls([offer.schema for offer in offers.values() if offer.only_reads], ())
    calls, names = [call for each in by_tool.values() for call in each], ", ".join(by_tool)
    turns = dict(zip(calls, run_alone(_turns(deal, calls)), strict=True))
    for call, again in zip(calls, run_alone(_turns(deal, calls)), strict=True):
        if _results(turns[call]) != _results(again):
            return "warn", f"{_brief(call)} gave another result the second time, so a group's episodes differ by luck"
    if refused := [name for name, each in by_tool.items() if all(turns[call].error for call in each)]:
        why = turns[by_tool[refused[0]][0]].error
        return "warn", f"every call of {', '.join(refused)} was refused, so no result was tested ({why})"
    return (
        "pass",
        f"{len(calls)} calls of {names}, right and wrong, were answered alike each time"
        + f"; {untried}" * bool(spared),
    )


def _calls(schemas: Sequence[Schema], played: Sequence[Episode]) -> dict[str, list[str]]:
    made = [call for each in played for turn in each.turns if not turn.error for call in read_calls(turn.reply.text)]
    by_tool = calls_by_tool(schemas, made)
    most = max(_CALLS // max(len(by_tool), 1), 1)
    different = {name: list(dict.fromkeys(calls)) for name, calls in by_tool.items()}
    return {name: calls[:: -(-len(calls) // most)] for name, calls in different.items()}


async def _turns(deal: Deal, replies: Sequence[str]) -> list[Turn]:
    """A turn for each reply. An episode is left before a seat could forfeit, or run out of calls."""
    turns, patient = list[Turn](), replace(deal, options=deal.options | {"retries": _RETRIES})
    while len(turns) < len(replies):
        async with started(patient.make()) as game:
            referee, most = Referee(game), getattr(game.options, "max_calls", None) or _RETRIES
            for reply in replies[len(turns) : len(turns) + most]:
                try:
                    turns.append(await referee.rule(referee.prompt(), Reply(reply)))
                except (GameError, Outage) as error:
                    cause = error.reason if isinstance(error, GameError) else error
                    raise Broken(f"{_brief(reply)}, which a model may well send, would stop a run: {cause}") from None
                if referee.done:
                    break
    return turns


def _results(turn: Turn) -> list[str]:
    return [message["content"] for message in turn.answers or ()]


def _brief(reply: str) -> str:
    calls = read_calls(reply)
    return f"the call {calls[0].name}({calls[0].arguments!r:.100})" if calls else f"the reply {reply[:40]!r}"
