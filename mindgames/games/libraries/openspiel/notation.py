"""The usual ways to write a move, beside OpenSpiel's own. The reader takes one only if it fits a single move."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise, permutations, product
from typing import Any

_MOVER = re.compile(  # who moves, or the action's number
    r"[BW] |\d+ - |\[P\d+\]|(?:Pl|p)\d+: ?|Player:? \d+ (?:Action: )?|player=\d+ move=|P\d(?=\()|[XO] |, "
    r"|[xo](?=\(|[a-z]\d)|Local board \d: [xo]"
)
_VERB = re.compile(r"(?:shoot at|bid:?|play|choose(?: local board)?|move|point|sense|score in|proposal:) ", re.I)
_PLACE = r"([a-z]\d+|\(\d+, ?\d+\)|\b\d+)"
_STEP = re.compile(rf"[A-Za-z]?{_PLACE}(?: ?-> ?|[-x]|(?<=\d)(?=[a-z])){_PLACE}\*?")
_BETWEEN = ("", " ", "-", "x", " x ", "->", " to ")
_CARD = re.compile(r"(?P<suit>[CDHS])(?P<rank>[2-9TJQKA])|(?P<rank_first>[2-9TJQKA])(?P<suit_last>[CDHS])", re.I)
_CARD_GAMES = ("bridge", "crazy_eights", "cribbage", "euchre", "gin_rummy", "hearts", "oh_hell", "skat", "spades")
_SUITS = {"C": ("♣", "clubs"), "D": ("♦", "diamonds"), "H": ("♥", "hearts"), "S": ("♠", "spades")}
_RANKS = {"T": "10", "J": "jack", "Q": "queen", "K": "king", "A": "ace"}
_CALLS = {"Dbl": ("double", "X"), "RDbl": ("redouble", "XX"), "AllIn": ("all in", "all-in")}
_CHESS = ("antichess", "chess", "crazyhouse", "dark_chess")


def is_cased(name: str) -> bool:
    """bxc3 is a pawn's move, and Bxc3 a bishop's."""
    return name in _CHESS


def usual_names(name: str, state: Any, actions: Mapping[str, int]) -> dict[str, list[str]]:
    """The other spellings of each legal move."""
    if name == "backgammon":
        return _backgammon(state, actions)
    if name in _CHESS:
        return {move: list(_chess(move, str(state), str(state.child(action)))) for move, action in actions.items()}
    return {move: list(_plain(move, name in _CARD_GAMES)) for move in actions}


def _plain(move: str, has_cards: bool) -> Iterator[str]:
    for label in _MOVER, _VERB:
        if found := label.match(move):
            yield (move := move[found.end() :])
    yield from _CALLS.get(move, ())
    if step := _STEP.fullmatch(move):
        # Two numbers with nothing between them would be a third.
        yield from (between.join(step.groups()) for between in _BETWEEN if between or not step[1].isdigit())
    if has_cards and (card := _CARD.fullmatch(move)):
        suit, rank = (card["suit"] or card["suit_last"]).upper(), (card["rank"] or card["rank_first"]).upper()
        for number, mark in product({rank, rank.replace("T", "10")}, (suit, _SUITS[suit][0])):
            yield from (number + mark, mark + number)
        yield f"{_RANKS.get(rank, rank)} of {_SUITS[suit][1]}"


def _chess(move: str, before: str, after: str) -> Iterator[str]:
    """OpenSpiel gives no squares for most of its kinds of chess, so they are read off the two boards."""
    bare, is_white = move.rstrip("+#"), before.split()[1] == "w"
    old, new = (_pieces(fen, is_white) for fen in (before, after))
    left, reached = [each for each in old if each not in new], [each for each in new if old.get(each) != new[each]]
    names = {bare, bare.replace("O", "0"), bare.replace("x", ""), bare.replace("=", "")}
    if bare.startswith("O-O"):  # written as the king's move
        left, reached = [each for each in left if old[each] == "K"], [each for each in reached if new[each] == "K"]
    if len(left) == len(reached) == 1:
        (start,), (end,), promotion = left, reached, bare.partition("=")[2]
        piece = old[start].strip("P")
        endings = {promotion, promotion.lower(), promotion and f"={promotion}"}
        origins = {start, piece + start} | ({piece + start[0], piece + start[1]} if piece else set())
        betweens = ("", "-", " ", " to ", "x")[: 4 + ("x" in bare)]
        names |= {origin + between + end + ending for origin, between, ending in product(origins, betweens, endings)}
    yield from (name + mark for name in names for mark in ("", "+", "#")[: 1 + 2 * (bare != move)])


def _pieces(fen: str, is_white: bool) -> dict[str, str]:
    """One side's pieces, by square."""
    rows = re.sub(r"\d", lambda gap: "." * int(gap[0]), re.split(r"[ \[]", fen)[0]).split("/")
    return {
        f"{chr(ord('a') + column)}{len(rows) - row}": piece.upper()
        for row, pieces in enumerate(rows)
        for column, piece in enumerate(pieces)
        if piece != "." and piece.isupper() == is_white
    }


def _backgammon(state: Any, actions: Mapping[str, int]) -> dict[str, list[str]]:
    """A play is listed once for each order of the dice. Of moves that end alike, the first takes all the names."""
    names: dict[str, list[str]] = {move: [] for move in actions}
    first: dict[str, str] = {}
    for move, action in actions.items():
        play = move.rpartition(" - ")[2]
        hops = []
        for part in play.split():
            path, twice, _ = part.partition("(2)")
            hops += [f"{a.rstrip('*')}/{b}" for a, b in pairwise(path.split("/"))] * (1 + bool(twice))
        spellings = [play, *map(" ".join, permutations(hops)), *map(", ".join, permutations(hops))]
        if through := re.fullmatch(r"(\w+)/\d+/(\w+\*?)", play):  # and hits nothing on its way
            spellings.append("/".join(through.groups()))
        spellings += [each.replace("*", "") for each in spellings]
        names[first.setdefault(str(state.child(action)), move)] += spellings
    return names
