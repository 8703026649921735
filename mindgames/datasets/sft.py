"""Rows for supervised training, from the expert's play or from the best of anyone's."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mindgames.core import Deal, Episode, Game, InputError, Message, Reply, Turn, each_kind, play, read_episodes
from mindgames.core.calls import answering, assistant_message
from mindgames.core.dialogue import NOT_MADE
from mindgames.core.identity import same_file
from mindgames.core.lifetime import run_alone, started
from mindgames.core.loop import Referee
from mindgames.core.notes import split_note
from mindgames.core.registry import canonical_name, game_class
from mindgames.core.scaffolds import Scaffolds, prefaced, scaffold_options, unprefaced
from mindgames.core.text import without_thinking
from mindgames.policies.bot import BotPolicy


def expert_episodes(deals: Iterable[Deal], bot: str = "expert") -> Iterator[Episode]:
    """The expert in every seat. Where a move costs money none is made, so the episode holds only the first reply."""
    for deal in deals:
        game = deal.make()
        yield first_reply(game, bot) if game.paid else run_alone(play(game, BotPolicy(bot)))


def first_reply(game: Game, bot: str) -> Episode:
    """An episode of one turn, whose move is not made."""

    async def ask() -> Episode:
        async with started(game):
            referee, policy = Referee(game), BotPolicy(bot)
            reply = await policy.reply(request := referee.request())
            referee.turns.append(Turn(game.seat, game.state(), request.messages, reply, [0.0] * game.seats))
            return referee.episode([policy.name] * game.seats)

    return run_alone(ask())


def best_episodes(source: Path, game: str, share: float) -> Iterator[Episode]:
    """That share of a run's episodes of `game` with the highest reward. Two passes, so that none is held in memory."""
    game = canonical_name(game)
    rewards = {n: each.own.reward for n, each in enumerate(read_episodes(source)) if same_file(each.game, game)}
    if not rewards:
        raise InputError(f"{source} holds no episodes of {game}")
    best = set(heapq.nlargest(math.ceil(round(share * len(rewards), 9)), rewards, key=rewards.__getitem__))
    return (episode for index, episode in enumerate(read_episodes(source)) if index in best)


def without_reasoning(episodes: Iterable[Episode]) -> Iterator[Episode]:
    for episode in episodes:
        yield replace(episode, turns=[replace(turn, reply=Reply(_answer(turn))) for turn in episode.turns])


def _answer(turn: Turn) -> str:
    text = turn.reply.text
    if without_thinking(text) == text:
        return text
    if turn.note:  # which may itself hold a marker
        return f"{without_thinking(split_note(text, 1).rest).strip()}\n<note>{turn.note}</note>"
    return without_thinking(text).strip()


def without_system_prompt(episodes: Iterable[Episode], game: str, of_the_run: str | None) -> Iterator[Episode]:
    """Drop the user's system prompt and keep the rules. `of_the_run` is an evaluation's `--system-prompt`."""
    is_scaffold = "system_prompt" in scaffold_options(game_class(game).options_class)
    for episode in episodes:
        own = episode.options.get("system_prompt") if is_scaffold else None
        turns = [replace(t, messages=unprefaced(unprefaced(t.messages, of_the_run), own)) for t in episode.turns]
        yield replace(episode, turns=turns)


def as_prompted(rows: Iterable[dict[str, Any]], deals: Sequence[Deal]) -> Iterator[dict[str, Any]]:
    """Rows that lack it get the system prompt under which all of these deals are played."""
    texts = {Scaffolds.of(deal.make().options).system_prompt for deal in each_kind(deals)}
    text = texts.pop() if len(texts) == 1 else None
    for row in rows:
        yield row | {"messages": prefaced(unprefaced(row["messages"], text), text)}


def sft_rows(episodes: Iterable[Episode], *, winners: bool = False) -> Iterator[dict[str, Any]]:
    """A row for each conversation, up to its last valid reply. `winners` leaves out a seat that another beat."""
    for episode in episodes:
        for turns in episode.conversations:
            while turns and not _is_valid(turns[-1]):
                turns.pop()
            if turns and not (winners and episode.rewards[turns[0].seat] < max(episode.rewards)):
                tools = {"tools": episode.tools} if episode.tools else {}
                yield {"messages": _messages(turns, bool(tools)), **tools}


def is_taught(message: Message) -> bool:
    return message["role"] == "assistant" and message.get("loss") is not False


def _is_valid(turn: Turn) -> bool:
    return turn.error is None and not turn.unjudged


def _messages(turns: list[Turn], has_tools: bool) -> list[Message]:
    """The conversation, written from the replies: it holds their reasoning, and nothing that a provider attached."""
    messages, taught = list[Message](), set[int]()
    for turn in turns:
        messages += turn.messages[len(messages) :]
        if _is_valid(turn):
            taught.add(len(messages))
        said = assistant_message(turn.reply.text, sum(each["role"] != "system" for each in messages), has_tools)
        if thought := turn.reply.reasoning:
            said["content"] = f"<think>\n{thought.strip()}\n</think>\n\n{said['content'].lstrip()}"
        messages += [said, *(() if turn is turns[-1] else answering(said, turn.answers or [], NOT_MADE))]
    replies = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    # `loss` is ms-swift's mark. Every reply has it, since `datasets` takes a file's keys from its first rows.
    for place in replies if replies[1:] else ():
        messages[place] = messages[place] | {"loss": place in taught}
    return messages
