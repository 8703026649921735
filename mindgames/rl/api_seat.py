"""A seat in training that an API plays: what it may spend, and what becomes of a run when it cannot answer."""

import math
import os
import threading
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, field_validator

from mindgames.core import ContextFull, InputError, Policy, Reply, Request, Sampling, Seat, Usage
from mindgames.core.errors import Settings
from mindgames.core.files import sync
from mindgames.core.loop import BROKEN_OFF
from mindgames.core.registry import make_policy
from mindgames.core.yaml_text import split_list
from mindgames.policies.account import UNPRICED_IN_A_ROW, Account, open_account
from mindgames.policies.openai_endpoint import ATTEMPTS, TIMEOUT, Endpoint
from mindgames.policies.openai_errors import OutOfCredit, RequestFailed
from mindgames.runtime import pulse
from mindgames.runtime.log import Log

BILLS_FILE = "bills.jsonl"
MAX_COST = 10.0
_UNPRICED = "{} reports no cost, so the cap on spend cannot hold; give api.price, as [0, 0] if it is free"


class SeatLost(OutOfCredit):
    """Another model's seat or a judge cannot go on. The step has no reward, and the run stops where it can resume."""


class Api(Settings):
    """For every `openai:` seat. `max_cost` and `price` cover a judge too. It is stored and sent, so it holds no key."""

    base_url: str | None = Field(None, description="OPENAI_BASE_URL, or OpenAI's, if unset")
    api_key_env: str | None = Field(None, description="The variable that holds the key; OPENAI_API_KEY if unset")
    max_cost: float | None = Field(None, gt=0, description="For the whole training folder; 10 if unset")
    price: tuple[NonNegativeFloat, NonNegativeFloat] | None = Field(None, description="Of a million tokens in and out")
    attempts: int = Field(ATTEMPTS, ge=1, le=100, description="Requests for one turn before the seat is lost")
    timeout: float = Field(TIMEOUT, gt=0, description="Seconds for one whole request")
    sampling: Sampling = Sampling()

    @field_validator("price", mode="before")
    @classmethod
    def _split_price(cls, price: object) -> object:
        return split_list(price)

    def check(self) -> None:
        """Not a validator, whose error would quote the value."""
        if self.base_url and "@" in urlsplit(Endpoint.find(self.base_url, "unused").url).netloc:
            raise InputError("api.base_url is stored with the run, so it takes no password; use api.api_key_env")
        if self.api_key_env and not self.api_key_env.isidentifier():
            raise InputError("api.api_key_env takes the name of a variable, such as OPENAI_API_KEY, and not the key")

    def endpoint(self) -> Endpoint:
        self.check()
        if self.api_key_env and not os.environ.get(self.api_key_env):
            raise InputError("api.api_key_env names a variable that is not set where the games are played")
        return Endpoint.find(self.base_url, os.environ[self.api_key_env] if self.api_key_env else None)


class Bills:
    """What a folder's API seats and judges have cost. Every process adds to one file, and reads what the others add."""

    def __init__(self, folder: Path) -> None:
        self._log, self._spent = Log(folder / BILLS_FILE), 0.0
        self._reading = threading.Lock()  # judges ask from their games' threads

    def add(self, seat: str, cost: float) -> None:
        if cost > 0:
            self._log.append({"seat": seat, "cost": cost})
            sync(self._log.path)

    def spent(self) -> float:
        with self._reading:
            for bill in self._log.records():
                if not isinstance(cost := bill.get("cost"), int | float) or not math.isfinite(cost):
                    raise InputError(f"{self._log.where}: expected a number under `cost`")
                self._spent += cost
            return self._spent

    def mend(self) -> None:
        """While nothing plays."""
        self._log.mend()


class Till:
    """Says whether a process may send another request. Once one seat is lost, nothing more is paid for."""

    def __init__(self, api: Api, folder: Path) -> None:
        self.api, self.price, self._folder, self._bills = api, api.price, folder, Bills(folder)
        self._unpriced: Counter[str] = Counter()
        self._lost: str | None = None

    def check(self) -> None:
        cap = self.api.max_cost or MAX_COST
        if not self._folder.is_dir():
            self.lose(f"the run's bills are kept in {self._folder}, which the machine that plays does not see")
        if self._bills.spent() >= cap:
            self.lose(f"the spend has reached the cap of {cap:g}; raise --max-cost")
        if self._lost:
            raise SeatLost(self._lost)

    def lose(self, reason: str) -> SeatLost:
        self._lost = self._lost or reason
        return SeatLost(self._lost)

    def pay(self, seat: str, cost: float | None, may_be_free: bool = False) -> None:
        self._bills.add(seat, cost or 0.0)
        is_unknown = cost is None and not (may_be_free and self.api.max_cost is None)
        self._unpriced[seat] = self._unpriced[seat] + 1 if is_unknown else 0
        if self._unpriced[seat] >= UNPRICED_IN_A_ROW:
            self.lose(_UNPRICED.format(seat))

    async def prove(self, ask: Callable[[], Awaitable[object]]) -> None:
        """Raise unless `ask` is answered, and at a known cost."""
        for _ in range(2):
            await ask()
            if not (unpriced := +self._unpriced):
                return
        raise self.lose(_UNPRICED.format(next(iter(unpriced))))


class ApiSeat(Policy):
    """Raises `RequestFailed` for a turn that got no whole reply, and `SeatLost` where no later turn would."""

    def __init__(self, seat: Seat, till: Till) -> None:
        self.name, self._till, api = seat, till, till.api
        endpoint, shared = api.endpoint(), api.model_dump(include={"timeout", "attempts", "price"})
        self._policy = make_policy(seat, api.sampling, base_url=endpoint.url, api_key=endpoint.key, **shared)
        self._is_local = endpoint.is_local

    async def reply(self, request: Request) -> Reply:
        account = _Turn(self, self._till, open_account())
        try:
            with account.opened():
                reply = await self._policy.reply(request)
        except SeatLost:
            raise
        except ContextFull as full:  # dropping out would hand the learner the game
            raise self._till.lose(f"{self.name} needs a longer context for this game: {full}") from None
        except (InputError, OutOfCredit) as error:
            raise self._till.lose(str(error)) from None
        usage = reply.usage or Usage()
        self.pay(usage.cost and usage.cost - account.wasted)
        if reply.finish_reason in BROKEN_OFF:
            raise RequestFailed(f"{self.name} broke its reply off ({reply.finish_reason})", usage)
        return reply

    def pay(self, cost: float | None) -> None:
        self._till.pay(self.name, cost, may_be_free=self._is_local)

    async def close(self) -> None:
        await self._policy.close()


class _Turn(Account):
    """It lies over the account of an evaluation, where one is open."""

    def __init__(self, seat: ApiSeat, till: Till, outer: Account) -> None:
        self._seat, self._till, self._outer = seat, till, outer
        self.left_out, self.wasted = outer.left_out, 0.0

    async def wait(self, seconds: float) -> None:
        pulse.beat()  # `attempts` bounds an outage, so it is no stall
        self._till.check()
        await self._outer.wait(seconds)
        self._till.check()

    def waste(self, usage: Usage) -> None:
        self.wasted += usage.cost or 0.0
        self._seat.pay(usage.cost)
        self._outer.waste(usage)

    def note(self, text: str, left_out: str | None = None) -> None:
        self._outer.note(text, left_out)
