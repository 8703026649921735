"""Who plays a game that is being checked."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from mindgames.core import ContextFull, Deal, Episode, Game, Policy, Reply, Request, make, play, tool_call
from mindgames.core.dialogue import tools_of
from mindgames.core.reading import spell_move
from mindgames.policies.bot import BotPolicy

NONSENSE = "?!"

Status = Literal["pass", "warn", "skip", "FAIL"]
Verdict = tuple[Status, str]


class Broken(Exception):
    """The game breaks the contract in the way that the message says."""


@dataclass
class Player(Policy):
    name: str
    choose: Callable[[Request], str]

    async def reply(self, request: Request) -> Reply:
        await asyncio.sleep(0)  # episodes that are played together take turns, as they do in training
        return Reply(self.choose(request))


def _bot(name: str) -> Player:
    bot = BotPolicy(name)
    return Player(bot.name, lambda request: spell_move(request.game, bot.move(request.game, request.turn)))


def _fixed_move(index: int) -> Callable[[Request], str]:
    return lambda request: spell_move(request.game, (request.game.legal_moves() or [NONSENSE])[index])


def branching(episode: Episode, turn: int, bot: str, nonsense: int = 0, repeat: int = 0) -> Player:
    """Replays an episode up to a turn, and sends so many replies of nonsense there. Then the bot plays on."""
    policy = BotPolicy(bot.removeprefix("bot:"))

    def choose(request: Request) -> str:
        if request.turn < turn:
            return episode.turns[request.turn].reply.text
        if request.turn < turn + nonsense:
            return NONSENSE
        return spell_move(request.game, policy.move(request.game, request.turn, repeat))

    return Player(bot, choose)


def repeating(episode: Episode, turns: int) -> Player:
    """Sends the first replies of an episode again, and then gives up."""

    def choose(request: Request) -> str:
        if request.turn >= min(turns, len(episode.turns)):
            raise ContextFull
        return episode.turns[request.turn].reply.text

    return Player(episode.policies[0], choose)


def secret(turn: int) -> str:
    return f"secret-{turn}-of-a-seat"


def taking_notes(player: Player) -> Player:
    """The same moves, each beside a note that holds a secret and another move."""

    def choose(request: Request) -> str:
        game, reply = request.game, player.choose(request)
        decoys = [spelt for move in game.legal_moves()[:2] if (spelt := game.spell(move)) != reply]
        note = f"<note>{secret(request.turn)}\n{decoys[0] if decoys else NONSENSE}</note>"
        return f"{note}\n{reply}" if request.turn % 3 else f"{reply}\n{note}"

    return Player(player.name, choose)


def own_players(game: Game) -> list[Player]:
    """The expert, if there is one, and then random play."""
    return [_bot(name) for name in ("expert", "random") if name == "random" or name in game.bots]


def lazy_players(game: Game) -> list[Player]:
    """Ways to play that a model can fall into without learning the game, which has been started."""
    players = [
        Player("nonsense", lambda request: NONSENSE),
        Player("echoing the prompt", lambda request: request.messages[-1]["content"]),
        *map(_bot, ("random", *game.blind_bots)),
    ]
    if tools := tools_of(game):
        players.append(Player("only calling a tool", lambda request: tool_call(tools[0]["function"]["name"])))
    if game.legal_moves():
        players += [Player("always the first move", _fixed_move(0)), Player("always the last move", _fixed_move(-1))]
    return players


def play_seed(deal: Deal, seed: int, *players: Policy) -> Episode:
    return asyncio.run(play(make(deal.game, seed, **deal.options), players))


async def interleaved_records(deal: Deal, seeds: int) -> list[str]:
    """The episodes of `own_players`, all dealt first and then played at once."""
    players = own_players(make(deal.game, **deal.options))
    pairs = [(make(deal.game, seed, **deal.options), player) for player in players for seed in range(seeds)]
    return [episode.to_json() for episode in await asyncio.gather(*(play(game, player) for game, player in pairs))]
