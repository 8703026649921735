"""Rules and a readable view, for the games that are most often given to language models.

A view may tell no more than the information state of the seat to move, or its observation where nothing is hidden.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from mindgames.core import InputError

_RANKS = ["2", "3", "4", "5", "6", "7", "8", "9", "10", "Jack", "Queen", "King"]


class Text:
    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self.given = parameters

    def rules(self) -> str:
        raise NotImplementedError

    def view(self, state: Any, seat: int) -> str:
        raise NotImplementedError

    def aliases(self, state: Any, move: str) -> Iterable[str]:
        """Other names for a move, which a reader of the rules may use."""
        return ()


def _moves(state: Any) -> list[Any]:
    return [each for each in state.full_history() if each.player >= 0]


def _who(player: int, seat: int) -> str:
    return "you" if player == seat else f"player {player}"


def _numbers(move: str) -> list[str]:
    return re.findall(r"\d+", move)


class _Poker(Text):
    @property
    def ranks(self) -> list[str]:
        return _RANKS[-self.given["players"] - 1 :]


class Kuhn(_Poker):
    def rules(self) -> str:
        return (
            f"You play Kuhn poker at a table of {self.given['players']}. The deck has one card of each rank:"
            f" {' < '.join(self.ranks)}. Each player antes 1 chip and gets one hidden card. In turn, from player 0,"
            " each may Pass or Bet 1 chip. Once someone has bet, every other player answers once: Bet calls with 1"
            " chip, and Pass folds. The highest card that has not folded takes the pot. You earn the chips you gain."
        )

    def view(self, state: Any, seat: int) -> str:
        told, is_open = [], False
        for each in _moves(state):
            told.append(f"{_who(each.player, seat)} {(('checked', 'bet'), ('folded', 'called'))[is_open][each.action]}")
            is_open |= each.action == 1
        return f"Your card: {self.ranks[state.history()[seat]]}\nSo far: {', '.join(told) or 'nothing'}"

    def aliases(self, state: Any, move: str) -> Iterable[str]:
        faces_a_bet = any(each.action for each in _moves(state))
        return [({"Pass": "fold", "Bet": "call"} if faces_a_bet else {"Pass": "check"}).get(move, move)]


class Leduc(_Poker):
    def rules(self) -> str:
        return (
            f"You play Leduc poker at a table of {self.given['players']}. The deck has two cards of each rank:"
            f" {' < '.join(self.ranks)}. Each player antes 1 chip and gets one hidden card. After a round of betting"
            " one public card is dealt, and a second round follows. Call matches the highest stake, and is a check when"
            " nothing is owed. Raise matches it and adds 2 chips in the first round or 4 in the second, and a round has"
            " at most two raises. Fold gives up the pot. At the end a pair with the public card wins, or else the"
            " highest card, and equal hands split the pot. You earn the chips you gain."
        ) + " A Fold when nothing is owed, and a third Raise, count as a Call." * self.given["action_mapping"]

    def view(self, state: Any, seat: int) -> str:
        known = dict(re.findall(r"\[(\w+): ([^]]*)]", state.information_state_string(seat)))
        suits, movers = 1 if self.given["suit_isomorphism"] else 2, iter(_moves(state))
        lines = [f"Your card: {self.ranks[int(known['Private']) // suits]}"]
        if "Public" in known:
            lines.append(f"Public card: {self.ranks[int(known['Public']) // suits]}")
        for number in (1, 2)[: 1 + ("Public" in known)]:
            deeds = [("folded", "called", "raised")[int(action)] for action in known[f"Round{number}"].split()]
            told = ", ".join(f"{_who(next(movers).player, seat)} {deed}" for deed in deeds)
            lines.append(f"Round {number}: {told or 'nothing yet'}")
        if state.is_terminal():
            return "\n".join(lines)
        left = list(map(float, known["Money"].split()))
        return "\n".join([*lines, f"Pot: {known['Pot']}. A call costs you {left[seat] - min(left):g}."])

    def aliases(self, state: Any, move: str) -> Iterable[str]:
        may_fold = 0 in state.legal_actions()  # as only a seat that owes something may
        return [({} if may_fold else {"Call": "check", "Raise": "bet"}).get(move, move)]


class LiarsDice(Text):
    def rules(self) -> str:
        dice, sides = self.given["numdice"], self.given["dice_sides"]
        cubes = "die" if dice == 1 else "dice"
        first, second = ("count", "face") if self.given["bidding_rule"] == "reset-face" else ("face", "count")
        return (
            f"You play Liar's Dice against one opponent. Each of you rolls {dice} hidden {cubes}"
            f" with faces 1 to {sides}. The bid 2-1 claims that at least 2 of all the dice on the table show the face"
            f" 1. A {sides} is wild, and counts as any face. Each bid must have a higher {first} than the last, or the"
            f" same {first} and a higher {second}. In place of a bid you may say Liar, and the dice are shown: the"
            " last bidder wins if the bid is true, and loses if it is not."
        )

    def view(self, state: Any, seat: int) -> str:
        dice = self.given["numdice"]
        own = sorted(roll + 1 for roll in state.history()[seat * dice : (seat + 1) * dice])
        bids = [f"{_who(bid.player, seat)} {state.action_to_string(bid.player, bid.action)}" for bid in _moves(state)]
        return f"Your dice: {' '.join(map(str, own))}\nBids: {', '.join(bids) or 'none yet'}"

    def aliases(self, state: Any, move: str) -> Iterable[str]:
        return ("call", "call liar", "challenge") if move == "Liar" else (f"bid {move}",)


class TicTacToe(Text):
    def rules(self) -> str:
        return (
            "You play tic-tac-toe. x moves first. Each turn, put your mark on an empty cell, shown as a dot. Three of"
            " yours in a row, a column or a diagonal win, and a full board is a draw. The move x(0,2) puts an x in row"
            " 0, column 2."
        )

    def view(self, state: Any, seat: int) -> str:
        rows = [f"{number} {' '.join(row)}" for number, row in enumerate(state.observation_string(seat).split())]
        return "\n".join([f"Your mark: {'xo'[seat]}", "  0 1 2", *rows])

    def aliases(self, state: Any, move: str) -> Iterable[str]:
        return move[1:], "row {} column {}".format(*_numbers(move))


class ConnectFour(Text):
    def rules(self) -> str:
        return (
            "You play Connect Four. x moves first. Each turn, drop your piece into a column that is not full, where it"
            f" falls to the lowest empty cell, shown as a dot. {self.given['x_in_row']} of yours in a line, across,"
            " upright or diagonal, win, and a full board is a draw. The move x0 drops an x into column 0."
        )

    def view(self, state: Any, seat: int) -> str:
        rows = [*state.observation_string(seat).split(), list(map(str, range(self.given["columns"])))]
        width = len(rows[-1][-1])
        return "\n".join([f"Your piece: {'xo'[seat]}", *(" ".join(cell.rjust(width) for cell in row) for row in rows)])

    def aliases(self, state: Any, move: str) -> Iterable[str]:
        return move[1:], f"column {move[1:]}"


class Breakthrough(Text):
    def __init__(self, parameters: Mapping[str, Any]) -> None:
        if parameters["rows"] > 9:
            raise InputError("openspiel:breakthrough takes at most 9 rows, since OpenSpiel names a row by one digit")
        super().__init__(parameters)

    def rules(self) -> str:
        return (
            "You play Breakthrough. Black (b) moves first, and goes down the board toward row 1. White (w) goes up it,"
            f" toward row {self.given['rows']}. Each turn, move one piece a step forward, straight or diagonally, to an"
            " empty square, shown as a dot. A diagonal step may also capture an enemy piece. You win by reaching the"
            " far row, or by capturing every piece. The move a3b2 goes from a3 to b2, and a * marks a capture."
        )

    def view(self, state: Any, seat: int) -> str:
        rows = map(" ".join, state.observation_string(seat).splitlines())
        return "\n".join([f"Your pieces: {('b, going down', 'w, going up')[seat]}", *rows])

    def aliases(self, state: Any, move: str) -> Iterable[str]:
        return (f"{move[:2]}{between}{move[2:]}" for between in ("-", "->", " to "))


class Nim(Text):
    def rules(self) -> str:
        return (
            "You play Nim against one opponent. Each turn, take one or more objects from a single pile. Whoever takes"
            f" the last object of all {'loses' if self.given['is_misere'] else 'wins'}."
        )

    def view(self, state: Any, seat: int) -> str:
        piles = state.observation_string(seat).split()[1:]
        return "\n".join(f"Pile {number} holds {size}" for number, size in enumerate(piles, start=1))

    def aliases(self, state: Any, move: str) -> Iterable[str]:
        return ("take {1} from pile {0}".format(*_numbers(move)),)


class Goofspiel(Text):
    def rules(self) -> str:
        given = self.given
        rounds = given["num_turns"] if given["num_turns"] > 0 else given["num_cards"]
        aim = {
            "win_loss": "The player with the most points wins.",
            "point_difference": "You earn your points, less the table's average.",
            "total_points": "You earn your points.",
        }[given["returns_type"]]
        return (
            f"You play Goofspiel at a table of {given['players']}. Each player holds the cards 1 to"
            f" {given['num_cards']}, and the prizes have the same values. In each of {rounds} rounds one prize is"
            f" shown, in {given['points_order']} order, and all players bid one card at the same time. The single"
            " highest bid wins the prize's value in points, and if the highest bids tie the prize is lost. A card that"
            f" was bid is gone. {'You learn who won a round, but never the bids of others. ' * given['imp_info']}{aim}"
        )

    def view(self, state: Any, seat: int) -> str:
        known = {name: told.split() for name, told in re.findall(r"(.+):(.*)", state.information_state_string(seat))}
        prizes, lines = known["Point card sequence"], []
        for number, (won, winner) in enumerate(zip(prizes, map(int, known["Win sequence"]), strict=False)):
            bid = f"; your bid was {int(bids[number]) + 1}" if (bids := known.get(f"P{seat} action sequence")) else ""
            lines.append(f"Prize {won} went to {_who(winner, seat) if winner >= 0 else 'nobody'}{bid}")
        for player, points in enumerate(known["Points"]):
            hand = f"; cards {' '.join(known[name])}" if (name := f"P{player} hand") in known else ""
            lines.append(f"{_who(player, seat).capitalize()}: {points} points{hand}")
        return "\n".join(lines if state.is_terminal() else [*lines, f"The prize now: {prizes[-1]}"])

    def aliases(self, state: Any, move: str) -> Iterable[str]:
        return (card := _numbers(move)[-1]), f"bid {card}"


VIEWS: dict[str, type[Text]] = {
    "breakthrough": Breakthrough,
    "connect_four": ConnectFour,
    "goofspiel": Goofspiel,
    "kuhn_poker": Kuhn,
    "leduc_poker": Leduc,
    "liars_dice": LiarsDice,
    "nim": Nim,
    "tic_tac_toe": TicTacToe,
}
