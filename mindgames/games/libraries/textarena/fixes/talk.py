"""Fixes for the games in which seats talk."""

import re
from itertools import cycle, islice
from typing import Any

from mindgames.games.libraries.textarena.fixes.base import Fix, TurnLimit


class HighestTotal(Fix):
    def _determine_winner(self) -> None:
        """TextArena pays a win to every seat when all are level."""
        super()._determine_winner()
        totals = {seat: round(total, 6) for seat, total in self.table["total_scores"].items()}
        self.highest_wins(totals, self.state.game_info[0]["reason"])


class NewRecruit(TurnLimit):
    def _prompt(self, player_id: int, game_state: dict[str, Any]) -> str:
        other = game_state["roles"][1 - player_id]
        return super()._prompt(player_id, game_state).replace("{opponent_role}", f"the {other}")


class SecretMafia(Fix):
    def _store_mafia_target(self) -> None:
        """TextArena kills the victim after the doctor's or the detective's turn, so never once both are dead."""
        super()._store_mafia_target()
        if self._compute_next_phase().name == "DAY_DISCUSSION":
            self._resolve_night_outcome()

    def _handle_doctor_action(self, seat: int, action: str) -> None:
        if action == f"[{seat}]":  # TextArena takes it, though it offers only the others
            self.refuse("You cannot protect yourself.")
        super()._handle_doctor_action(seat, action)


class SettlersOfCatan(Fix):
    def __init__(self) -> None:
        super().__init__(max_turns=100)
        self.turns = 0

    def _rotate_players(self, force: bool) -> None:
        """TextArena never tests its limit. After a trade it goes on from the partner and leaves the offer open."""
        self.state.current_player_id, self.table["current_offer"] = self.turns % 4, None
        super()._rotate_players(force)
        self.turns += 1
        if self.turns == self.max_turns:
            self._determine_winner()


class SimpleBlindAuction(Fix):
    def _announce_auction_results(self) -> None:
        """TextArena charges for the bids that lost too."""
        results, capital = self.table["auction_results"], self.table["remaining_capital"]
        for seat in capital:
            capital[seat] = self.starting_capital - results["player_spent"][seat]
            results["player_net_worth"][seat] = capital[seat] + results["player_value"][seat]
        super()._announce_auction_results()


class SimpleNegotiation(TurnLimit):
    def _check_and_execute_existing_offer(self, player_id: int, action: str) -> None:
        """TextArena leaves an offer open after it was denied."""
        super()._check_and_execute_existing_offer(player_id, action)
        self.table["current_offer"] = None


class Taboo(Fix):
    def _load_data(self, path: str | None) -> dict[str, list[str]]:
        """Of `Kabul (Afghanistan)` TextArena wants the whole from a guess, and forbids no part in a clue."""
        return {word.partition(" (")[0]: taboo for word, taboo in super()._load_data(path).items()}

    def reset(self, num_players: int, seed: int) -> None:
        """A team has 20 words, after which TextArena raises on every move."""
        super().reset(num_players, seed)
        dealt = self.table["team_word_pairs"]
        spare = [pair for pair in self.data.items() if pair not in dealt[0] + dealt[1]]
        for team, pairs in dealt.items():
            pairs += islice(cycle(spare[team::2]), max(self.max_rounds * self.max_turns_per_round // 4 - 19, 0))

    def step(self, action: str) -> None:
        word = self.table["word_to_guess"]
        if self.state.role_mapping[self.seat] == "Guesser":
            quoted = re.fullmatch(r"""\[(['"])(.+)\1\]""", action)  # as in the rules' example, which never scores
            action = f"[{quoted[2]}]" if quoted else action
        elif re.search(rf"(?<!\w){re.escape(word)}(?!\w)", action, re.IGNORECASE):  # it misses `Jeopardy!`
            self.refuse("The clue holds the target word.")
        super().step(action)


class TwoDollar(Fix):
    def reset(self, num_players: int, seed: int) -> None:
        # The roles come in the order of the disk, which would give a seed another deal on another machine.
        self.available_roles: dict[str, Any] = dict(sorted(self.available_roles.items()))
        # It takes $1.50 less $1.49 for more than the one cent that this role may concede.
        self.available_roles["high_tension"]["behavioral_rules"]["max_concession"] += 1e-9
        super().reset(num_players, seed)
