"""The one record of play, smallest part first, and its stored form."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from mindgames.core.calls import Message, assistant_message
from mindgames.core.errors import InputError, stored
from mindgames.core.files import read_jsonl

FORMAT_VERSION = 1
EPISODES_FILE = "episodes.jsonl"
METRICS_FILE = "metrics.jsonl"  # of a training run, whose sample episodes are in ROLLOUTS_FOLDER
ROLLOUTS_FOLDER = "rollouts"
DATASET_FILE = "dataset.jsonl"  # the deals that a training run writes for its trainer
MAX_EPISODE_CHARS = 512_000_000
NO_REASON = "the game gave no reason"  # for refusing a move, or for leaving it unjudged


@dataclass(frozen=True, slots=True)
class Usage:
    """What a reply took, summed over retried requests. None is unknown, not zero."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Tokens:
    """The ids that a sampler read and wrote. Training uses these and never encodes the text again."""

    prompt: list[int]
    reply: list[int]
    logprobs: list[float]
    earlier: int = 0  # unless 0, `prompt` holds only what follows so many ids: all that the seat's last turn ended with

    def __post_init__(self) -> None:
        if len(self.reply) != len(self.logprobs):
            raise ValueError(f"the sampler gave {len(self.reply)} token ids but {len(self.logprobs)} log-probs")


@dataclass(frozen=True, slots=True)
class Reply:
    """A policy's answer. Moves are read from `text` alone, never from `reasoning`."""

    text: str
    reasoning: str | None = None
    finish_reason: str | None = None
    provider: str | None = None
    usage: Usage | None = None
    tokens: Tokens | None = None
    echo: dict[str, Any] | None = None  # what the provider wants back with this reply's tool calls
    policy_version: int | None = None  # on a rollout server: the optimiser steps behind the weights that began it


@dataclass(frozen=True, slots=True)
class Turn:
    """One prompt and its reply. A retry after an invalid reply is a turn of its own."""

    seat: int
    state: dict[str, Any]  # the referee's view before the move
    messages: list[Message]
    reply: Reply
    rewards: list[float]  # by seat
    move: str | None = None
    error: str | None = None  # why the reply was invalid
    note: str | None = None  # what the seat wrote down for its own next turn
    unjudged: str | None = None  # why the game could not judge the move, which is then neither right nor wrong
    answers: list[Message] | None = None  # in a conversation: the results of the reply's calls, or the game's words
    continues: bool | None = None  # `messages` begins with the `conversation` of the seat's last turn

    def said(self, has_tools: bool) -> Message:
        """The reply as a message."""
        # A system message is not counted, since an evaluation may add one to a finished record.
        place = len(self.messages) - sum(message.get("role") == "system" for message in self.messages[:1])
        return assistant_message(self.reply.text, place, has_tools, self.reply.echo)

    def conversation(self, has_tools: bool) -> list[Message]:
        """The prompt, the reply and its answers."""
        return [*self.messages, self.said(has_tools), *(self.answers or ())]


@dataclass(frozen=True, slots=True)
class Dropout:
    """The turns in a row that a seat forfeited because it had run out of context. They have no prompt and no reply."""

    seat: int
    after: int  # how many of the episode's turns came first
    state: dict[str, Any]  # the referee's view before it
    rewards: list[float]  # by seat. They are a part of the last turn's too, since credit follows turns


class Ending(StrEnum):
    """Why an episode stopped."""

    FINISHED = "finished"
    STEP_LIMIT = "step_limit"
    CONTEXT = "context"
    UNJUDGED = "unjudged"  # the game could judge none of its replies


class Payoff(NamedTuple):
    score: float
    success: float
    reward: float


def from_earnings(score: float, success: bool, earned: Sequence[float]) -> tuple[list[float], list[bool]]:
    """By seat, where a game tells only seat 0's: another scores what it earned, and succeeds if none earned more."""
    return [score, *earned[1:]], [success, *(each == max(earned) > min(earned) for each in earned[1:])]


def question_id(text: str) -> str:
    """The same whatever the spacing."""
    return hashlib.sha256(" ".join(text.split()).encode(errors="replace")).hexdigest()[:15]


