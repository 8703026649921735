"""One training row for each sampled turn, and their division into micro-batches and ranks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mindgames.core import Episode, Tokens


@dataclass(frozen=True)
class Row:
    tokens: Tokens
    advantage: float
    cut_off: bool = False  # the reply ran out of tokens
    opening: str = ""  # rows with the same opening go together, so that a micro-batch reads it once

    @cached_property
    def ids(self) -> tuple[int, ...]:
        return (*self.tokens.prompt, *self.tokens.reply)

    @property
    def key(self) -> tuple[int, tuple[int, ...]]:
        """Equal for rows that the model needs to read only once."""
        return len(self.tokens.prompt), self.ids

    def shortened(self, reply_tokens: int) -> "Row":
        tokens = self.tokens
        return replace(self, tokens=Tokens(tokens.prompt, tokens.reply[:reply_tokens], tokens.logprobs[:reply_tokens]))


@dataclass(frozen=True)
class MicroBatch:
    rows: Sequence[Row]
    counts: bool = True  # False for a pass that only keeps the ranks in step, or only measures the log-prob gap

    @cached_property
    def cost(self) -> int:
        """Its tokens: each distinct row, padded to the longest."""
        return len({row.key for row in self.rows}) * max(len(row.ids) for row in self.rows)


def episode_rows(episode: Episode, advantages: Sequence[float]) -> list[Row]:
    """Bots' turns have no tokens, and so no row."""
    return [
        Row(turn.reply.tokens, advantage, turn.reply.finish_reason == "length", _opening(turn.messages))
        for turn, advantage in zip(episode.turns, advantages, strict=True)
        if turn.reply.tokens and turn.reply.tokens.reply
    ]


def _opening(messages: Sequence[dict]) -> str:
    return messages[0]["content"] if messages[0]["role"] == "system" else ""


def plan(rows: Sequence[Row], budget: int, ranks: int, filler: Row) -> list[list[MicroBatch]]:
    """The micro-batches of each rank: as many for each, at least one, and with about as many tokens in each pass.

    A rank that makes fewer passes than another hangs both. Where rows are too few to go round, `filler` stands in.
    """
    batches = _fill(rows, budget)
    wanted = max(-(-len(batches) // ranks), 1) * ranks
    if ranks > 1:
        batches = _even_out(rows, budget, wanted)
    while len(batches) < wanted:
        batches.append(MicroBatch([filler], counts=False))
    batches.sort(key=lambda batch: -batch.cost)
    passes = [batches[start : start + ranks] for start in range(0, wanted, ranks)]
    # Dealing back and forth keeps the heavier micro-batch of each pass from always going to the first rank.
    return [[each[rank if n % 2 == 0 else -1 - rank] for n, each in enumerate(passes)] for rank in range(ranks)]


def _fill(rows: Sequence[Row], budget: int) -> list[MicroBatch]:
    """Cut rows, longest first, into micro-batches within the budget."""
    batches: list[list[Row]] = []
    distinct = 0
    for row in sorted(rows, key=lambda row: (row.opening, -len(row.ids), row.key)):
        last = batches[-1] if batches else None
        if last and last[-1].key == row.key:
            last.append(row)
        elif last and last[0].opening == row.opening and (distinct + 1) * len(last[0].ids) <= budget:
            last.append(row)
            distinct += 1
        else:
            batches.append([row])
            distinct = 1
    return [MicroBatch(batch) for batch in batches]


def _even_out(rows: Sequence[Row], budget: int, wanted: int) -> list[MicroBatch]:
    """Fill to about the smallest budget that needs at most `wanted` micro-batches, which spreads the tokens evenly."""
    too_small, enough = 0, budget
    while enough - too_small > max(enough // 50, 1):
        middle = (too_small + enough) // 2
        if len(_fill(rows, middle)) <= wanted:
            enough = middle
        else:
            too_small = middle
    return _fill(rows, enough)
