"""What passes between a policy and the run that pays for it, in the middle of a turn."""

import asyncio
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mindgames.core import Usage

UNPRICED_IN_A_ROW = 10  # replies with no cost that stop a capped run; OpenRouter leaves one out now and then


class Account:
    """This one has no cap and keeps no record. An evaluation opens one of its own for each turn."""

    left_out: Collection[str] = ()  # the settings that the endpoint refused earlier in the run
    price: tuple[float, float] | None = None  # for a policy that has none of its own

    async def wait(self, seconds: float) -> None:
        """Comes before every request, and raises if no more may be sent."""
        await asyncio.sleep(seconds)

    def billed(self, policy: str, usage: Usage, is_local: bool) -> None:
        """Follows every attempt that gave a reply or a bill."""

    def waste(self, usage: Usage) -> None:
        """An attempt was billed and gave no reply. The turn's own usage will include it, if the turn ends in one."""

    def note(self, text: str, left_out: str | None = None) -> None:
        """The model is not sampled quite as the settings say."""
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
