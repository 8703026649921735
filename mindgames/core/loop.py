"""The one play loop."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from mindgames.core.calls import read_calls
from mindgames.core.dialogue import Dialogue, Exchange, grows, tools_of, waits
from mindgames.core.episode import NO_REASON, Dropout, Ending, Episode, Message, Payoff, Reply, Turn, from_earnings
from mindgames.core.errors import CannotJudge, ContextFull, GameError, IllegalMove, InputError, Outage
from mindgames.core.game import Game, Reward
from mindgames.core.guard import finished, guarded, guarding, in_a_thread, mistyped, name_of, resolved, storable
from mindgames.core.identity import recorded_options, setup_of
from mindgames.core.lifetime import started
from mindgames.core.notes import Noted, split_note
from mindgames.core.policy import Policy, Request
from mindgames.core.reading import MAX_REPLY_CHARS, read_move
from mindgames.core.registry import made_again
from mindgames.core.scaffolds import Scaffolds, appended
from mindgames.core.splits import Asks, asked
from mindgames.core.transcript import Transcript

MAX_WHY_CHARS = 300
MAX_TURNS = 10_000  # ends a game that has no step limit of its own and never finishes
MAX_PENALTIES = 20  # of one seat in a row, or a long game that it cannot play would swamp every mean
MAX_UNJUDGED = 3  # tries at one turn
REPLAY_WAITS = (1.0, 4.0, 15.0, 60.0)  # seconds before each replay, and the last before every later one

Around = Callable[[], AbstractContextManager[object]]
"""Is entered around the game's code at each turn, in the thread that runs it. A run meters a paid game with it."""


async def play(
    game: Game, policies: Policy | Sequence[Policy], *, repeat: int = 0, around_turn: Around = nullcontext
) -> Episode:
    """Play a game to its end, with one policy in every seat or one for each. After an `Outage` it is dealt again."""
    table = [policies] if isinstance(policies, Policy) else list(policies)
    if len(table) == 1:
        table *= game.seats
    if len(table) != game.seats:
        raise InputError(f"{game.name} has {game.seats} seats here; give 1 policy or {game.seats}, not {len(table)}")
    given, replays = game, 0
    while True:
        try:
            return await _play_once(game, table, repeat, around_turn)
        except Outage as outage:
            with suppress(AttributeError):  # it may be a property
                game.done = True  # or a batch would wait for its next turn
            if replays >= outage.replays:
                raise Outage(f"{outage} (tried {replays + 1} times)" if replays else str(outage), 0) from None
        finally:
            if game is not given and game.spent:
                given.spent += game.spent
        await asyncio.sleep(REPLAY_WAITS[min(replays, len(REPLAY_WAITS) - 1)])
        game, replays = made_again(given), replays + 1


async def _play_once(game: Game, table: Sequence[Policy], repeat: int, around_turn: Around) -> Episode:
    async with started(game):
        referee = Referee(game, around_turn)
        while not referee.done:
            if game.seat in referee.out:
                await referee.rule([], None)
                continue
            request = referee.request(repeat)
            try:
                reply = await table[game.seat].reply(request)
            except ContextFull:
                referee.drop_out()
            else:
                await referee.rule(request.messages, reply)
        return referee.episode([policy.name for policy in table], repeat)


def _brief(fault: object) -> str:
    return str(fault)[:200].rstrip(".")


def _last_words(game: Game, hook: str, *arguments: int) -> str:
    """A game may use the hook's name for something of its own, and a remark must not cost an episode its score."""
    with suppress(Exception):
        words: Any = getattr(game, hook) if game.done else None
        if isinstance(words := words(*arguments) if callable(words) else words, str):
            return words.encode(errors="replace").decode()
    return ""


