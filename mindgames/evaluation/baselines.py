"""What bots score on the same deals: the floor that a model must beat, and the level to aim for."""

import asyncio
from collections.abc import Iterable

from mindgames.core import Deal, play
from mindgames.core.deal import seeded
from mindgames.evaluation.seating import seat
from mindgames.evaluation.summary import Summary, Tally
from mindgames.policies.bot import BotPolicy


def baselines(deals: Iterable[Deal]) -> dict[str, Summary]:
    """`random`, each blind bot and `expert`, in the model's seats. Call it outside any running event loop."""
    played = list(seeded(deals))
    return {name: asyncio.run(_summarize(name, played)) for name in _shared_bots(played)}


def _shared_bots(deals: list[Deal]) -> list[str]:
    """The baselines that every one of the deals' games has. None are played where a move costs money."""
    examples = {repr((deal.game, deal.options)): deal for deal in deals}.values()
    games = [deal.make() for deal in examples]
    if not games or any(game.paid for game in games):
        return []
    names = dict.fromkeys(["random", *games[0].blind_bots, "expert"])
    return [name for name in names if all(name in g.bots or (name == "random" and g.legal_moves()) for g in games)]


async def _summarize(bot: str, deals: list[Deal]) -> Summary:
    tally = Tally()
    for deal in deals:
        tally.add(await play(deal.make(), seat(deal, [BotPolicy(bot)])))
        await asyncio.sleep(0)  # bots never wait, and Ctrl-C arrives only at a wait
    return tally.summary()
