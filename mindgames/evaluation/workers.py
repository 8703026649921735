"""Playing an evaluation's episodes side by side. A failed episode holds up no other."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator

from mindgames.core import PolicyError
from mindgames.core.errors import GameError
from mindgames.evaluation.progress import Progress
from mindgames.policies.openai_errors import OutOfCredit
from mindgames.runtime.waiting import all_or_none, seldom_collecting

_FAILURES_IN_A_ROW = 20  # or a failure for every worker, if that is more: then the fault is not in any one episode

Attempt = Callable[[], Awaitable[None]]
"""Plays one episode and stores it."""


async def work_through(attempts: Iterator[Attempt], workers: int, progress: Progress) -> None:
    """Once the budget has stopped, each worker leaves its episode at the next request. Its journal keeps it."""
    budget, failure_limit = progress.budget, max(workers, _FAILURES_IN_A_ROW)

    async def work() -> None:
        for attempt in attempts:
            try:
                await attempt()
                progress.failures_in_a_row = 0
            except OutOfCredit as error:
                budget.stop(str(error))
            except GameError as error:  # it says nothing of the other deals, however many fail in a row
                progress.fail(error)
            except PolicyError as error:
                progress.fail(error)
                progress.failures_in_a_row += 1
                if progress.failures_in_a_row >= failure_limit:
                    budget.stop(f"{failure_limit} in a row failed, the last with: {error}")
            if budget.stopped:
                return
            await asyncio.sleep(0)  # bots never wait, and the display and Ctrl-C need the event loop

    with seldom_collecting():
        await all_or_none(work() for _ in range(min(workers, progress.left)))
