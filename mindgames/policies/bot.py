"""A game's bots, as policies."""

import random
from collections.abc import Iterable, Sequence

from mindgames.core import Deal, Game, InputError, Policy, Reply, Request, Sampling, each_kind
from mindgames.core.errors import unknown
from mindgames.core.guard import guarding, mistyped
from mindgames.core.reading import spell_move


def bot_names(game: Game | type[Game]) -> list[str]:
    return sorted({"random", *game.bots, *game.slow_bots})


class BotPolicy(Policy):
    def __init__(self, name: str, sampling: Sampling | None = None) -> None:
        self.bot = name.lower()
        self.name = f"bot:{self.bot}"

    def move(self, game: Game, turn: int = 0, repeat: int = 0) -> str:
        # A generator for each turn keeps a bot's play the same however episodes interleave or resume.
        rng = random.Random(f"{game.seed}:{repeat}:{turn}")
        if bot := game.bots.get(self.bot) or game.slow_bots.get(self.bot):
            return bot(game.view(), rng)
        if self.bot != "random":
            raise InputError(f"{game.name}: {unknown('bot', self.bot, bot_names(game))}")
        if not (moves := game.legal_moves()):
            raise InputError(f"{game.name} lists no legal moves, so it needs a `random` bot of its own")
        return rng.choice(moves)

    async def reply(self, request: Request) -> Reply:
        with guarding(request.game):
            move = self.move(request.game, request.turn, request.repeat)
            text = spell_move(request.game, move) if isinstance(move, str) else request.game.spell(move)
            if not isinstance(text, str):
                raise mistyped(request.game, f"bots[{self.bot!r}]", text, "the move as a string")
            return Reply(text)


def baseline_bots(deals: Iterable[Deal]) -> list[str]:
    """Those of `random`, the blind bots and `expert` that all these games have. A game that costs money has none."""
    games = [deal.make() for deal in each_kind(deals)]
    if not games or any(game.paid for game in games):
        return []
    names = dict.fromkeys(["random", *games[0].blind_bots, "expert"])
    return [name for name in names if all(name in g.bots or (name == "random" and g.legal_moves()) for g in games)]


def check_table(game: Game, table: Sequence[Policy]) -> None:
    if len(table) not in (1, game.seats):
        raise InputError(f"{game.name} has {game.seats} seats; give 1 policy or {game.seats}, not {len(table)}")
    for policy in table:
        if isinstance(policy, BotPolicy) and policy.bot not in bot_names(game):
            raise InputError(f"{game.name}: {unknown('bot', policy.bot, bot_names(game))}")
