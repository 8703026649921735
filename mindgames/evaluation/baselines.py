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


def baselines(deals: Iterable[Deal]) -> dict[str, Summary]:
    """`random`, each blind bot and `expert`, in the model's seats. Call it outside any running event loop."""
    played = list(seeded(deals))
    return {name: asyncio.run(_summarize(name, played)) for name in baseline_bots(filter(dealt, played))}


async def _summarize(bot: str, deals: list[Deal]) -> Summary:
    tally = Tally()
    async with Roster() as roster:
        for deal in deals:
            with suppress(GameError):
                tally.add(await roster.play(deal, roster.policy(f"bot:{bot}")))
            await asyncio.sleep(0)  # bots never wait, and Ctrl-C arrives only at a wait
    return tally.summary().model_copy(update={"failed": len(deals) - tally.episodes})
