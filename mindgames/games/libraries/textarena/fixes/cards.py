"""Fixes for the games of cards and dice."""

from copy import deepcopy
from typing import Any

from mindgames.games.libraries.textarena.fixes.base import Fix


class Briscola(Fix):
    def _end_game(self) -> None:
        """TextArena gives a tie to seat 0."""
        super()._end_game()
        if len(set(self.table["points_won"].values())) == 1:
            self.state.set_draw("Both players have 60 points.")


class Golf(Fix):
    def reset(self, num_players: int, seed: int) -> None:
        super().reset(num_players, seed)
        self.table["rounds_after_knock"] = -1  # it counts the turn that begins the last round as the other seat's

    def _end_game(self) -> None:
        """TextArena gives a tie to seat 0."""
        super()._end_game()
        if len({player["score"] for player in self.table["players"].values()}) == 1:
            self.state.set_draw("Both players have the same score.")


class HighSociety(Fix):
    def _end_match(self) -> None:
        """TextArena leaves out the cash, which its rules count."""
        worth = {
            seat: sum(cash) + self.table["player_prestige"][seat] for seat, cash in self.table["player_money"].items()
        }
        self.highest_wins(worth, f"Net worth: {worth[0]} against {worth[1]}.")


class IndianPoker(Fix):
    def _init_round(self) -> None:
        chips = self.table["player_chips"]
        self.table["second_check"] = False  # TextArena keeps the last round's, so that one check ends this one
        if min(chips.values()) < self.ante:
            self.highest_wins(chips, "A player has no chips left.")
        else:
            super()._init_round()

    def step(self, action: str) -> None:
        """A seat may call with all that it has. TextArena makes it fold, so the richer seat wins by betting more."""
        chips, seat = self.table["player_chips"], self.seat
        unmatched = self.table["highest_bet"] - self.table["current_bets"][seat] - chips[seat]
        if action != "[call]" or unmatched <= 0:
            super().step(action)
            return
        self.tell(f"Player {seat} calls all in, and Player {1 - seat} takes back {unmatched}.")
        self.table["pot"] += chips[seat] - unmatched
        chips[seat], chips[1 - seat] = 0, chips[1 - seat] + unmatched
        self._showdown()


class KuhnPoker(Fix):
    def step(self, action: str) -> None:
        """TextArena moves no chip for a bet or a call."""
        chips = self.table["player_chips"]
        if action in ("[bet]", "[call]"):
            chips[self.seat] -= 1
            self.table["pot"] += 1
        super().step(action)

    def _init_round(self) -> None:
        """After the last round TextArena names the winner, and then deals another."""
        if self.table["current_round"] < self.max_rounds:
            super()._init_round()
            return
        table, unread, seat = deepcopy(self.table), deepcopy(self.state.observations), self.seat
        super()._init_round()
        self.state.game_state, self.state.observations, self.state.current_player_id = table | {"pot": 0}, unread, seat


class LiarsDice(Fix):
    def _roll_new_dice(self) -> None:
        """TextArena rolls for a round after the last, which hides the dice that decided the game."""
        if sum(map(bool, self.table["remaining_dice"].values())) > 1:
            super()._roll_new_dice()

    def _is_valid_bid(self, quantity: int, face: int, standing: dict[str, Any]) -> tuple[bool, str]:
        """TextArena takes a bid of no dice, and then refuses the call that answers it."""
        return super()._is_valid_bid(quantity, face, standing) if quantity else (False, "Bid at least one die.")


class SpiteAndMalice(Fix):
    def _handle_game_end_check(self) -> bool:
        """TextArena sees a deadlock only in the turn of the seat that is not behind, and gives that seat a tie."""
        left = {seat: len(player["payoff"]) for seat, player in self.players.items()}
        if not all(left.values()) or self._is_deadlock():
            reason = f"Cards left in the payoff piles: {left[0]} against {left[1]}."
            self.highest_wins({seat: -cards for seat, cards in left.items()}, reason)
        return self.state.done

    def step(self, action: str) -> None:
        """Only a discard ends a turn, so a seat with no card to discard would hold the turn for ever."""
        super().step(action)
        if not (
            self.state.done or self.deck or self.players[self.seat]["hand"] or self._player_has_valid_moves(self.seat)
        ):
            self.tell(f"Player {self.seat} has no card to draw, play or discard, and passes.")
            self.state.current_player_id = self.table["player_turn"] = 1 - self.seat
            self._observe_current_state(self.seat)
