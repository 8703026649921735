"""The other models at a run's tables, and its judges: what can be checked of them before any weights load."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from mindgames.core import Deal, InputError, Sampling, Seat, each_kind
from mindgames.core.errors import require
from mindgames.core.lifetime import started
from mindgames.core.loop import Referee
from mindgames.policies.bot import BotPolicy
from mindgames.rl.api_seat import Api
from mindgames.rl.guests import Guests
from mindgames.rl.meter import GameMeter
from mindgames.rl.pool import seated
from mindgames.runtime.environment import load_env_file


def guest_tables(deals: Sequence[Deal], members: Sequence[Seat]) -> dict[Seat, Deal]:
    """Each other model that may sit down, with a deal in which it does."""
    tables = (table for deal in each_kind(deals) for table in (deal, *(seated(deal, member) for member in members)))
    return {seat: table for table in tables for seat in table.guests}


def paid_games(deals: Sequence[Deal]) -> list[Deal]:
    """A deal of each game whose own moves cost money."""
    return list({deal.game: deal for deal in each_kind(deals) if deal.make().paid}.values())


def costs_money(deals: Sequence[Deal]) -> bool:
    return any(seat.kind == "openai" for deal in deals for seat in deal.seats) or bool(paid_games(deals))


def check_guests(seats: Sequence[Seat], deals: Sequence[Deal], api: Api, *, dry_run: bool) -> None:
    api.check()
    has_api_seats = any(seat.kind == "openai" for seat in seats)
    if api != Api() and not has_api_seats:
        if not paid_games(deals):
            raise InputError("`api` and --max-cost are for `openai:` seats and judges, and this run has none")
        if unused := api.model_dump(exclude_defaults=True, exclude={"max_cost", "require_cost", "price"}):
            raise InputError(f"api.{min(unused)} is for `openai:` seats; a judge takes only api.max_cost and api.price")
    if has_api_seats and not dry_run:
        load_env_file("OPENAI_", "OPENROUTER_", api.api_key_env or "OPENAI_")
        api.endpoint()
    for seat in (seat for seat in seats if seat.kind == "hf" and not dry_run):
        require("torch", "train")
        from mindgames.policies.hf import find_model

        find_model(seat.name)


def try_paid_play(tables: dict[Seat, Deal], deals: Sequence[Deal], api: Api, folder: Path) -> None:
    """One turn of each API seat and one move of each paid game, so a wrong key, name or price is found at once."""
    guests = Guests(api, Sampling(), folder)

    async def ask(seat: Seat, deal: Deal) -> None:
        async with guests, started(deal.make()) as game:
            await guests.seat(seat).reply(Referee(game).request())

    async def move(deal: Deal) -> None:
        async with started(deal.make()) as game:
            if "random" in game.bots or game.legal_moves():
                referee = Referee(game, GameMeter(game, guests.budget).turn)
                request = referee.request()
                await referee.rule(request.messages, await BotPolicy("random").reply(request))

    async def prove(trial: Callable[[], Awaitable[None]]) -> None:
        for _ in range(2):  # a provider may leave one cost out
            await trial()
            if not (unpriced := +guests.budget.unpriced):
                return
        raise guests.budget.stop_unpriced(min(unpriced))

    trials = [partial(ask, seat, deal) for seat, deal in tables.items() if seat.kind == "openai"]
    for trial in trials + [partial(move, deal) for deal in paid_games(deals)]:
        asyncio.run(prove(trial))