class Referee:
    """Applies replies to a game: penalties, retries, forfeits and the record. A server drives it a turn at a time."""

    def __init__(self, game: Game, around_turn: Around = nullcontext) -> None:
        self.game, self._around_turn = game, around_turn
        self.turns: list[Turn] = []
        self.out: set[int] = set()  # the seats that have run out of context
        self._dropouts: list[Dropout] = []
        self._last_seat = 0
        self._scaffolds = Scaffolds.of(game.options)
        self._notes: dict[int, str | None] = {}  # by seat. No game can reach them
        self._tools, self._game_answers = tools_of(game), grows(game)
        keeps = self._game_answers or self._scaffolds.conversation
        self._transcripts = {seat: Transcript(bool(self._tools)) for seat in range(game.seats) if keeps}
        if self._game_answers:
            with guarding(game):
                game.prompt()  # a conversation draws its deal as it opens, and its state and score may need that
        self._replies = self._failures = self._unjudged = 0  # in all, and of two kinds at this turn
        self._slips = [0] * game.seats  # invalid replies since the seat's last move
        self._apart = game.competitive  # each seat has rewards of its own
        self._earned = [0.0] * game.seats  # with no penalty counted
        self._before_any_turn = [0.0] * game.seats
        self._shared_penalties: list[tuple[list[float], int, float]] = []  # with the rewards that hold each, and whose
        self._at_most: dict[int, Payoff] = {}  # for the seats that were stopped. Penalties are not counted

    @property
    def done(self) -> bool:
        return self.game.done or self._replies >= MAX_TURNS or self.gave_no_verdict

    @property
    def gave_no_verdict(self) -> bool:
        return self._unjudged == self._replies == MAX_UNJUDGED

    def request(self, repeat: int = 0) -> Request:
        transcript = self._transcripts.get(self.game.seat)
        earlier = tuple(transcript.turns) if transcript else ()
        return Request(self.prompt(), self.game, len(self.turns), repeat, earlier, self.turns, self._dropouts)

    def prompt(self) -> list[Message]:
        game, retry, transcript = self.game, self._retry(), self._transcripts.get(self.game.seat)
        if transcript and transcript.turns and (self._game_answers or retry):
            return list(transcript.messages)
        with guarding(game):
            messages = storable(game, "prompt()", game.prompt())
            if isinstance(messages, str | Mapping | None):
                raise mistyped(game, "prompt", messages, 'a list such as [{"role": "user", "content": text}]')
            # In a conversation a note is still there, in the reply that it came with.
            messages = self._scaffolds.around(messages, None if transcript else self._notes.get(game.seat))
            if transcript and transcript.turns:
                return transcript.then(messages)
        # The reply itself stays out, so that a retry is as short as any other turn.
        return appended(messages, retry) if retry else messages

    def _retry(self, last: Turn | None = None) -> str | None:
        """The words that ask for another reply, if one is due."""
        if not (self._failures or self._unjudged):
            return None
        last = last or self.turns[-1]
        what = f"was invalid: {last.error}" if last.unjudged is None else f"could not be judged: {last.unjudged}"
        return f"Your last reply {what}{'' if what.endswith('?') else '.'} Try again."

    def drop_out(self) -> None:
        """The seat to move has run out of context. That must not pay, so its every later turn is an invalid reply.

        Opponents play on, and partners stop with it. A seat that is out can still lose, but gains nothing more.
        """
        seats = [self.game.seat] if self._apart else range(self.game.seats)
        self.out.update(seats)
        with guarding(self.game):
            self._at_most |= {seat: payoff for seat, payoff in enumerate(self._payoffs()) if seat in seats}

    async def rule(self, messages: list[Message], reply: Reply | None) -> Turn:
        """`judge`, without holding up other episodes."""
        if self._tools and reply:
            self.game._time_limits_of_turn = len(read_calls(reply.text[:MAX_REPLY_CHARS])) or 1
        if self.game.blocking and not waits(self.game):
            return await in_a_thread(self.game, lambda: self.judge(messages, reply))
        with self._around_turn():
            return await guarded(self.game, self._judge(messages, reply))

    def judge(self, messages: list[Message], reply: Reply | None) -> Turn:
        """A seat that is out has no reply and leaves a dropout. What that costs is added to the last turn."""
        with self._around_turn(), guarding(self.game):
            return finished(self._judge(messages, reply))

    async def _judge(self, messages: list[Message], reply: Reply | None) -> Turn:
        game = self.game
        seat, state = game.seat, storable(game, "state()", game.state())
        self._last_seat = seat
        move = error = unjudged = None
        reward: Reward = 0.0
        penalty, noted = 0.0, self._noted(reply.text if reply else "")
        try:
            move = storable(game, "a move", read_move(game, reply, noted))
            reward = await resolved(game.step(move))
            self._failures = self._unjudged = self._slips[seat] = 0
        except IllegalMove as illegal:
            error = _brief(illegal) or NO_REASON
            penalty = game.penalize() if self._slips[seat] < MAX_PENALTIES else 0.0
            self._failures += 1
            self._slips[seat] += 1
        except CannotJudge as cause:
            unjudged = str(cause)[:MAX_WHY_CHARS].rstrip(".") or NO_REASON
            self._unjudged += 1
        self._replies += 1
        # Once a reply has been judged the episode counts, or a seat could wipe out a bad start.
        if (self._failures > game.options.retries or self._unjudged == MAX_UNJUDGED) and not self.done:
            reward = await resolved(game.forfeit())
            self._failures = self._unjudged = 0
        answers, fault = (game.take_exchange() if isinstance(game, Dialogue) else None) or Exchange([])
        if fault:
            error, penalty = _brief(fault) or NO_REASON, game.penalize()
        if noted.note or error is None:  # an invalid reply does not cost the seat the note that it had
            self._notes[seat] = noted.note
        turn = Turn(seat, state, messages, reply or Reply(""), [0.0] * game.seats, move, error, noted.note, unjudged)
        if reply and seat in self._transcripts:
            turn = self._transcripts[seat].add(turn, noted.rest, answers, self._retry(turn), self.done)
        if reply:
            self.turns.append(turn)
        rewards = self.turns[-1].rewards if self.turns else self._before_any_turn
        self._pay([rewards] if reply else [rewards, self._dropout(seat, state).rewards], seat, reward, penalty)
        if self._replies == MAX_TURNS and not (game.done or self.out):
            await self._end_stall(rewards)
        return turn

    def _dropout(self, seat: int, state: dict[str, Any]) -> Dropout:
        """The one that this forfeit belongs to. Partners stop together, and so share one."""
        last = self._dropouts[-1] if self._dropouts else None
        if not (last and last.after == len(self.turns) and (last.seat == seat or not self._apart)):
            self._dropouts.append(Dropout(seat, len(self.turns), state, [0.0] * self.game.seats))
        return self._dropouts[-1]

    async def _end_stall(self, rewards: list[float]) -> None:
        """The seat to move forfeits. Any seat may be the one that stalled, so all end level with the last."""
        game, before = self.game, self._payoffs()
        self._pay([rewards], game.seat, await resolved(game.forfeit()), 0.0)
        worst = Payoff(*map(min, zip(*before, *self._payoffs(), strict=True)))
        self._at_most = dict.fromkeys(range(game.seats), worst)
        self._pay([rewards], game.seat, 0.0, 0.0)
        game.truncated = True

    def episode(self, policies: list[str], repeat: int = 0) -> Episode:
        game, options = self.game, recorded_options(self.game.options)
        paid = zip(self._before_any_turn, *(turn.rewards for turn in self.turns), strict=True)
        totals = [round(sum(rewards), 9) for rewards in paid]
        ending = Ending.FINISHED if game.done and not game.truncated else Ending.STEP_LIMIT
        standing = self._standing()
        if self.gave_no_verdict:
            ending, standing["why_ended"] = Ending.UNJUDGED, self.turns[-1].unjudged
        return Episode(
            game=name_of(game),
            seed=game.seed,
            repeat=repeat,
            options=options,
            setup=setup_of(type(game.options), options),
            question=asked(game) if isinstance(game, Asks) else None,
            policies=policies,
            competitive=bool(game.competitive) if game.seats > 1 else None,
            reward=totals[0],
            rewards=totals,
            ending=Ending.CONTEXT if self.out else ending,
            tools=self._tools or None,
            turns=self.turns,
            dropouts=self._dropouts or None,
            **standing,
        )

    def _pay(self, accounts: list[list[float]], mover: int, reward: Any, penalty: float) -> None:
        """Add what the move earned each seat to each of `accounts`."""
        game, by_seat = self.game, isinstance(reward, Collection)
        if reward is None:
            raise mistyped(game, "step or forfeit", reward, "the reward, which may be 0")
        others = -reward / max(game.seats - 1, 1) if game.competitive and not by_seat else reward
        implied = [reward if seat == mover else others for seat in range(game.seats)]
        earned = self._by_seat("step or forfeit", reward, implied)
        if by_seat and game.seats > 1:
            self._apart = True
            while self._shared_penalties:  # they were shared before the game had shown that it pays by seat
                held, guilty, amount = self._shared_penalties.pop()
                held[:] = [each - amount * (seat != guilty) for seat, each in enumerate(held)]
        elif penalty and not self._apart:
            self._shared_penalties += [(rewards, mover, penalty) for rewards in accounts]
        storable(game, "a penalty", float(penalty))
        for seat, each in enumerate(storable(game, "a reward", list(map(float, earned)))):
            if seat in self._at_most:
                each = min(each, self._at_most[seat].reward - self._earned[seat])
            self._earned[seat] += each
            for rewards in accounts:
                rewards[seat] += each + (penalty if seat == mover or not self._apart else 0.0)

    def _standing(self) -> dict[str, Any]:
        with guarding(game := self.game):
            figures = {str(name): each if type(each) is int else float(each) for name, each in game.metrics().items()}
            metrics, state = storable(game, "metrics()", figures), storable(game, "state()", game.state())
            why = " ".join(_last_words(game, "why_ended").split())[:MAX_WHY_CHARS]
            words = {"why_ended": why or None, "final_view": _last_words(game, "final_view", self._last_seat) or None}
            return self.results() | {"metrics": metrics, "state": state} | words

    def results(self) -> dict[str, Any]:
        """The scores and successes so far, under the names that an episode gives them."""
        game = self.game
        score: Any = game.score
        success: Any = game.success
        if methods := [name for name, value in (("score", score), ("success", success)) if callable(value)]:
            raise GameError(name_of(game), game.seed, f"put @property above {' and '.join(methods)}")
        implied: tuple[list[Any], list[Any]] = [score] * game.seats, [success] * game.seats
        if self._apart:
            implied = from_earnings(score, success, [round(each, 9) for each in self._earned])
        scores = storable(game, "score", list(map(float, self._by_seat("score", score, implied[0]))))
        successes = list(map(bool, self._by_seat("success", success, implied[1])))
        for seat, most in self._at_most.items():
            scores[seat], successes[seat] = min(scores[seat], most.score), successes[seat] and bool(most.success)
        return {"score": scores[0], "scores": scores, "success": successes[0], "successes": successes}

    def _payoffs(self) -> list[Payoff]:
        results = self.results()
        return list(map(Payoff, results["scores"], results["successes"], self._earned))

    def _by_seat(self, source: str, value: Any, implied: list[Any]) -> list[Any]:
        if not isinstance(value, Collection):
            return implied
        if isinstance(value, Mapping | Set | str) or len(value) != self.game.seats:
            wanted = f"one value, or a list with one for each of the {self.game.seats} seats"
            raise mistyped(self.game, source, value, wanted)
        return list(value)

    def _noted(self, text: str) -> Noted:
        limit = self._scaffolds.notes
        return split_note(text, limit) if limit and len(text) <= MAX_REPLY_CHARS else Noted(text)
