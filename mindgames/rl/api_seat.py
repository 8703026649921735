"""A seat in training that an API plays: what it may spend, and what becomes of a run when it cannot answer."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, field_validator, model_validator

from mindgames.core import ContextFull, InputError, Policy, Reply, Request, Sampling, Seat, Usage
from mindgames.core.errors import Settings
from mindgames.core.reach import ForRun
from mindgames.core.reading import BROKEN_OFF
from mindgames.core.registry import make_policy
from mindgames.core.yaml_text import split_list
from mindgames.policies.openai_endpoint import ATTEMPTS, TIMEOUT, Endpoint
from mindgames.policies.openai_errors import OutOfCredit, RequestFailed
from mindgames.rl.budget import Budget, SeatLost
from mindgames.rl.meter import Meter

_MAX_COST = 10.0


class Api(Settings):
    """For every `openai:` seat. `max_cost` and `price` cover a judge too. It is stored and sent, so it holds no key."""

    base_url: str | None = Field(
        None, description="The API's address. Unset, it is `OPENAI_BASE_URL`, or else OpenAI's"
    )
    api_key_env: str | None = Field(None, description="The variable that holds the key, in place of `OPENAI_API_KEY`")
    max_cost: float = Field(_MAX_COST, gt=0, description="The most that the whole run may spend")
    require_cost: bool = Field(
        False, description="Refuse an unknown cost even from a local server, as giving `max_cost` does"
    )
    price: tuple[NonNegativeFloat, NonNegativeFloat] | None = Field(
        None, description="The prices of a million tokens in and out"
    )
    attempts: int = Field(ATTEMPTS, ge=1, le=100, description="The requests for one turn before the seat is lost")
    timeout: float = Field(TIMEOUT, gt=0, description="The seconds that one request may take")
    sampling: ForRun[Sampling] = Sampling()

    @model_validator(mode="before")
    @classmethod
    def _read_cap(cls, values: Any) -> Any:
        """A null cap is the default. A given one must hold in full, even if it equals the default."""
        if not isinstance(values, dict):
            return values
        if values.get("max_cost") is None:
            return {key: value for key, value in values.items() if key != "max_cost"}
        return {"require_cost": True} | values if values["max_cost"] == _MAX_COST else values

    @field_validator("price", mode="before")
    @classmethod
    def _split_price(cls, price: object) -> object:
        return split_list(price)

    @property
    def has_given_cap(self) -> bool:
        return self.require_cost or self.max_cost != _MAX_COST

    def budget(self, folder: Path) -> Budget:
        return Budget(folder, self.max_cost, self.price, require_cost=self.has_given_cap)

    def check(self) -> None:
        """This is no validator, since a validator's error would quote the secret."""
        if self.base_url and "@" in urlsplit(Endpoint.find(self.base_url, "unused").url).netloc:
            raise InputError("api.base_url is stored with the run, so it takes no password; use api.api_key_env")
        if self.api_key_env and not self.api_key_env.isidentifier():
            raise InputError("api.api_key_env takes the name of a variable, such as OPENAI_API_KEY, and not the key")

    def endpoint(self) -> Endpoint:
        self.check()
        if self.api_key_env and not os.environ.get(self.api_key_env):
            raise InputError("api.api_key_env names a variable that is not set where the games are played")
        return Endpoint.find(self.base_url, os.environ[self.api_key_env] if self.api_key_env else None)


class ApiSeat(Policy):
    """Raises `RequestFailed` for a turn that got no whole reply, and `SeatLost` where no later turn would."""

    def __init__(self, seat: Seat, api: Api, budget: Budget) -> None:
        self.name, self._budget = seat, budget
        endpoint, shared = api.endpoint(), api.model_dump(include={"timeout", "attempts", "price"})
        self._policy = make_policy(seat, api.sampling, base_url=endpoint.url, api_key=endpoint.key, **shared)

    async def reply(self, request: Request) -> Reply:
        try:
            with Meter(self._budget).opened():
                reply = await self._policy.reply(request)
        except SeatLost:
            raise
        except ContextFull as full:  # dropping out would hand the learner the game
            raise self._budget.stop(f"{self.name} needs a longer context for this game: {full}") from None
        except (InputError, OutOfCredit) as error:
            raise self._budget.stop(str(error)) from None
        if reply.finish_reason in BROKEN_OFF:
            raise RequestFailed(f"{self.name} broke its reply off ({reply.finish_reason})", reply.usage or Usage())
        return reply

    async def close(self) -> None:
        await self._policy.close()
