"""Fixes for the board games."""

import re
from itertools import pairwise, product
from typing import Any

from textarena import ObservationType

from mindgames.games.libraries.textarena.fixes.base import Fix

_Square = tuple[int, int]


class Blockade(Fix):
    """A seat that cannot move loses. TextArena asks it for a move, or tests the seat that has just moved."""

    def step(self, action: str) -> None:
        super().step(action)
        if not self.state.done and not self.can_move():
            self.state.set_winner(1 - self.seat, f"Player {self.seat} cannot move.")

    def can_move(self) -> bool:
        return super()._has_legal_move(self.seat)

    def _has_legal_move(self, seat: int) -> bool:
        return True


class Breakthrough(Blockade):
    def can_move(self) -> bool:
        size, ahead = self.board_size, -1 if self.seat else 1
        return any(
            self._is_valid_move(self.seat, row, column, row + ahead, column + aside)
            for row, column, aside in product(range(size), range(size), (-1, 0, 1))
            if self._is_on_board(row + ahead, column + aside)
        )


class LinesOfAction(Blockade):
    def step(self, action: str) -> None:
        """A capture can leave the other side connected, which TextArena sees only if it still is a move later."""
        mover = self.seat
        super().step(action)
        if not self._connected("OX"[mover]) and self._connected("XO"[mover]):
            self.state.set_winner(1 - mover, "All pieces connected.")

    def can_move(self) -> bool:
        board, own, other = self.table["board"], "OX"[self.seat], "XO"[self.seat]
        for row, column, down, right in product(range(8), range(8), (-1, 0, 1), (-1, 0, 1)):
            if board[row][column] == own and (down or right):
                far = self._count_pieces_on_line(row, column, down, right)
                if 0 <= row + far * down < 8 and 0 <= column + far * right < 8:
                    *passed, reached = (board[row + n * down][column + n * right] for n in range(1, far + 1))
                    if other not in passed and reached != own:
                        return True
        return False


class Stratego(Fix):
    def _check_winner(self) -> None:
        """TextArena raises here once a bomb has been defused, and takes a win by seat 0 for no win."""

    def step(self, action: str) -> None:
        super().step(action)
        if self.state.done:
            self.state.game_info[0]["reason"] = f"Player {self.seat} has captured the flag."  # it gives a list
            return
        pieces = {(row, column): self.board[row][column] for row, column in product(range(10), repeat=2)}
        owners = {square: piece and piece["player"] for square, piece in pieces.items() if square not in self.lakes}
        movable = [at for at, seat in owners.items() if seat is not None and pieces[at]["rank"] not in ("Bomb", "Flag")]
        armed = {seat: any(owners[at] == seat for at in movable) for seat in range(2)}
        reach = (near for at in movable if owners[at] == self.seat for near in _beside(at, 10) if near in owners)
        if not all(armed.values()):
            self.highest_wins(armed, "A side has no movable pieces left.")
        elif all(owners[near] == self.seat for near in reach):
            self.state.set_winner(1 - self.seat, f"Player {self.seat} cannot move.")


class Tak(Fix):
    def _check_win(self, seat: int) -> bool:
        """TextArena misses roads that branch, and raises when it finds one."""
        return False

    def _is_valid_movement(self, source: _Square, allocation: dict[_Square, list[str]]) -> bool:
        """TextArena lets the parts of a stack land on squares that do not touch."""
        in_a_chain = source and all(to in _beside(at, self.board_size) for at, to in pairwise([source, *allocation]))
        return bool(in_a_chain) and super()._is_valid_movement(source, allocation)

    def step(self, action: str) -> None:
        mover = self.seat
        super().step(action)
        winner = next((seat for seat in (mover, 1 - mover) if self._has_a_road(seat)), None)
        if winner is not None:
            self.state.set_winner(winner, f"Player {winner} has connected two opposite edges of the board.")
        elif not self._can_move():
            self.state.set_draw(f"Player {self.seat} cannot move.")

    def _tops(self) -> dict[_Square, str]:
        return {
            (row, at): stack[-1] for row, stacks in enumerate(self.board) for at, stack in enumerate(stacks) if stack
        }

    def _has_a_road(self, seat: int) -> bool:
        road = {square for square, top in self._tops().items() if top in (f"F{seat}", f"C{seat}")}
        for axis in range(2):
            reached = [square for square in road if square[axis] == 0]
            for square in reached:
                reached += [near for near in _beside(square, self.board_size) if near in road and near not in reached]
            if any(square[axis] == self.board_size - 1 for square in reached):
                return True
        return False

    def _can_move(self) -> bool:
        tops, size = self._tops(), self.board_size
        if any(self.players[self.seat].values()) and len(tops) < size**2:
            return True
        return any(self._is_valid_movement(at, {to: [top]}) for at, top in tops.items() for to in _beside(at, size))


def _beside(square: _Square, size: int) -> list[_Square]:
    row, column = square
    near = (row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)
    return [each for each in near if min(each) >= 0 and max(each) < size]


class Battleship(Fix):
    def step(self, action: str) -> None:
        """TextArena reports a shot at A12 as one at A1."""
        super().step(action)
        self.reword(f" at {action[1:3]}!", f" at {action[1:-1]}!")


class ColonelBlotto(Fix):
    def _check_gameover(self) -> None:
        """TextArena opens a round after the last."""
        super()._check_gameover()
        if self.state.done:
            for messages in self.state.observations.values():
                messages[:] = [message for message in messages if message[2] is not ObservationType.GAME_BOARD]


class Othello(Fix):
    def step(self, action: str) -> None:
        """A seat that must pass is asked for a move, though no move spells a pass."""
        super().step(action)
        if not self.state.done and not self.table["valid_moves"]:
            super().step("[pass]")


class QuantumTicTacToe(Fix):
    def step(self, action: str) -> None:
        super().step(action)
        if self._check_winner("X") and self._check_winner("O"):  # TextArena pays seat 1
            self.state.set_draw("Both players have a line.")
        elif not self.state.done and sum(row.count("") for row in self.table["board"]) < 2:
            self.state.set_draw("Fewer than two squares are free.")

    def _render_board(self) -> str:
        """The marks that the rules call O4 and X1 are drawn as 4A and 1B."""
        return re.sub(r"(\d+)([AB])", lambda mark: "OX"[mark[2] == "B"] + mark[1], super()._render_board())


class Santorini(Fix):
    """TextArena's rules hold the first board and seat 0's first moves, and call them the current ones ever after."""

    def _generate_player_prompt(self, player_id: int, game_state: dict[str, Any]) -> str:
        return super()._generate_player_prompt(player_id, game_state).partition("\nCurrent board state:")[0]

    def reset(self, num_players: int, seed: int) -> None:
        super().reset(num_players, seed)
        self._show_moves()

    def step(self, action: str) -> None:
        super().step(action)
        self._show_moves()

    def _show_moves(self) -> None:
        from textarena.envs.Santorini.renderer import create_board_str

        self.show(f"{create_board_str(self.board)}\nValid moves: {self.table['valid_moves']}")


class UltimateTicTacToe(Fix):
    def _is_draw(self) -> bool:
        """TextArena plays on if a small board was drawn, though no cell is free."""
        return all(" " not in row for small in self.table["board"] for row in small)
