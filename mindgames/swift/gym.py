"""What ms-swift's flags for environments ask for. Every way in reads them here, with no need of ms-swift."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

from pydantic import Field

from mindgames.core import Deal, InputError
from mindgames.core.errors import Settings, validate
from mindgames.core.registry import canonical_name
from mindgames.datasets.rows import deal_from_row
from mindgames.environments.rows import env_config, environment_class
from mindgames.swift.flags import GYM_SCHEDULER, OPENENV_SCHEDULER, SCHEDULERS, meaning
from mindgames.swift.limits import refuse_flags, refuse_scheduler

_REWARDS = ("reward_funcs", "reward_model", "teacher_model", "teacher_model_server")
GYM_FLAGS = ("gym_env", "use_gym_env", "multi_turn_scheduler", "max_turns")
Row = Mapping[str, Any]


class Gym(Settings):
    gym_env: str | None = None
    use_gym_env: bool | None = None
    multi_turn_scheduler: str | None = None
    max_turns: int | None = Field(None, ge=0)
    rewarded: bool = False  # stock ms-swift would have more to learn from than an environment

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> Self:
        """Takes values as they were typed, or as ms-swift has parsed them."""
        given = {name: flags[name] for name in GYM_FLAGS if meaning(flags.get(name)) is not None}
        return validate(cls, given | {"rewarded": any(map(flags.get, _REWARDS))}, "ms-swift's flags")

    @property
    def is_asked_for(self) -> bool:
        return bool(self.gym_env) or self.multi_turn_scheduler in (GYM_SCHEDULER, OPENENV_SCHEDULER)

    @property
    def is_stock(self) -> bool:
        """Whether rows that are not games train as in stock ms-swift, by the user's own rewards and scheduler."""
        pays = bool(self.gym_env) if self.use_gym_env is None else self.use_gym_env
        return self.rewarded and not (pays and self.multi_turn_scheduler in (None, *SCHEDULERS))

    def beside(self, server: "Gym") -> "Gym":
        """A trainer's flags with those of its server, which in ms-swift is the only side that needs any."""
        values = server.model_dump(exclude_none=True) | self.model_dump(exclude_none=True)
        if server.multi_turn_scheduler not in (None, *SCHEDULERS):
            values["multi_turn_scheduler"] = server.multi_turn_scheduler
        both = Gym(**values)
        for name in () if both.is_stock else ("gym_env", "max_turns"):
            if (theirs := getattr(server, name)) not in (None, values.get(name)):
                raise InputError(f"the rollout server has --{name} {theirs}, and the trainer {values[name]}; drop one")
        return both

    def check(self) -> None:
        """With no reward of the user's own, only games and environments can be meant, whatever the rows are."""
        if not self.rewarded:
            refuse_scheduler(dict(self))
            if self.is_asked_for and self.use_gym_env is False:
                raise InputError("with --use_gym_env false nothing would pay a reward; leave it out")

    def environment(self, rows: Iterable[Row], has_plugins: bool = True) -> Deal | None:
        """The environment of those rows that name none of their own, or None if they are not an environment's."""
        if self.is_stock:
            return None
        if self.multi_turn_scheduler == OPENENV_SCHEDULER:
            return _openenv(rows)
        if self.gym_env:
            return Deal(f"swift:{self.gym_env}")
        # With ms-swift's scheduler, even the name of one of our games may be that of an Env.
        named = ((str(env_config(row).get("name", "")), row) for row in rows)
        names = [name for name, row in named if (name and self.is_asked_for) or not deal_from_row(row)]
        if self.is_asked_for and not all(names):
            raise InputError("a row's env_config has no name; add --gym_env NAME")
        name = next((name for name in names if name and ":" not in name), None)
        return Deal(f"swift:{name}") if name and (self.is_asked_for or self.use_gym_env or has_plugins) else None

    def deal(self, row: Row, environment: Deal | None) -> Deal | None:
        """The row's deal, or None if the row is neither a game nor that environment's."""
        deal = deal_from_row(row, environment)
        return self.limited(deal) if deal else None

    def limited(self, deal: Deal) -> Deal:
        if not self.max_turns:
            return deal
        if not environment_class(deal.game):
            refuse_flags({"max_turns": self.max_turns})
        return replace(deal, options={"max_steps": self.max_turns} | deal.options)


def _openenv(rows: Iterable[Row]) -> Deal | None:
    configs = [env_config(row) for row in rows if not deal_from_row(row)]
    addresses = {config.get("base_url") for config in configs}
    if len(addresses) > 1 or None in addresses:
        raise InputError(f"with {OPENENV_SCHEDULER}, give every row's env_config one and the same base_url")
    return Deal(canonical_name(f"openenv:{addresses.pop()}"), options={"actions": "text"}) if addresses else None
