"""One episode of any of OpenSpiel's games."""

import copy
import random
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

from pydantic import ConfigDict, Field

from mindgames.core import Game, IllegalMove, InputError, Message, Options
from mindgames.games.libraries.openspiel.experts import View, experts
from mindgames.games.libraries.openspiel.losses import cut_short, forfeited
from mindgames.games.libraries.openspiel.notation import is_cased, usual_names
from mindgames.games.libraries.openspiel.reading import read_move
from mindgames.games.libraries.openspiel.spiel import Spiel, load
from mindgames.games.libraries.openspiel.tree import MAX_NODES, Tree, actions_of, tree_of
from mindgames.games.libraries.openspiel.views import VIEWS

_HOW_TO_REPLY = "End your reply with one legal move, written as in the list, between <answer> and </answer>."
_LAST_MOVES = 6  # shown where nothing is hidden
_MEMORY_CHARS = 6000
_SHORT_OBSERVATION = 200
_REDEAL_TRIES = 8
_LONGEST_TURN = 20  # moves of one seat in a row; more are stalling


class SpielOptions(Options):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # Nim's list of piles may be one number
    display_options = ("rules",)

    rules: str | None = Field(None, max_length=20_000, description="The rules that every seat reads")
    move_limit: int = Field(3000, ge=1, le=100_000, description="Moves of all seats, after which the game is cut short")
    expert_simulations: int | None = Field(
        None, ge=2, le=1_000_000, description="For each move of an expert that searches; unset, 100 to 2,000"
    )
    probe: bool = Field(
        False, description="Seed N is the Nth information state, and the episode ends after one move there"
    )