@dataclass(frozen=True, slots=True, kw_only=True)
class Episode:
    """One game, played to its end. `reward`, `score` and `success` are those of seat 0, and `own` is the model's."""

    version: int = FORMAT_VERSION
    game: str
    seed: int
    repeat: int = 0  # tells apart the episodes of a group, which share a deal
    step: int | None = None  # the training step that learnt from it
    options: dict[str, Any]
    setup: dict[str, Any] = field(default_factory=dict)  # those of them that fix the deal
    question: str | None = None  # an id that is the same for all deals that ask the same, where a game asks one
    policies: list[str]  # by seat
    model_seats: list[int] | None = None  # where the deal named them
    competitive: bool | None = None  # where there are several seats. Without it, a draw looks like a team's loss
    reward: float
    rewards: list[float]  # by seat
    score: float
    scores: list[float] = field(default_factory=list)  # by seat
    success: bool
    successes: list[bool] = field(default_factory=list)  # by seat
    ending: Ending
    why_ended: str | None = None  # in the game's own words
    metrics: dict[str, float] = field(default_factory=dict)
    state: dict[str, Any]  # the referee's view at the end
    final_view: str | None = None  # what the seat that acted last sees at the end, where the game tells
    tools: list[dict[str, Any]] | None = None  # the schemas that were offered
    turns: list[Turn]
    dropouts: list[Dropout] | None = None

    @property
    def truncated(self) -> bool:
        return self.ending in (Ending.STEP_LIMIT, Ending.CONTEXT)

    @property
    def judged(self) -> bool:
        """If not, its score, success and reward say nothing, and belong in no mean."""
        return self.ending is not Ending.UNJUDGED

    @property
    def invalid(self) -> int:
        """How many replies were invalid."""
        return sum(turn.error is not None for turn in self.turns)

    @property
    def own_seats(self) -> list[int]:
        """The model's seats: those that the deal named, or else those that hold no bot, or else all."""
        others = [seat for seat, name in enumerate(self.policies) if not name.startswith("bot:")]
        return self.model_seats or others or list(range(len(self.policies)))

    @property
    def own_turns(self) -> list[Turn]:
        seats = self.own_seats
        return [turn for turn in self.turns if turn.seat in seats]

    @property
    def own(self) -> Payoff:
        """The mean over the model's seats. With all of them it is seat 0's, since opponents' figures would cancel."""
        seats = self.own_seats
        if len(seats) == len(self.policies):
            return Payoff(self.score, self.success, self.reward)
        return Payoff(*(fmean(each[seat] for seat in seats) for each in (self.scores, self.successes, self.rewards)))

    @property
    def conversations(self) -> list[list[Turn]]:
        """The turns, in runs that each continue one conversation. A turn that stands alone is a run of one."""
        runs, latest = [], dict[int, list[Turn]]()
        for turn in self.turns:
            if not (turn.continues and turn.seat in latest):
                runs.append(list[Turn]())
                latest[turn.seat] = runs[-1]
            latest[turn.seat].append(turn)
        return runs

    def to_dict(self) -> dict[str, Any]:
        return _adapter().dump_python(_folded(self), mode="json", exclude_none=True)

    def to_json(self) -> str:
        """One line of ASCII, so that no character of a model's can break the line or its encoding."""
        return json.dumps(_adapter().dump_python(_folded(self), exclude_none=True), separators=(",", ":"))

    @staticmethod
    def from_dict(data: Mapping[str, Any], where: str = "episode") -> "Episode":
        check_version(data, where)
        with stored(where):
            return upgrade(data)


def _folded(episode: Episode) -> Episode:
    """As it is stored: a turn that continues another holds only the messages that are new."""
    if not any(turn.continues for turn in episode.turns):
        return episode
    turns, latest = [], dict[int, list[Message]]()
    for turn in episode.turns:
        known, latest[turn.seat] = latest.get(turn.seat, []), turn.conversation(bool(episode.tools))
        continues = turn.continues and known and turn.messages[: len(known)] == known
        turns.append(
            replace(turn, messages=turn.messages[len(known) :]) if continues else replace(turn, continues=None)
        )
    return replace(episode, turns=turns)


def _unfolded(episode: Episode) -> Episode:
    latest: dict[int, Turn] = {}
    for number, turn in enumerate(episode.turns):
        if turn.continues and turn.seat in latest:
            turn = replace(turn, messages=latest[turn.seat].conversation(bool(episode.tools)) + turn.messages)
        episode.turns[number] = latest[turn.seat] = turn
    return episode


def upgrade(record: Mapping[str, Any]) -> Episode:
    """The episode that a record holds. What an earlier release did not store is worked out from the rest."""
    given = {name: value for name, value in record.items() if value is not None}
    episode, found = _unfolded(_adapter().validate_python(given)), dict[str, Any]()
    seats, paid_apart = len(episode.policies), len(set(episode.rewards)) > 1
    if any(turn.error == "" for turn in episode.turns):
        found["turns"] = [replace(turn, error=NO_REASON) if turn.error == "" else turn for turn in episode.turns]
    if "setup" not in given:  # a game's defaults cannot be known without running its file, so every option counts
        found["setup"] = episode.options
    if not episode.scores and paid_apart:
        penalty = episode.options.get("invalid_penalty", 0)
        slips = Counter(turn.seat for turn in episode.turns if turn.error is not None)
        earned = [round(reward + penalty * slips[seat], 9) for seat, reward in enumerate(episode.rewards)]
        found["scores"], found["successes"] = from_earnings(episode.score, episode.success, earned)
    elif not episode.scores:
        found["scores"], found["successes"] = [episode.score] * seats, [episode.success] * seats
    # In any game but Hanabi, equal rewards may be a team's or a draw's.
    if episode.competitive is None and seats > 1 and (paid_apart or episode.game == "hanabi"):
        found["competitive"] = episode.game != "hanabi"
    if episode.question is None and episode.turns and episode.state.keys() >= {"question", "submitted"}:  # a `Task`
        found["question"] = question_id(" ".join(str(message["content"]) for message in episode.turns[0].messages))
    return replace(episode, **found)


def check_version(record: Mapping[str, Any], where: str) -> None:
    if (version := record.get("version")) != FORMAT_VERSION:
        raise InputError(f"{where}: format version {version!r}, but this release reads version {FORMAT_VERSION}")


@cache
def _adapter() -> TypeAdapter[Episode]:
    return TypeAdapter(Episode)


def read_episodes(path: Path | str) -> Iterator[Episode]:
    """Stream the episodes of a file, or of the `episodes.jsonl` in a folder."""
    path = Path(path)
    file = path / EPISODES_FILE if path.is_dir() else path
    if not file.exists() and (inner := min(path.glob(f"*/*/{EPISODES_FILE}"), default=None)):
        raise InputError(f"{path} holds several sets of games; name the folder of one, such as {inner.parent}")
    for number, data in read_jsonl(file, MAX_EPISODE_CHARS):
        yield Episode.from_dict(data, f"{file}, line {number}")
