"""A game's bots, as policies."""

import random

from mindgames.core import Game, InputError, Policy, Reply, Request, Sampling
from mindgames.core.errors import unknown


def bot_names(game: Game | type[Game]) -> list[str]:
    return sorted({"random", *game.bots})


class BotPolicy(Policy):
    def __init__(self, name: str, sampling: Sampling | None = None) -> None:
        self.bot = name.lower()
        self.name = f"bot:{self.bot}"

    def move(self, game: Game, turn: int = 0, repeat: int = 0) -> str:
        # A generator for each turn keeps a bot's play the same however episodes interleave or resume.
        rng = random.Random(f"{game.seed}:{repeat}:{turn}")
        if self.bot in game.bots:
            return game.bots[self.bot](game.view(), rng)
        if self.bot != "random":
            raise InputError(f"{game.name}: {unknown('bot', self.bot, bot_names(game))}")
        if not (moves := game.legal_moves()):
            raise InputError(f"{game.name} lists no legal moves, so it needs a `random` bot of its own")
        return rng.choice(moves)

    async def reply(self, request: Request) -> Reply:
        return Reply(request.game.spell(self.move(request.game, request.turn, request.repeat)))