class SpielGame(Game):
    """A subclass is made for each game, with its parameters as options."""

    options: SpielOptions
    standard: ClassVar[Spiel]  # with no option given
    has_rules: ClassVar[bool]
    parameter_names: ClassVar[Mapping[str, str]]  # by option

    def __init__(self, seed: int, options: SpielOptions) -> None:
        super().__init__(seed, options)
        named = ((name, getattr(options, option)) for option, name in self.parameter_names.items())
        given = {name: value for name, value in named if value is not None}
        self.spiel = spiel = self.standard
        if given:
            self.spiel = spiel = load(spiel.name, tuple((spiel.given | given).items()))
            vars(self).update(
                zip(("bots", "slow_bots"), experts(spiel), strict=True), competitive=spiel.is_constant_sum
            )
        self.seats, self.moves_are_public = spiel.game.num_players(), not spiel.has_secrets
        self.returns = [0.0] * self.seats
        self._text = VIEWS[spiel.name](spiel.parameters) if spiel.name in VIEWS else None
        self._inner_seed, self._moves = self.rng.getrandbits(31), 0
        self._forfeited, self._losers = False, set[int]()
        self._turn_moves, self._stalled = 0, Counter[int]()
        self._last_moves = deque[str](maxlen=_LAST_MOVES)
        # Where OpenSpiel keeps no record of what a seat has seen.
        self._memories = [_Memory() for _ in range(self.seats * (spiel.hides and not spiel.recalls))]
        self._state = spiel.start(self._inner_seed)
        if options.probe:
            self.held_out_deals = len(decisions := self.tree.decisions)
            for action in decisions[seed % len(decisions)].history:
                self._apply(action)
        self._settle(mover=None)

    @property
    def tree(self) -> Tree:
        spiel = self.spiel
        if self.seats != 2 or not spiel.is_constant_sum:
            raise InputError(f"exploitability needs a zero-sum game of two seats, which openspiel:{spiel.name} is not")
        if not (tree := tree_of(spiel)):
            needs = f"at most {MAX_NODES:,} positions, and information states that forget and leak nothing"
            raise InputError(f"exploitability needs a game with {needs}, which openspiel:{spiel.name} is not here")
        return tree

    def prompt(self) -> list[Message]:
        rules = self.options.rules or (self._text.rules() if self._text else f"You play {self.spiel.title}.")
        moves = self.legal_moves()
        listed = "\n".join(["", *moves]) if any(" " in move for move in moves) else f" {' '.join(moves)}"
        who = f"You are player {self.seat}.\n" if self.seats > 1 else ""
        return [
            {"role": "system", "content": f"{rules}\n\n{_HOW_TO_REPLY}"},
            {"role": "user", "content": f"{who}{self._seen(self.seat)}\nLegal moves:{listed}"},
        ]

    def view(self) -> View:
        if self.spiel.has_secrets:
            return View(self._actions, self.spiel.known(self._state, self.seat) if self.spiel.recalls else None)
        return View(self._actions, state=self._state.clone(), simulations=self.options.expert_simulations)

    def legal_moves(self) -> list[str]:
        return list(self._actions)

    def spell(self, move: str) -> str:
        return f"<answer>{move}</answer>"

    def parse(self, reply: str) -> str | None:
        return read_move(reply, self._actions, lambda move: self._aliases[move], is_cased(self.spiel.name))

    def step(self, move: str) -> float | list[float]:
        if move not in self._actions:
            raise IllegalMove("that is not one of the legal moves")
        self._apply(self._actions[move])
        mover = self.seat
        self._moves += 1
        if self.options.probe:
            return self._end(self.returns)
        self._settle(mover)
        self._stalled[mover] += self._turn_moves >= _LONGEST_TURN
        self._turn_moves = self._turn_moves + 1 if self.seat == mover else 0
        if self.done:
            return self._end(self._state.returns())
        if self._moves < self.options.move_limit:
            return self._pay(self._state.returns())
        self.truncated, (staller, stalled) = True, self._stalled.most_common(1)[0]
        if self.spiel.is_constant_sum and 2 * stalled > self._moves:  # a draw would pay the seat that is behind
            return self._lose(staller)
        return self._end(cut_short(self.spiel, self._state, self.rng))

    def forfeit(self) -> float | list[float]:
        self._forfeited = True
        return self._lose(self.seat)

    def state(self) -> dict[str, Any]:
        return {"position": str(self._state), "returns": list(self.returns)}

    def why_ended(self) -> str:
        """OpenSpiel does not say which rule ended a game."""
        if self._forfeited:
            return f"seat {self.seat} forfeited"
        if self.options.probe:
            return "a probe takes one move"
        if self.truncated:
            return f"{self._moves} moves were made"
        returns = ", ".join(f"{each:g}" for each in self.returns)
        return f"seat {self.seat} moved last, and the seats are paid {returns}"

    def final_view(self, seat: int) -> str:
        return self._seen(seat)

    @property
    def score(self) -> list[float]:
        return list(self.returns)

    @property
    def success(self) -> list[bool]:
        """A seat succeeds if it earns most at the table, or, where all earn alike, the most that the game can pay."""
        best = max(self.returns) if len(set(self.returns)) > 1 else self.spiel.game.max_utility()
        ended = self.done and not self.truncated
        return [ended and seat not in self._losers and each >= best - 1e-9 for seat, each in enumerate(self.returns)]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """OpenSpiel's own copying fails in some games. Its clone may share a generator, or in one game, memory."""
        replays = self.spiel.draws or self.spiel.name == "morpion_solitaire"
        state = self.spiel.start(self._inner_seed) if replays else self._state.clone()
        for action in self._state.history() if replays else ():
            state.apply_action(action)
        twin = copy.copy(self)
        vars(twin).update(copy.deepcopy(vars(self), memo | {id(self._state): state}))
        return twin

    @cached_property
    def _actions(self) -> dict[str, int]:
        return {} if self.done else actions_of(self._state)

    @cached_property
    def _aliases(self) -> dict[str, list[str]]:
        if self._text:
            return {move: list(self._text.aliases(self._state, move)) for move in self._actions}
        return usual_names(self.spiel.name, self._state, self._actions)

    def _forget_moves(self) -> None:
        for name in "_actions", "_aliases":
            vars(self).pop(name, None)

    def _apply(self, action: int) -> None:
        state, mover = self._state, self._state.current_player()
        if not self.spiel.has_secrets:
            who = f"player {mover}" if mover >= 0 else "chance"
            self._last_moves.append(f"{who}: {state.action_to_string(mover, action).strip()}")
        elif self._memories and mover >= 0:
            self._memories[mover].add(f"Your move: {state.action_to_string(mover, action).strip()}")
        state.apply_action(action)
        self._forget_moves()

    def _settle(self, mover: int | None) -> None:
        """Let chance move until a seat must."""
        while self._state.is_chance_node():
            outcomes, probabilities = zip(*self._state.chance_outcomes(), strict=True)
            self._apply(self.rng.choices(outcomes, probabilities)[0])
        self.done = self._state.is_terminal()
        if not self.done:
            self.seat = self._state.current_player()
            for seat, memory in enumerate(self._memories):
                if seat == mover or self.seat != mover or self.spiel.name != "phantom_go":  # a failed try is secret
                    memory.observe(self._observation(seat))

    def _pay(self, returns: Sequence[float]) -> float | list[float]:
        gains = [now - before for now, before in zip(returns, self.returns, strict=True)]
        self.returns = list(returns)
        return gains[0] if self.spiel.is_shared else gains

    def _lose(self, seat: int) -> float | list[float]:
        returns, self._losers = forfeited(self.spiel, self._state, seat, self.rng)
        return self._end(returns)

    def _end(self, returns: Sequence[float]) -> float | list[float]:
        self.done = True
        self._forget_moves()
        return self._pay(returns)

    def _seen(self, seat: int) -> str:
        spiel = self.spiel
        if self._text:
            return self._text.view(self._state, seat)
        parts = {"The last moves": "\n".join(self._last_moves)}
        if self._memories:
            parts["What you have seen, oldest first"] = self._memories[seat].recalled()
        elif spiel.recalls and (spiel.has_secrets or not spiel.observes):
            parts["What you know"] = self._unwrapped(spiel.known(self._state, seat))
        if spiel.observes and (now := self._observation(seat)) not in parts.values():
            parts["What you see now"] = now
        return "\n".join(f"{heading}:\n{text}" for heading, text in parts.items() if text)

    def _observation(self, seat: int) -> str:
        return self._unwrapped(self.spiel.observed(self._state, seat))

    def _unwrapped(self, text: str) -> str:
        """The text without the lines that the taking of turns has put before a simultaneous game's own."""
        if self.spiel.is_simultaneous:
            text = text.partition("\n")[2]
            text = text.partition("\n")[2] if text.startswith("Observer's action this turn") else text
        return text.strip("\n")


