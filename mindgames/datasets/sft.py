"""Rows for supervised training, from the expert's play or from the best of anyone's."""

import heapq
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mindgames.core import Deal, Episode, InputError, Reply, read_episodes
from mindgames.core.identity import same_file
from mindgames.core.loop import Referee
from mindgames.core.registry import canonical_name
from mindgames.policies.bot import BotPolicy


def expert_episodes(deals: Iterable[Deal]) -> Iterator[Episode]:
    """The expert in every seat. It needs no event loop, so it can be called from inside one."""
    expert = BotPolicy("expert")
    for deal in deals:
        referee = Referee(game := deal.make())
        while not referee.done:
            referee.judge(referee.prompt(), Reply(game.spell(expert.move(game, len(referee.turns)))))
        yield referee.episode([expert.name] * game.seats)


def best_episodes(source: Path, game: str, share: float) -> Iterator[Episode]:
    """That share of a run's episodes of `game` with the highest reward. Two passes, so that none is held in memory."""
    game = canonical_name(game)
    rewards = {n: each.own.reward for n, each in enumerate(read_episodes(source)) if same_file(each.game, game)}
    if not rewards:
        raise InputError(f"{source} holds no episodes of {game}")
    best = set(heapq.nlargest(math.ceil(round(share * len(rewards), 9)), rewards, key=rewards.__getitem__))
    return (episode for index, episode in enumerate(read_episodes(source)) if index in best)


def sft_rows(episodes: Iterable[Episode], *, winners: bool = False) -> Iterator[dict[str, Any]]:
    """A row for each valid turn: its prompt, then its reply. `winners` leaves out a seat that another beat."""
    for episode in episodes:
        for turn in episode.turns:
            if turn.error is None and not (winners and episode.rewards[turn.seat] < max(episode.rewards)):
                yield {"messages": [*turn.messages, {"role": "assistant", "content": _with_reasoning(turn.reply)}]}


def _with_reasoning(reply: Reply) -> str:
    return f"<think>\n{reply.reasoning.strip()}\n</think>\n\n{reply.text.lstrip()}" if reply.reasoning else reply.text
