"""Which questions are for training, which for validation, and which are held out. None is for two."""

import math
import random
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property
from itertools import chain, cycle

from mindgames.core.episode import question_id
from mindgames.core.game import Game

# Evaluations count up from 0. Every seed of the other two parts is still exact as a JSON number.
FIRST_TRAINING_SEED, FIRST_VALIDATION_SEED, SEEDS_OF_A_PART = 2**48, 2**49, 2**48
_HELD_OUT_SHARE, _VALIDATION_SHARE = 0.1, 0.05
_MOST_HELD_OUT, _MOST_FOR_VALIDATION = 1000, 200  # of a list, since more would cost time and tell little
_GLANCE, _SAMPLE, _REDRAWS = 100, 500, 300
_TRAINING_SAMPLE = range(FIRST_TRAINING_SEED, FIRST_TRAINING_SEED + _SAMPLE)


class Part(Enum):
    TRAINING = "training"
    VALIDATION = "validation"
    HELD_OUT = "held out"

    @staticmethod
    def of(seed: int) -> "Part":
        if seed < FIRST_TRAINING_SEED:
            return Part.HELD_OUT
        return Part.VALIDATION if 0 <= seed - FIRST_VALIDATION_SEED < SEEDS_OF_A_PART else Part.TRAINING


def divided(questions: Iterable[str], held_out: Collection[str] | None = None) -> dict[str, Part]:
    """Each question's part, by the order of their ids. Three are enough for one each, and training comes first."""
    rest = sorted(set(questions))
    if held_out is None:
        held_out = set(rest[: min(math.ceil(len(rest) * _HELD_OUT_SHARE), _MOST_HELD_OUT, len(rest) - 1)])
    rest = [question for question in rest if question not in held_out]
    cut = min(math.ceil(len(rest) * _VALIDATION_SHARE), _MOST_FOR_VALIDATION, len(rest) - 1)
    parts = {question: Part.VALIDATION if place < cut else Part.TRAINING for place, question in enumerate(rest)}
    return parts | dict.fromkeys(held_out, Part.HELD_OUT)


class Split:
    """The part of each question in a list, by its id. The game picks from the part that its seed belongs to."""

    in_order: Sequence[str] = ()  # what the held-out seeds ask, where they count through a list

    def __init__(self, parts: Mapping[str, Part], in_order: Sequence[str] = ()) -> None:
        self.parts, self.in_order = parts, in_order

    @classmethod
    def of_texts(cls, texts: Mapping[Part, Iterable[str]]) -> "Split":
        return cls({question_id(text): part for part, listed in texts.items() for text in listed})

    def part(self, question: str) -> Part | None:
        """A question's part, or None if the game never asks it."""
        return self.parts.get(question)

    def meets(self, other: "Split") -> bool:
        """Whether the two are known to have a question in common."""
        return not self.parts.keys().isdisjoint(other.parts.keys())


class Asks(Game):
    """A game whose episode is about one question, which other seeds may ask too."""

    @abstractmethod
    def question_key(self) -> str:
        """A text that is equal for two deals that ask the same, however it is worded."""

    @abstractmethod
    def question_split(self) -> Split:
        """The split that all deals under these options share. It is not kept on the game, which is copied."""

    def kept_apart(self) -> "Asks":
        """This game, or if its question is of another part than its seed, a new one in its place."""
        split = self.question_split()
        return split.dealt(self) if isinstance(split, SampledSplit) else self


def asked(game: Asks) -> str:
    return question_id(game.question_key())


class SampledSplit(Split):
    """The split of questions that are drawn, not listed. A sample of them is divided, and any other goes by its id."""

    def __init__(self, deal: Callable[[int], Asks]) -> None:
        self._deal, self._asked = deal, dict[int, str | None]()

    def part(self, question: str) -> Part:
        place = int(question, 16) / 16 ** len(question)
        other = Part.VALIDATION if place < _HELD_OUT_SHARE + _VALIDATION_SHARE else Part.TRAINING
        return self.parts.get(question, Part.HELD_OUT if place < _HELD_OUT_SHARE else other)

    def dealt(self, game: Asks) -> Asks:
        seed, wanted = game.seed, Part.of(game.seed)
        if wanted is Part.HELD_OUT and (game.held_out_deals or (seed < _SAMPLE and self._starts_in_turn)):
            return game  # a list is asked whole, as a file of questions is
        if self.part(asked(game)) is wanted or wanted not in self.parts.values():
            return game
        rng, first = random.Random(f"again {seed}"), 0 if wanted is Part.HELD_OUT else FIRST_TRAINING_SEED
        further = (first + rng.randrange(SEEDS_OF_A_PART) for _ in range(_REDRAWS))
        # The sample holds a question of the part, however rare it is.
        for other in filter(None, map(self._tried, chain(further, range(_SAMPLE), _TRAINING_SAMPLE))):
            if self.part(asked(other)) is wanted:
                other.seed = seed
                return other
        return game

    @cached_property
    def parts(self) -> Mapping[str, Part]:  # type: ignore[override]
        """Where that leaves training enough, the first held-out seeds keep the questions that they draw."""
        if len(only := set(self._sample([*range(_GLANCE), FIRST_TRAINING_SEED]))) <= 1:
            return divided(only)
        first, trained = self._sample(range(_SAMPLE)), self._sample(_TRAINING_SAMPLE)
        kept = set(first)
        is_plenty = 3 * sum(question in kept for question in trained) <= len(trained)
        seemed_so = self._starts_in_turn and not _in_turn(first)
        return divided([*first, *trained], kept if is_plenty or seemed_so else None)

    @cached_property
    def _starts_in_turn(self) -> bool:
        """Whether the questions are many, or a list that the seed counts through. If so, evaluation needs no sample."""
        return _in_turn(self._sample(range(_GLANCE)))

    def _sample(self, seeds: Sequence[int]) -> list[str]:
        for seed in seeds:
            if seed not in self._asked:
                self._asked[seed] = asked(game) if (game := self._tried(seed)) else None
        return list(filter(None, map(self._asked.get, seeds)))

    def _tried(self, seed: int) -> Asks | None:
        with suppress(Exception):  # that is for the episode of that seed to report
            return self._deal(seed)
        return None


def _in_turn(questions: Sequence[str]) -> bool:
    """Whether none comes again before all have come."""
    return all(one == other for one, other in zip(questions, cycle(dict.fromkeys(questions))))