class Redealt(SpielGame):
    """A game whose information states say which positions a seat must not be able to tell apart."""

    def redeal(self, rng: random.Random) -> None:
        """Replay with another card, or another's move, where the seat knows no better. A failure draws nothing."""
        past, known, own = self._state.full_history(), self._state.information_state_string(), copy.copy(rng)
        places = [place for place, each in enumerate(past) if each.player != self.seat]
        for place in own.choices(places, k=_REDEAL_TRIES) if places else ():
            state = self._changed_at(place, own)
            if state and state.current_player() == self.seat and state.information_state_string() == known:
                self._state = state
                self._forget_moves()
                rng.setstate(own.getstate())
                return

    def _changed_at(self, place: int, rng: random.Random) -> Any:
        state, swap = self.spiel.start(), {}
        for number, each in enumerate(self._state.full_history()):
            legal, action = state.legal_actions(), each.action
            if number == place and (others := [other for other in legal if other != action]):
                action = rng.choice(others)
                swap[action] = each.action
            elif action not in legal and state.is_chance_node():  # that card has been dealt already
                action = swap.get(action)
            if action not in legal or state.current_player() != each.player:
                return None
            state.apply_action(action)
        return state if swap else None


class _Memory:
    """One seat's observations and moves. The oldest are dropped, and a long observation keeps only its new lines."""

    def __init__(self) -> None:
        self._entries, self._chars, self._last = deque[str](), 0, ""

    def observe(self, text: str) -> None:
        if text != self._last:
            old = set(self._last.splitlines()) if len(text) > _SHORT_OBSERVATION else set()
            self.add("\n".join(line for line in text.splitlines() if line not in old))
            self._last = text

    def add(self, entry: str) -> None:
        self._entries.append(entry)
        self._chars += len(entry) + 2
        while self._chars > _MEMORY_CHARS:
            self._chars -= len(self._entries.popleft()) + 2

    def recalled(self) -> str:
        return "\n\n".join(filter(None, self._entries))
