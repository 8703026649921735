"""The contract that every game keeps."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field

from mindgames.core.episode import Message
from mindgames.core.errors import Settings
from mindgames.core.text import closed_answers

Bot = Callable[[Any, random.Random], str]
"""Chooses a move from `Game.view()` and a random generator, and from nothing else."""

Reward = float | Sequence[float]
"""The mover's reward, or one for each seat."""

SCAFFOLDS = ("system_prompt", "notes", "conversation")
"""The options that the play loop reads, and that no game has to."""

NOTE_CHARS, MAX_NOTE_CHARS = 500, 20_000


def _note_chars(value: Any) -> Any:
    """`true` is stored as its number, so that a record says what held."""
    switch = str(value).strip().lower()
    return {"true": NOTE_CHARS, "false": None, "0": None}.get(switch, value)


class Options(Settings):
    """A game's typed settings. Each game subclasses this and adds its own."""

    display_options: ClassVar[tuple[str, ...]] = ()  # those that change how the game is shown, and so not its deal
    typed_only: ClassVar[tuple[str, ...]] = ()  # those that run a program or send a key, which no dataset's row may set

    retries: int = Field(1, ge=0, le=10, description="Further tries after an invalid reply, before the seat forfeits")
    invalid_penalty: float = Field(0.1, ge=0, description="Taken from the reward for each invalid reply")
    # The scaffolds. Off is None, which records leave out.
    system_prompt: Annotated[str | None, AfterValidator(lambda text: text or None)] = Field(
        None, description="Your own text, which every seat reads ahead of the rules"
    )
    notes: Annotated[Annotated[int, Field(ge=1, le=MAX_NOTE_CHARS)] | None, BeforeValidator(_note_chars)] = Field(
        None, description=f"A seat may leave itself a note of this many characters; `true` is {NOTE_CHARS}"
    )
    conversation: Annotated[bool | None, AfterValidator(lambda on: on or None)] = Field(
        None, description="Each seat keeps its own earlier prompts and replies"
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in vars(cls).keys() & SCAFFOLDS:  # pydantic would take a game's property for the option's default
            cls.__annotations__.setdefault(name, ClassVar[Any])


class Game(ABC):
    """One episode of a game. All chance comes from `self.rng`, so the seed and the options fix the deal."""

    name: str = ""  # the name it was made by; `make` sets it
    options_class: ClassVar[type[Options]] = Options
    bots: ClassVar[Mapping[str, Bot]] = {}  # besides `random`, which picks among `legal_moves()` unless listed here
    slow_bots: ClassVar[Mapping[str, Bot]] = {}  # further ones, too slow to be played unless they are named
    blind_bots: ClassVar[tuple[str, ...]] = ()  # those of `bots` that ignore the table: the baselines to beat
    competitive: ClassVar[bool] = False  # what the mover wins the others lose; otherwise all seats share every reward
    blocking: ClassVar[bool] = False  # `step` waits on something, so the play loop runs it in a thread
    time_limit: ClassVar[float | None] = None  # seconds for one turn of the game's code: 60, or 600 if `blocking`

    paid: bool = False  # `step` costs money: it is under a run's cap on spend, and no bot is played unasked
    spent: float = 0.0  # what it has cost so far, which counts toward a cap on spend
    held_out_deals: int | None = None  # seeds from 0 up to this all differ, and later ones repeat them; None is endless
    moves_are_public: bool = False  # every seat may know each move at once, so a person who plays is told them
    seats: int = 1
    seat: int = 0  # whose turn it is
    done: bool = False
    truncated: bool = False  # `done` came from a step limit and not from the rules
    _time_limits_of_turn: int = 1  # the play loop allows one for each call in a reply
    _idle_hooks: tuple[object, ...] = ()  # its `start` and `close`, under options that leave them nothing to do

    def __init__(self, seed: int, options: Any) -> None:
        self.seed = seed
        self.options = options
        self.rng = random.Random(seed)

    @abstractmethod
    def prompt(self) -> list[Message]:
        """All that the seat to move may know, standing alone: the fixed rules first, then its view."""

    @abstractmethod
    def parse(self, reply: str) -> str | None:
        """The move that a reply commits to, in canonical spelling. Whether it is legal is for `step` to say."""

    @abstractmethod
    def step(self, move: str) -> Reward:
        """Make a move and return its reward, or raise `IllegalMove` or `CannotJudge` and change nothing.

        It may be `async`, and so may `forfeit`.
        """

    @abstractmethod
    def forfeit(self) -> Reward:
        """Move on when the seat has run out of retries, and return its reward. No move may pay or score less."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """The referee's view, as fresh JSON data. Never shown to a seat."""

    @property
    @abstractmethod
    def score(self) -> float | Sequence[float]:
        """The game's published measure so far: one for all, seat 0's where seats earn apart, or one for each."""

    @property
    @abstractmethod
    def success(self) -> bool | Sequence[bool]:
        """Whether the game has been won, likewise."""

    async def start(self) -> None:  # noqa: B027
        """Open what the episode needs. A game is often made only to be looked at, so its constructor opens nothing."""

    async def close(self) -> None:  # noqa: B027
        """Release it, whatever ended the episode."""

    def legal_moves(self) -> list[str]:
        """The canonical moves open to the seat; empty where they are not finite."""
        return []

    def view(self) -> Any:
        """What the seat to move may know, in the form that this game's bots read."""
        return self.prompt()

    def spell(self, move: str) -> str:
        """The reply that the prompt asks for, for this move. Bots answer with it, and warm starts learn it."""
        return move

    def closed(self, reply: str) -> str:
        """The answer that a reply closed before it ran out of tokens, or else an empty string."""
        answers = closed_answers(reply)
        return answers if answers and self.parse(answers) == self.parse(reply) else ""  # or it went on to another

    def penalize(self) -> float:
        """Count an invalid reply and return its reward."""
        return -self.options.invalid_penalty

    def metrics(self) -> dict[str, float]:
        """Further figures of the episode, which evaluations average."""
        return {}

    def why_ended(self) -> str | None:
        """A few words on how the game came to be `done`. No model sees them."""
        return None

    def final_view(self, seat: int) -> str | None:
        """What `seat` may know once the game is `done`: the final position and any closing words. It is for replays."""
        return None

    def redeal(self, rng: random.Random) -> None:
        """Shuffle all that the seat to move cannot see. With this, `mindgames check` can test for leaks."""
        raise NotImplementedError
