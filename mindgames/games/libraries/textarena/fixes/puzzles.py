"""Fixes for the games for one seat."""

import re
from itertools import combinations
from typing import Any

from mindgames.games.libraries.textarena.fixes.base import Fix, TurnLimit


class Game2048(Fix):
    def _get_percentage_completion(self) -> float:
        """TextArena does not cap the score's half, so a game lost at half the target tile is paid as a win."""
        enough = 1.5 * self._min_score_to_reach_tile(self.target_tile)
        return (min(self.table["score"] / enough, 1) + self._max_tile() / self.target_tile) / 2


class Crosswords(Fix):
    def reset(self, num_players: int, seed: int) -> None:
        """A turn fills one cell, and some grids have more cells than the game has turns."""
        super().reset(num_players, seed)
        self.state.max_turns = max(self.max_turns, sum(row.count("_") for row in self.table["board"]))


class FifteenPuzzle(Fix):
    def _generate_board(self) -> list[list[int | None]]:
        """Half of all shuffles cannot be solved. To swap two tiles moves one into the other half."""
        board = super()._generate_board()
        tiles = [tile for row in board for tile in row if tile]
        gap = next(number for number, row in enumerate(board) if None in row)
        if (sum(first > second for first, second in combinations(tiles, 2)) + gap) % 2 == 0:
            row = board[gap - 1]
            row[0], row[1] = row[1], row[0]
        return board

    def _is_solved(self) -> bool:
        """TextArena would go on to declare the win by a call that does not exist."""
        if super()._is_solved():
            self.end([1], "The puzzle is solved.")
        return False


class LightsOut(Fix):
    def reset(self, num_players: int, seed: int) -> None:
        try:
            super().reset(num_players, seed)
        except ZeroDivisionError:  # the presses that scramble the grid have undone each other
            self.reset(num_players, seed + 2**64)


class PegJump(Fix):
    """TextArena has four jumps that follow no line, and none along the bottom row."""

    _BASE_TRIPLES = [
        (line[start], line[start + 1], line[start + 2])
        for line in (
            *((4, 5, 6), (7, 8, 9, 10), (11, 12, 13, 14, 15)),
            *((1, 2, 4, 7, 11), (3, 5, 8, 12), (6, 9, 13)),
            *((1, 3, 6, 10, 15), (2, 5, 9, 14), (4, 8, 13)),
        )
        for start in range(len(line) - 2)
    ]


class Set(Fix):
    def reset(self, num_players: int, seed: int) -> None:
        self.all_sets = None  # it never reads them, and each move would copy all 6,480
        super().reset(num_players, seed)

    def step(self, action: str) -> None:
        if len(set(action.strip("[]").split(", "))) < 3:
            self.refuse("name three different cards")
        super().step(action)

    def _observe_state(self) -> None:
        """TextArena adds cards to a board without a set only after the seat has spent a turn on it."""
        board, deck = self.table["board"], self.table["deck"]
        while deck and not any(map(_is_a_set, combinations(board, 3))):
            board += [deck.pop() for _ in range(3)]
        super()._observe_state()


def _is_a_set(cards: tuple[Any, ...]) -> bool:
    return all(len(set(values)) != 2 for values in zip(*cards, strict=True))


class Slitherlink(TurnLimit):
    def step(self, action: str) -> None:
        """At its turn limit it pays the share of clues that are met, which can be all of them with no loop."""
        super().step(action)
        if self.state.done and not self._is_solved():
            self.state.rewards[0] = min(self.state.rewards[0], 0.9)


class UltimateTexasHoldem(Fix):
    def _prompt(self, player_id: int, game_state: dict[str, Any]) -> str:
        """Nine sums are left as code, and the rules end with a table on which nothing has been dealt."""
        rules = super()._prompt(player_id, game_state).partition("🎯 ROUND")[0]
        return re.sub(r"\{self\.ante_amount ?\* ?(\d+)\}", lambda times: str(self.ante_amount * int(times[1])), rules)

    def step(self, action: str) -> None:
        super().step(action)
        if self.table.get("game_complete"):  # it asks for one more move before it pays
            super().step(action)
