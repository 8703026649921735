"""What bots score on the same deals: the floor that a model must beat, and the level to aim for."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from mindgames.core import Deal, Roster
from mindgames.core.deal import seeded
from mindgames.core.errors import GameError
from mindgames.environments.rows import environment_class
from mindgames.evaluation.plan import dealt
from mindgames.evaluation.summary import Summary, Tally
from mindgames.policies.bot import baseline_bots
from mindgames.runtime.waiting import all_or_none

_AT_ONCE = 32  # episodes of an environment, whose steps mostly wait


def baselines(deals: Iterable[Deal], rotate_seats: bool = False) -> dict[str, Summary]:
    """`random`, each blind bot and `expert`, in the model's seats. Call it outside any running event loop.

    There are none if a deal seats another model: it would be paid to play them, and a part of the deals is no measure.
    """
    played = list(seeded(deals))
    if any(deal.guests for deal in played):
        return {}
    return {name: asyncio.run(_summarize(name, played, rotate_seats)) for name in baseline_bots(filter(dealt, played))}


async def _summarize(bot: str, deals: list[Deal], rotate_seats: bool) -> Summary:
    tally = Tally()
    tables = [table for deal in deals for table in enumerate(deal.seatings(rotate_seats))]
    waiting, at_once = iter(tables), _AT_ONCE if any(map(environment_class, {deal.game for deal in deals})) else 1

    async def work() -> None:
        for repeat, deal in waiting:
            with suppress(GameError):
                tally.add(await roster.play(deal, roster.policy(f"bot:{bot}"), repeat))
            await asyncio.sleep(0)  # bots never wait, and Ctrl-C arrives only at a wait

    async with Roster() as roster:
        await all_or_none(work() for _ in range(at_once))
    return tally.summary().model_copy(update={"failed": len(tables) - tally.episodes})
