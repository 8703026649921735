"""The one play loop."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from mindgames.core.episode import Ending, Episode, Message, Reply, Turn
from mindgames.core.errors import ContextFull, IllegalMove, InputError
from mindgames.core.game import Game
from mindgames.core.policy import Policy, Request

MAX_REPLY_CHARS = 4_000_000
MAX_TURNS = 10_000  # ends a game that has no step limit of its own and never finishes
_STEPPERS = ThreadPoolExecutor(256)  # asyncio's own few threads would let a few slow steps hold up all the rest


async def play(game: Game, policies: Policy | Sequence[Policy], *, repeat: int = 0) -> Episode:
    """Play a game to its end, with one policy in every seat or one for each."""
    table = [policies] if isinstance(policies, Policy) else list(policies)
    if len(table) == 1:
        table *= game.seats
    if len(table) != game.seats:
        raise InputError(f"{game.name} has {game.seats} seats here; give 1 policy or {game.seats}, not {len(table)}")
    referee = Referee(game)
    while not referee.done:
        request = Request(referee.prompt(), game, len(referee.turns), repeat)
        try:
            reply = await table[game.seat].reply(request)
        except ContextFull:
            return referee.episode([policy.name for policy in table], repeat, Ending.CONTEXT)
        await referee.rule(request.messages, reply)
    return referee.episode([policy.name for policy in table], repeat)


class Referee:
    """Applies replies to a game: penalties, retries, forfeits and the record. A server drives it a turn at a time."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.turns: list[Turn] = []
        self._failures = 0

    @property
    def done(self) -> bool:
        return self.game.done or len(self.turns) >= MAX_TURNS

    def prompt(self) -> list[Message]:
        messages = self.game.prompt()
        if not self._failures:
            return messages
        # The invalid reply itself stays out, so that a retry is as short as any other turn.
        *opening, last = messages
        note = f"\n\nYour last reply was invalid: {self.turns[-1].error}. Try again."
        return [*opening, {**last, "content": last["content"] + note}]

    async def rule(self, messages: list[Message], reply: Reply) -> Turn:
        """`judge`, without holding up other episodes."""
        if self.game.blocking:
            return await asyncio.get_running_loop().run_in_executor(_STEPPERS, self.judge, messages, reply)
        return self.judge(messages, reply)

    def judge(self, messages: list[Message], reply: Reply) -> Turn:
        game = self.game
        seat, state = game.seat, game.state()
        move = error = None
        penalty = reward = 0.0
        try:
            move = self._read(reply)
            reward = game.step(move)
            self._failures = 0
        except IllegalMove as illegal:
            error = str(illegal)[:200].rstrip(".")
            penalty = game.penalize()
            self._failures += 1
            if self._failures > game.options.retries and not game.done:
                reward = game.forfeit()
                self._failures = 0
        own = float(reward + penalty)
        others = -reward / max(game.seats - 1, 1) if game.competitive else own
        rewards = [own if each == seat else others for each in range(game.seats)]
        self.turns.append(Turn(seat, state, messages, reply, rewards, move, error))
        return self.turns[-1]

    def episode(self, policies: list[str], repeat: int = 0, ending: Ending | None = None) -> Episode:
        game = self.game
        totals = [round(sum((turn.rewards[seat] for turn in self.turns), 0.0), 9) for seat in range(game.seats)]
        return Episode(
            game=game.name or type(game).__name__,
            seed=game.seed,
            repeat=repeat,
            options=game.options.model_dump(mode="json", exclude_none=True),
            policies=policies,
            reward=totals[0],
            rewards=totals,
            score=float(game.score),
            success=bool(game.success),
            ending=ending or (Ending.FINISHED if game.done and not game.truncated else Ending.STEP_LIMIT),
            metrics=game.metrics(),
            state=game.state(),
            turns=self.turns,
        )

    def _read(self, reply: Reply) -> str:
        if len(reply.text) > MAX_REPLY_CHARS:
            raise IllegalMove(f"it is longer than {MAX_REPLY_CHARS:,} characters")
        move = self.game.parse(reply.text)
        if move is None:
            cut_off = reply.finish_reason == "length"
            raise IllegalMove("it ran out of tokens before naming a move" if cut_off else "it names no move")
        return move
