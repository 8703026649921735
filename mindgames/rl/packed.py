"""Episodes on their way from a sampler to a trainer. A step's ids are tens of millions, so they stay in arrays."""

import json
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, cast

from mindgames.core import Episode, Reply, Tokens

_NUMBER_BYTES = 4
_UNSAID = Reply("")


def packed(prompt: Sequence[int], reply: Sequence[int], logprobs: Sequence[float], earlier: int = 0) -> Tokens:
    """Tokens in arrays, which take a ninth of the memory of lists. A sampler's log-probs are float32 already."""
    return Tokens(*cast(Any, (array("i", prompt), array("i", reply), array("f", logprobs), earlier)))


def unpacked(episode: Episode) -> Episode:
    """The episode with its tokens in lists, for JSON and for users' own code."""
    return _with_tokens(episode, lambda each: Tokens([*each.prompt], [*each.reply], [*each.logprobs], each.earlier))


def without_tokens(episode: Episode) -> Episode:
    return _with_tokens(episode, lambda tokens: None)


def outline(episode: Episode) -> Episode:
    """Who moved, how, and for what reward: all that a process needs to keep its curriculum and its pool in step."""
    turns = [replace(turn, state={}, messages=[], reply=_UNSAID, note=None, answers=None) for turn in episode.turns]
    return replace(episode, turns=turns, tools=None, final_view=None, dropouts=None)


def to_bytes(episode: Episode) -> bytes:
    """Two lines of JSON, the episode and its turns' lengths, and then the arrays of its `packed` tokens."""
    turns = [turn.reply.tokens for turn in episode.turns]
    lengths = [tokens and (len(tokens.prompt), len(tokens.reply), tokens.earlier) for tokens in turns]
    arrays: list[Any] = [each for tokens in turns if tokens for each in (tokens.prompt, tokens.reply, tokens.logprobs)]
    return b"".join([f"{without_tokens(episode).to_json()}\n{json.dumps(lengths)}\n".encode(), *arrays])


def read_packed(stream: BinaryIO) -> Iterator[Episode]:
    """The episodes of `to_bytes`, laid end to end."""

    def read_tokens(prompt: int, reply: int, earlier: int) -> Tokens:
        counts = zip("iif", (prompt, reply, reply), strict=True)
        arrays = [array(kind, _read(stream, count * _NUMBER_BYTES)) for kind, count in counts]
        return Tokens(*cast(Any, (*arrays, earlier)))

    while line := stream.readline():
        if not (counts := stream.readline()).endswith(b"\n"):
            raise EOFError("an episode is cut short")
        episode = Episode.from_dict(json.loads(line))
        for number, lengths in enumerate(json.loads(counts)):
            if lengths:
                turn = episode.turns[number]
                episode.turns[number] = replace(turn, reply=replace(turn.reply, tokens=read_tokens(*lengths)))
        yield episode


def _read(stream: BinaryIO, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError("an episode's token ids are cut short")
    return data


def _with_tokens(episode: Episode, change: Callable[[Tokens], Tokens | None]) -> Episode:
    turns = [
        replace(turn, reply=replace(turn.reply, tokens=change(turn.reply.tokens))) if turn.reply.tokens else turn
        for turn in episode.turns
    ]
    return replace(episode, turns=turns)
