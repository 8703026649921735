"""Texas hold'em's betting and pots, in place of TextArena's.

Those have no side pots, deal in the seats that are broke, pass over a seat at the start of a hand and of a street,
settle a hand before all have answered a bet, and rank level stacks by seat.
"""

from typing import Any

from textarena import ObservationType

from mindgames.games.libraries.textarena.fixes.base import Fix
from mindgames.games.libraries.textarena.library import chance

_STREETS = {"Pre-flop": 0, "Flop": 3, "Turn": 4, "River": 5}  # with the cards that are face up


class Poker(Fix):
    def reset(self, num_players: int, seed: int) -> None:
        self._busts: dict[int, tuple[int, int]] = {}  # the hand in which a seat went broke, and its stake in it
        super().reset(num_players, seed)
        self._go_on()

    def step(self, action: str) -> None:
        seat, table = self.seat, self.table
        self.state.add_observation(action, ObservationType.PLAYER_ACTION, from_id=seat)
        verb, _, amount = action.strip("[]").partition(" ")
        owed = table["current_bet"] - table["player_bets"][seat]
        if verb == "fold":
            table["folded_players"].add(seat)
            self.tell(f"Player {seat} folds.")
        elif verb == "check" and owed:
            self.refuse("Cannot check facing a bet.")
        elif amount:
            more = int(amount) - table["current_bet"] * (verb == "bet")  # a bet names the total
            if more <= 0:
                self.refuse("A bet or a raise must exceed the current bet.")
            self._put_in(seat, owed + more)
            self.tell(f"Player {seat} {verb}s to {table['player_bets'][seat]}.")
        else:
            paid = self._put_in(seat, owed)
            self.tell(f"Player {seat} calls {paid}." if paid else f"Player {seat} checks.")
        self._acted.add(seat)
        self._last = seat
        self._go_on()

    def _reset_round(self) -> None:
        table, deck, seats = self.table, self._create_deck(), range(self.state.num_players)
        chance.shuffle(deck)
        table["player_hands"] = {seat: [deck.pop(), deck.pop()] for seat in seats}
        table["community_cards"] = [deck.pop() for _ in range(5)]
        table.update(folded_players=set(self._busts), all_in_players=set())
        self._stakes = dict.fromkeys(seats, 0)
        self._open_street(0)
        playing = self._in_hand(table["button"])
        self._blinds = playing[::-1] if len(playing) == 2 else playing[:2]  # of two, the button has the small blind
        for seat, blind in zip(self._blinds, (self.small_blind, self.big_blind), strict=True):
            self._put_in(seat, blind)
        self._last = self._blinds[1]

    def _open_street(self, street: int) -> None:
        table = self.table
        table.update(betting_round=street, current_bet=0, player_bets=dict.fromkeys(self._stakes, 0))
        table["visible_community_cards"] = table["community_cards"][: [*_STREETS.values()][street]]
        self._acted: set[int] = set()
        self._last = table["button"]

    def _in_hand(self, after: int) -> list[int]:
        count = self.state.num_players
        seats = ((after + step) % count for step in range(1, count + 1))
        return [seat for seat in seats if seat not in self.table["folded_players"]]

    def _put_in(self, seat: int, chips: int) -> int:
        table = self.table
        chips = min(chips, table["player_chips"][seat])
        table["player_chips"][seat] -= chips
        table["player_bets"][seat] += chips
        table["pot"] += chips
        table["current_bet"] = max(table["player_bets"].values())
        self._stakes[seat] += chips
        if not table["player_chips"][seat]:
            table["all_in_players"].add(seat)
        return chips

    def _go_on(self) -> None:
        """Move on to the next seat that has a choice, through any streets and hands in which none has."""
        table = self.table
        while not self.state.done:
            in_hand = self._in_hand(self._last)
            free = [seat for seat in in_hand if table["player_chips"][seat]]
            to_match = max(table["player_bets"][seat] for seat in in_hand)
            for seat in free:
                if table["player_bets"][seat] < to_match or (len(free) > 1 and seat not in self._acted):
                    self.state.current_player_id = seat
                    self.show(self._board())
                    return
            if len(in_hand) > 1 and table["betting_round"] < len(_STREETS) - 1:
                self._open_street(table["betting_round"] + 1)
            else:
                self._share_pots()
                self._next_hand()

    def _share_pots(self) -> None:
        table, in_hand = self.table, self._in_hand(self.table["button"])
        board, hands = table["community_cards"], table["player_hands"]
        if len(in_hand) > 1:
            shown = "".join(f"Player {seat}: {_spelt(hands[seat])}\n" for seat in sorted(in_hand))
            self.tell(f"Showdown round {table['round']}:\n{shown}Community cards: {_spelt(board)}")
        strength = {seat: self._evaluate_hand(hands[seat] + board) for seat in in_hand}
        for level in sorted({self._stakes[seat] for seat in in_hand}):
            rivals = [seat for seat in in_hand if self._stakes[seat] >= level]
            winners = [seat for seat in rivals if strength[seat] == max(map(strength.__getitem__, rivals))]
            above = sum(max(stake - level, 0) for stake in self._stakes.values())
            is_last = all(self._stakes[seat] == level for seat in rivals)
            pot = table["pot"] if is_last else table["pot"] - above
            table["pot"] -= pot
            for place, seat in enumerate(winners):  # odd chips go to the first after the button
                table["player_chips"][seat] += pot // len(winners) + (place < pot % len(winners))
            if len(winners) > 1:
                self.tell(f"Tie between players {sorted(winners)}, who share the pot of {pot} chips.")
            elif len(rivals) == 1 < len(in_hand):
                self.tell(f"Player {winners[0]} takes the {pot} chips that no other hand can win.")
            else:
                self.tell(f"Player {winners[0]} wins the pot of {pot} chips.")

    def _next_hand(self) -> None:
        table, chips = self.table, self.table["player_chips"]
        for seat in chips:
            if not chips[seat] and seat not in self._busts:
                self._busts[seat] = table["round"], self._stakes[seat]
                self.state.add_elimination(seat)
        table["folded_players"] = set(self._busts)
        playing = self._in_hand(table["button"])
        if len(playing) > 1 and table["round"] < self.num_rounds:
            table.update(round=table["round"] + 1, button=playing[0])
            self._reset_round()
            return
        ranks = [(chips[seat], self._busts.get(seat, ())) for seat in chips]
        rewards = [sum((mine > other) - (mine < other) for other in ranks) / (len(ranks) - 1) for mine in ranks]
        self.end(rewards, f"Final chips: {', '.join(f'Player {seat} has {held}' for seat, held in chips.items())}.")

    def _board(self) -> str:
        table = self.table
        lines = [
            f"===== Hand {table['round']} / {self.num_rounds} - {[*_STREETS][table['betting_round']]} =====",
            f"Pot: {table['pot']} | Current bet: {table['current_bet']}",
            f"Visible board: [{_spelt(table['visible_community_cards'])}]",
        ]
        for seat, chips in table["player_chips"].items():
            holders = zip(("Dealer", "SB", "BB"), (table["button"], *self._blinds), strict=True)
            roles = "/".join(role for role, holder in holders if holder == seat)
            status = "folded" if seat in table["folded_players"] else "active" if chips else "all-in"
            facts = "out" if seat in self._busts else f"{chips} chips | bet {table['player_bets'][seat]} | {status}"
            lines.append(f"P{seat} ({roles}): {facts}" if roles else f"P{seat}: {facts}")
        return "\n".join([*lines, f"Your hole: {_spelt(table['player_hands'][self.seat])}"])

    def _evaluate_hand(self, cards: list[dict[str, str]]) -> tuple[int, list[int]]:
        """Of three pairs, TextArena does not let the third be the kicker."""
        category, order = super()._evaluate_hand(cards)
        if category == 3:
            order[2] = max({self.rank_values[card["rank"]] for card in cards} - set(order[:2]))
        return category, order

    def _check_straight(self, ranks: list[int]) -> tuple[bool, int]:
        """TextArena takes the lowest straight in a hand."""
        held = {*ranks, 1} if 14 in ranks else set(ranks)
        top = max((top for top in held if held >= set(range(top - 4, top))), default=0)
        return top > 0, top


def _spelt(cards: list[dict[str, Any]]) -> str:
    return ", ".join(card["rank"] + card["suit"] for card in cards)
