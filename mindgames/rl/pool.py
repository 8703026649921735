"""Who a group meets: the model itself, its past selves, or other policies."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from mindgames.core import MODEL_SEAT, Deal, Episode, InputError, Seat, each_kind
from mindgames.core.deal import POOL_SEAT
from mindgames.core.errors import AnyCase, Settings, unknown
from mindgames.core.yaml_text import split_list
from mindgames.rl.figures import judged

PAST = "past"  # as a member: all the snapshots, which share its weight
MAX_MEMBERS, MAX_SNAPSHOTS = 256, 64
_USUAL = {MODEL_SEAT: 1.0, PAST: 1.0}
_FAVOUR = 5.0  # how much more often the hardest member is drawn than the easiest, so that none is ever left out
_MEMORY = 0.8  # what a member's running score keeps of itself at each group


class Pool(Settings):
    members: dict[str, Annotated[float, Field(ge=0, le=1e6)]] = Field(
        {},
        max_length=MAX_MEMBERS,
        description="Who may take a `pool` seat: `model`, `past` and policies, as a list or with weights",
    )
    draw: Annotated[Literal["weights", "hardest"], AnyCase] = Field(
        "weights", description="`weights` draws by weight, and `hardest` favours the hardest members"
    )
    snapshot_every: int = Field(10, ge=1, description="The steps between the snapshots that `past` stands for")
    snapshots: int = Field(4, ge=1, le=MAX_SNAPSHOTS, description="How many recent snapshots are kept")

    @model_validator(mode="before")
    @classmethod
    def _usual_members(cls, values: Any) -> Any:
        if not isinstance(values, dict | Pool):
            raise ValueError("list the pool's policies under `members`, as in pool: {members: [model, past]}")
        return {"members": _USUAL} | values if values and isinstance(values, dict) else values

    @field_validator("members", mode="before")
    @classmethod
    def _spell_members(cls, members: Any) -> Any:
        members = split_list(members)
        items = [members] if isinstance(members, dict) else members
        if not isinstance(items, list | tuple):
            raise ValueError("give a list of members, or a weight for each")
        weights: dict[str, Any] = {}
        for name, weight in chain(*(item.items() if isinstance(item, dict) else [(item, 1)] for item in items)):
            seat = Seat(str(name))
            if not (seat in _USUAL or seat.is_guest or (seat.kind == "bot" and seat.name)):
                raise ValueError(unknown("member", seat, [*_USUAL, "bot:NAME", "hf:MODEL", "openai:MODEL"]))
            if seat in weights:
                raise ValueError(f"{seat[:80]} is listed twice; give it a weight instead")
            weights[str(seat)] = weight
        return weights

    @model_validator(mode="after")
    def _someone_plays(self) -> Self:
        """With every key at its default, there is no pool."""
        if not any(self.members.values()) and self.model_dump(exclude_defaults=True):
            raise ValueError("give at least one member a weight above 0")
        return self

    @property
    def weights(self) -> dict[str, float]:
        """The members' weights, sorted by name so that a draw does not depend on how the recipe was written."""
        return {name: weight for name, weight in sorted((self.members or _USUAL).items()) if weight}

    @property
    def named(self) -> list[Seat]:
        """The members that stay the same through a run."""
        return [Seat(name) for name in self.weights if name not in _USUAL]


@dataclass
class PoolStanding:
    """What a run has added to its pool. Checkpoints store it."""

    snapshots: dict[int, str] = field(default_factory=dict)  # by step, the policy that holds its weights
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # by game and member, a running mean

    def add(self, pool: Pool, step: int, policy: str) -> None:
        self.snapshots = dict(sorted((self.snapshots | {step: policy}).items())[-pool.snapshots :])
        known = self._members(pool)
        self.scores = {game: {m: s for m, s in by.items() if m in known} for game, by in self.scores.items()}

    def draw(self, pool: Pool, deal: Deal, seed: str) -> tuple[str, Deal]:
        """A member's name, and the deal with that member in the pool's seats."""
        members = self._members(pool)
        weights = [weight for weight, _ in members.values()]
        if pool.draw == "hardest":
            weights = [weight * self._favour(deal.game, name) for name, weight in zip(members, weights, strict=True)]
        name = random.Random(seed).choices(list(members), weights)[0]
        return name, seated(deal, members[name][1])

    def record(self, member: str, group: Sequence[Episode]) -> None:
        scores, score = self.scores.setdefault(group[0].game, {}), score_of(group)
        scores[member] = _MEMORY * scores.get(member, score) + (1 - _MEMORY) * score

    def _members(self, pool: Pool) -> dict[str, tuple[float, Seat]]:
        members = {name: (weight, Seat(name)) for name, weight in pool.weights.items() if name != PAST}
        for step, policy in self.snapshots.items() if PAST in pool.weights else ():
            members[f"{PAST}:{step}"] = pool.weights[PAST] / len(self.snapshots), Seat(policy)
        return members or {MODEL_SEAT: (1.0, Seat(MODEL_SEAT))}

    def _favour(self, game: str, member: str) -> float:
        """Only a score's place between the others counts, since games have no common scale. The unmet are hardest."""
        scores = self.scores.get(game, {})
        if member not in scores:
            return _FAVOUR
        worst, best = min(scores.values()), max(scores.values())
        return 1 + (_FAVOUR - 1) * ((best - scores[member]) / (best - worst) if best > worst else 0.0)


def seated(deal: Deal, member: Seat) -> Deal:
    return replace(deal, seats=tuple(member if seat == POOL_SEAT else seat for seat in deal.seats))


def pooled(deals: Sequence[Deal], pool: Pool, *, needs_a_seat: bool = True) -> list[Deal]:
    """With a pool, a deal that names no seats gives the model one and the pool the rest."""
    if not pool.members:
        return list(deals)
    others = {deal.kind: deal.make().seats - 1 for deal in each_kind(deals) if not deal.seats}
    tables = {kind: (Seat(MODEL_SEAT), *[Seat(POOL_SEAT)] * count) for kind, count in others.items() if count}
    deals = [replace(deal, seats=tables[deal.kind]) if deal.kind in tables else deal for deal in deals]
    if needs_a_seat and deals and not any(POOL_SEAT in deal.seats for deal in deals):
        raise InputError("the pool has no seat: play a game of two seats or more, and write `pool` in its `seats`")
    return deals


def meets_past(deals: Sequence[Deal], pool: Pool) -> bool:
    return PAST in pool.weights and any(POOL_SEAT in deal.seats for deal in deals)


def score_of(group: Sequence[Episode]) -> float:
    """The mean over the model's seats, also where it has them all, so that no seat's edge counts as skill."""
    return fmean(fmean(episode.scores[seat] for seat in episode.own_seats) for episode in group)


def member_figures(
    members: Sequence[str | None], groups: Sequence[Sequence[Episode]], is_mix: bool
) -> dict[str, float]:
    """`score_with/MEMBER` for those drawn in a step. In a mix, whose scores have no common scale, `/GAME` is added."""
    scores: dict[str, list[float]] = {}
    for member, group in zip(members, groups, strict=True):
        if member and (scored := judged(group)):
            for name in (member, PAST) if member.startswith(f"{PAST}:") else (member,):
                scores.setdefault(f"score_with/{name}" + f"/{group[0].game}" * is_mix, []).append(score_of(scored))
    return {name: fmean(values) for name, values in sorted(scores.items())}
