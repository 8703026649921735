"""Rows for supervised training, from the expert's play or from the best of anyone's."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mindgames.core import Deal, Episode, InputError, Reply, Turn, each_kind, read_episodes
from mindgames.core.identity import same_file
from mindgames.core.loop import Referee
from mindgames.core.notes import split_note
from mindgames.core.registry import canonical_name, game_class
from mindgames.core.scaffolds import Scaffolds, prefaced, scaffold_options, unprefaced
from mindgames.core.text import without_thinking
from mindgames.policies.bot import BotPolicy


def expert_episodes(deals: Iterable[Deal], bot: str = "expert") -> Iterator[Episode]:
    """The expert in every seat. It needs no event loop, so it can be called from inside one.

    Where a move costs money none is made, so the episode holds only the first reply.
    """
    expert = BotPolicy(bot)
    for deal in deals:
        referee = Referee(game := deal.make())
        while not referee.done:
            messages, reply = referee.prompt(), Reply(game.spell(expert.move(game, len(referee.turns))))
            if game.paid:
                referee.turns.append(Turn(game.seat, game.state(), messages, reply, [0.0] * game.seats))
                break
            referee.judge(messages, reply)
        yield referee.episode([expert.name] * game.seats)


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
    """The game's rules stay. `of_the_run` is an evaluation's `--system-prompt`, which is not among the options."""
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
        is_text = isinstance(row["messages"][0].get("content"), str)
        yield row | {"messages": prefaced(unprefaced(row["messages"], text), text)} if is_text else row


def sft_rows(episodes: Iterable[Episode], *, winners: bool = False) -> Iterator[dict[str, Any]]:
    """A row for each valid turn: its prompt, then its reply. `winners` leaves out a seat that another beat."""
    for episode in episodes:
        for turn in episode.turns:
            beaten = winners and episode.rewards[turn.seat] < max(episode.rewards)
            if turn.error is None and not (turn.unjudged or beaten):
                yield {"messages": [*turn.messages, {"role": "assistant", "content": _with_reasoning(turn.reply)}]}


def _with_reasoning(reply: Reply) -> str:
    return f"<think>\n{reply.reasoning.strip()}\n</think>\n\n{reply.text.lstrip()}" if reply.reasoning else reply.text
