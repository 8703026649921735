"""Games and policies small enough to work out by hand."""

from mindgames import Game, IllegalMove, Policy, Reply
from mindgames.core import Ending, Episode, Turn


class Count(Game):
    """Two seats take turns to name a digit, which is their reward. Four moves end it."""

    seats = 2

    def __init__(self, seed, options):
        super().__init__(seed, options)
        self.moves = []

    def prompt(self):
        return [{"role": "system", "content": "Name a digit."}, {"role": "user", "content": f"Move {len(self.moves)}"}]

    def parse(self, reply):
        return reply if reply.isdigit() else None

    def legal_moves(self):
        return list("0123456789")

    def step(self, move):
        if move not in self.legal_moves():
            raise IllegalMove("that is more than one digit")
        return self._move(int(move))

    def forfeit(self):
        return self._move(-1)

    def _move(self, value):
        self.moves.append(value)
        self.seat, self.done = 1 - self.seat, len(self.moves) == 4
        return value

    def state(self):
        return {"moves": list(self.moves)}

    score = property(lambda self: sum(self.moves))
    success = property(lambda self: self.score > 20)


class Duel(Count):
    competitive = True


class Script(Policy):
    name = "script"

    def __init__(self, *replies):
        self.replies = replies

    async def reply(self, request):
        reply = self.replies[request.turn]
        if isinstance(reply, Exception):
            raise reply
        return reply if isinstance(reply, Reply) else Reply(reply)


def episode_of(*turns, game="toy"):
    """An episode from (seat, rewards by seat) pairs."""
    totals = [sum(column) for column in zip(*(rewards for _, rewards in turns), strict=True)]
    return Episode(
        game=game,
        seed=0,
        options={},
        policies=["script"] * len(totals),
        reward=totals[0],
        rewards=totals,
        score=totals[0],
        scores=totals,
        success=False,
        successes=[False] * len(totals),
        ending=Ending.FINISHED,
        state={},
        turns=[Turn(seat, {}, [], Reply(""), list(rewards)) for seat, rewards in turns],
    )


class Poker(Count):
    """Three seats each name a digit, and then the pot is paid."""

    seats = 3

    def _move(self, value):
        self.moves.append(value)
        self.seat, self.done = len(self.moves) % 3, len(self.moves) == 3
        return [-3, 8, -5] if self.done else 0

    score = property(lambda self: -3)
    success = property(lambda self: False)


class Teams(Poker):
    competitive = True
    score = property(lambda self: (1, 2, 1))
    success = property(lambda self: [True, False, True])


class Miscounted(Poker):
    def _move(self, value):
        return [1, 2]
