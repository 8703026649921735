"""What bots score on the same deals: the floor that a model must beat, and the level to aim for."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from mindgames.core import Deal, Roster
from mindgames.core.deal import seeded
from mindgames.core.errors import GameError
from mindgames.evaluation.plan import dealt
from mindgames.evaluation.summary import Summary, Tally
from mindgames.policies.bot import baseline_bots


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
    async with Roster() as roster:
        for repeat, deal in tables:
            with suppress(GameError):
                tally.add(await roster.play(deal, roster.policy(f"bot:{bot}"), repeat))
            await asyncio.sleep(0)  # bots never wait, and Ctrl-C arrives only at a wait
    return tally.summary().model_copy(update={"failed": len(tables) - tally.episodes})
