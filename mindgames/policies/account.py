"""What passes between a policy and the run that pays for it, in the middle of a turn."""

import asyncio
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Account:
    """The default account, with no cap and no record. A run opens a `Meter` in its place for each turn."""

    left_out: Collection[str] = ()  # the settings that the endpoint refused earlier in the run
    price: tuple[float, float] | None = None  # for a policy that has none of its own

    def check(self) -> None:
        """Raise if no more requests may be sent."""

    async def wait(self, seconds: float) -> None:
        """A policy calls this before every request. It raises as `check` does."""
        await asyncio.sleep(seconds)

    def billed(self, payee: str, cost: float | None, *, may_be_free: bool = False, wasted: bool = False) -> None:
        """A policy calls this after each billed attempt. A `wasted` one gave no reply. None is an unknown cost."""

    def note(self, text: str, left_out: str | None = None) -> None:
        """Tell the user that the model is not sampled quite as the settings say."""
        logging.getLogger("mindgames").warning(text)

    @contextmanager
    def opened(self) -> Iterator[None]:
        token = _OPEN.set(self)
        try:
            yield
        finally:
            _OPEN.reset(token)


_OPEN: ContextVar[Account] = ContextVar("account")


def open_account() -> Account:
    return _OPEN.get(Account())
