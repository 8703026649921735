"""What TextArena's registry does not say about its games: their seats, their moves, and when seats talk."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

from mindgames.games.libraries.textarena.fixes import boards, cards, puzzles, talk
from mindgames.games.libraries.textarena.fixes.base import TurnLimit
from mindgames.games.libraries.textarena.fixes.poker import Poker

REFUSED = {
    name: reason
    for reason, names in {
        "it downloads nltk's data": "Codenames DontSayIt Hangman LetterAuction SpellingBee WordChains WordLadder Wordle"
        " WordSearch",
        "it calls OpenRouter": "Debate GuessWho ScenarioPlanning TwentyQuestions",
        "it needs packages that TextArena does not install": "BabyAiText",
        "TextArena's package lacks its files": "ScorableGames UsedCar UsedCarNegotiation",
        "it raises an error on every move": "CharacterConclave",
    }.items()
    for name in names.split()
}


class Turn(Enum):
    """What TextArena is sent of a reply."""

    MOVE = auto()
    TALK = auto()
    TALK_IN_BRACES = auto()  # the game's rules promise that the rest is private
    TALK_AND_MOVE = auto()
    TALK_AND_ANY_MOVE = auto()  # the move may be left out


@dataclass(frozen=True, slots=True)
class Profile:
    """Each function takes TextArena's environment."""

    moves: str | Callable[[Any], str]  # as `Moves` reads them. A bound may name an attribute of the environment
    players: int = 2
    fewest: int | None = None
    most: int | None = None
    turn: Callable[[Any], Turn] = lambda env: Turn.MOVE
    several: bool = False
    max_steps: int = 1000
    listing: Callable[[Any, str], str] | None = None  # given the board too: a text that names just the legal moves
    refusals_tell: bool = False  # a wrong guess is an invalid move, so to list the valid ones would solve the game
    board: str | None = None  # a pattern for where a board begins, in a game that does not mark its boards
    final_board: Callable[[Any, int], str] = lambda env, seat: ""  # as a seat may see it, if the game ends without one
    round_counters: tuple[str, ...] = ("round", "current_round")  # the last move takes them to a round never played
    fix: Any = None  # a subclass of `Fix`
    side: Callable[[Any, int], object] | None = None  # given a seat too: what it has in common with its allies
    pays: Callable[[float], float] = float
    keeps_progress: bool = False  # progress never falls, so a forfeit can be paid it and giving up still gains nothing
    solved: float = 1.0  # what one seat by itself must earn to succeed
    lost: float = -1.0


_solo = partial(Profile, players=1, lost=0.0)


def _when(talking: Callable[[Any], bool], turn: Turn = Turn.TALK) -> Callable[[Any], Turn]:
    return lambda env: turn if talking(env) else Turn.MOVE


def _conversing(env: Any) -> bool:
    return env.state.game_state["phase"] == "conversation"


def _trading(env: Any) -> bool:
    return env.state.game_state["turn_phase"] == "negotiation"


def _on_the_board(env: Any, board: str) -> str:
    return board


def _drawn(env: Any, seat: int) -> str:
    return env._render_board() if getattr(env, "is_open", True) else ""


def _armies(env: Any) -> str:
    share = 2 * env.num_total_units // env.num_fields
    return f"[{' '.join(f'{field}<0..{share}+>' for field in env.field_names)}]"


def _trails(env: Any, seat: int) -> str:
    return env._ascii_board(env.state.game_state["board"], env.state.game_state["players"])


def _lights(env: Any, seat: int) -> str:
    return env._grid_to_string(env.state.game_state["grid"])


def _observed(env: Any, seat: int) -> str:
    """The board that a game of one seat draws only into its messages."""
    env._observe_state()
    return env.state.observations[seat].pop()[1]


def _marks(env: Any) -> str:
    grids = env.game_board.values()
    rows = sorted({row for grid in grids for row in grid})
    columns = sorted({column for grid in grids for cells in grid.values() for column in cells})
    return f"[<{'|'.join(rows)}> <{'|'.join(columns)}> <X|O>]; [<{'|'.join(columns)}> <{'|'.join(rows)}> <X|O>]"


def _teams(env: Any, seat: int) -> int:
    return seat // env.team_size


def _catan_moves(env: Any) -> str:
    if env.state.game_state["turn_phase"] == "negotiation_start":
        return "[<0/Red|1/White|2/Blue|3/Orange>]"
    return _TRADES.format("|Done") if _trading(env) else "[<1..20+>]"


_ARROWS = "[<up|down|left|right>]"
_KEYS = "[<up/w|down/s|left/a|right/d>]"
_CARD = "[<A|2|3|4|5|6|7|8|9|10|J|Q|K>]"
_BETS = "[<check|call|fold>]; [<bet|raise> <1..{}+>]"
_TRADES = "[Offer: <offer>]; [<Accept|Deny{}>]"
# TextArena strikes a seat's label, such as `[Player 4]`, from whatever it passes on.
_VOTE = f"[<{'|'.join(f'{seat}/Player {seat}/Player{seat}' for seat in range(15))}>]"

PROFILES = {
    "2048": _solo(_ARROWS, max_steps=9000, keeps_progress=True, fix=puzzles.Game2048, final_board=_observed),
    # It pays the regret of the last choice, so that the worst button earns most.
    "Bandit": _solo(lambda env: f"[<{'|'.join(env.buttons)}>]", pays=lambda regret: float(regret == 0)),
    "Blackjack": _solo("[<hit|stand>]"),
    "Countdown": _solo("[<0..5> <0..5> <+|-|*|/>]"),
    "Crosswords": _solo("[<0..12> <0..12> <a..26>]", refusals_tell=True, keeps_progress=True, fix=puzzles.Crosswords),
    # At its turn limit it pays for each letter that has a digit, right or wrong, so that never finishing earns 7/8.
    "Cryptarithm": _solo("[<A..26> <0..9>]", board=r"\A(?=[^:]*Mapping:)", pays=lambda reward: float(reward == 1)),
    "FifteenPuzzle": _solo(_ARROWS, fix=puzzles.FifteenPuzzle),
    "FrozenLake": _solo(_KEYS),
    "GuessTheNumber": _solo("[<1..max_number>]", fix=TurnLimit),
    # It pays less than nothing for lighting more, so that giving up would pay.
    "LightsOut": _solo(
        "[<0..size> <0..size>]",
        board="Current grid state",
        pays=lambda gain: max(gain, 0.0),
        fix=puzzles.LightsOut,
        final_board=_lights,
    ),
    "LogicPuzzle": _solo(_marks, several=True),
    "Mastermind": _solo(lambda env: f"[{' '.join(['<1..num_numbers>'] * env.code_length)}]", fix=TurnLimit),
    "Minesweeper": _solo(
        lambda env: f"[<0..{env.rows - 1}> <0..{env.cols - 1}>]", refusals_tell=True, keeps_progress=True
    ),
    "PegJump": _solo("[<1..15> <1..15>]", fix=puzzles.PegJump, final_board=_drawn),
    "RushHour": _solo("[<A..26><+|->]", max_steps=200, final_board=_drawn),
    "Secretary": _solo("[<accept|continue>]"),
    "Set": _solo("[<1..12+>, <1..12+>, <1..12+>]", fix=puzzles.Set, solved=20, final_board=_observed),
    "Slitherlink": _solo("[<h|v> <0..R> <0..C>]", fix=puzzles.Slitherlink),
    "Sokoban": _solo(_KEYS),
    "Sudoku": _solo("[<1..9> <1..9> <1..9>]", refusals_tell=True, keeps_progress=True),
    "ThreeCardMonte": _solo("[<0..num_cups>]"),
    "TowerOfHanoi": _solo("[<A|B|C> <A|B|C>]", several=True),
    "UltimateTexasHoldem": _solo(
        "[<4x/4|2x/2|1x/1|check/c|fold/f|skip/s>]", lost=-1.0, max_steps=5000, fix=puzzles.UltimateTexasHoldem
    ),
    "Alquerque": Profile("[<a..5><1..5> <a..5><1..5>]", fix=boards.Blockade),
    "Battleship": Profile("[<A..grid_size><0..grid_size>]", board="Your updated board", fix=boards.Battleship),
    "Breakthrough": Profile(
        "[<a..board_size><1..board_size><a..board_size><1..board_size>]", fix=boards.Breakthrough, final_board=_drawn
    ),
    "Briscola": Profile("[play <1..3>]", fix=cards.Briscola),  # with more seats, it and Golf raise on the last move
    "Checkers": Profile("[<0..7> <0..7> <0..7> <0..7>]", fix=boards.Blockade, final_board=_drawn),
    "Chess": Profile(
        "[<a..8><1..8><a..8><1..8>]; [<a..8><1..8><a..8><1..8><q|r|b|n>]",
        listing=lambda env, board: "".join(f"[{move.uci()}]" for move in env.state.game_state["board"].legal_moves),
    ),
    "Chopsticks": Profile("[attack <0..1> <0..1>]; [split <0..8> <0..8>]"),
    "ColonelBlotto": Profile(_armies, fix=boards.ColonelBlotto),
    "ConnectFour": Profile("[col? <0..num_cols>]", final_board=_drawn),
    "Crusade": Profile("[<a..8><1..8> <a..8><1..8>]", listing=_on_the_board, final_board=_drawn),
    "GameOfPureStrategy": Profile(_CARD),
    "GermanWhist": Profile("[play <1..13>]"),
    "Golf": Profile(
        "[<draw|take|discard|knock>]; [<swap|peek> <1..num_rows> <1..num_columns>]",
        fix=cards.Golf,
        final_board=lambda env, seat: env._render_player_hand(seat),
    ),
    "HighSociety": Profile("[<1..11>]", max_steps=200, fix=cards.HighSociety),
    "IndianPoker": Profile(_BETS.format(10), fix=cards.IndianPoker),
    "IteratedMatchingPennies": Profile("[<heads/h|tails/t>]"),
    "IteratedPrisonersDilemma": Profile("[<Cooperate|Defect>]", turn=_when(_conversing)),
    "IteratedRockPaperScissors": Profile("[<rock/r|paper/p|scissors/s>]"),
    "IteratedStagHunt": Profile("[<Stag|Hare>]", turn=_when(_conversing)),
    "IteratedTwoThirdsAverage": Profile("[<amount>]"),
    "IteratedUltimatumGame": Profile("[Offer: $<0..pool>]; [<Accept|Reject>]", turn=lambda env: Turn.TALK_AND_MOVE),
    "KuhnPoker": Profile("[<check|bet|call|fold>]", fix=cards.KuhnPoker),
    "LinesOfAction": Profile("[<a..8><1..8><a..8><1..8>]", fix=boards.LinesOfAction, final_board=_drawn),
    "MemoryGame": Profile("[<0..grid_size> <0..grid_size> <0..grid_size> <0..grid_size>]", final_board=_drawn),
    "NewRecruit": Profile(
        f"[Propose] {'<A|B|C|D|E>' * 8}; [<Accept|Reject>]", turn=lambda env: Turn.TALK_AND_MOVE, fix=talk.NewRecruit
    ),
    "Nim": Profile(lambda env: f"[<0..{len(env.initial_piles) - 1}> <1..{max(env.initial_piles)}>]"),
    "Othello": Profile("[<0..N>, <0..N>]", fix=boards.Othello),
    "PigDice": Profile("[<roll|hold>]", max_steps=3000),
    "QuantumTicTacToe": Profile("[<0..8>,<0..8>]", fix=boards.QuantumTicTacToe),
    "ReverseTicTacToe": Profile("[<0..8>]"),
    "SimpleBlindAuction": Profile(
        "[Bid on? Item? <0..num_items>: <1..300+>]", turn=_when(_conversing), several=True, fix=talk.SimpleBlindAuction
    ),
    "SimpleNegotiation": Profile(
        _TRADES.format(""), turn=lambda env: Turn.TALK_AND_ANY_MOVE, several=True, fix=talk.SimpleNegotiation
    ),
    "SimpleTak": Profile(lambda env: f"[<0..{env.board_size**2 - 1}>]"),
    "SpiteAndMalice": Profile(
        "[draw]; [<play|discard> <A|2|3|4|5|6|7|8|9|J|Q|K><♠|♥|♦|♣> <0..3>]",
        listing=_on_the_board,
        fix=cards.SpiteAndMalice,
    ),
    "Stratego": Profile(
        "[<A..10><0..9> <A..10><0..9>]",
        listing=_on_the_board,
        fix=boards.Stratego,
        final_board=lambda env, seat: env._render_board(seat),
    ),
    "Tak": Profile(
        "[place () {(<0..board_size>,<0..board_size>): [<F|W|C><0..1>]}];"
        "[move (<0..board_size>,<0..board_size>) {(<0..board_size>,<0..board_size>): [<F|W|C><0..1>]}];"
        "[move (<0..board_size>,<0..board_size>) {<stacks>}]",
        fix=boards.Tak,
        final_board=_drawn,
    ),
    "TicTacToe": Profile("[<0..8>]"),
    "TruthAndDeception": Profile("[Fact <1..2>]", turn=_when(lambda env: env.state.turn < env.max_turns - 1)),
    "TwoDollar": Profile(
        "[Propose] $<amount>; [<Accept|Reject>]", turn=lambda env: Turn.TALK_AND_MOVE, fix=talk.TwoDollar
    ),
    "UltimateTicTacToe": Profile("[<0..8> <0..8>]", fix=boards.UltimateTicTacToe),
    "WildTicTacToe": Profile("[<X|O> <0..8>]"),
    "LiarsDice": Profile("[Call]; [Bid: <1..10+>, <1..6>]", most=15, max_steps=3000, fix=cards.LiarsDice),
    "MarketEntryGame": Profile("[<E|S>]", 4, 2, 15, _when(_conversing, Turn.TALK_IN_BRACES), fix=talk.HighestTotal),
    # The blinds alone may play further hands after the last move.
    "Poker": Profile(_BETS.format(100), most=15, max_steps=9000, fix=Poker, round_counters=()),
    "PublicGoodsGame": Profile(
        "[<0..endowment>]", 3, 2, 15, _when(_conversing, Turn.TALK_IN_BRACES), fix=talk.HighestTotal
    ),
    "SantoriniBaseFixed": Profile(
        "[<N|W|G><1|2><A..5><1..5><A..5><1..5><A..5><1..5>]",
        most=3,
        listing=lambda env, board: env._get_valid_moves(env.state.current_player_id),
        fix=boards.Santorini,
    ),
    "SecretMafia": Profile(
        _VOTE,
        6,
        6,
        15,
        _when(lambda env: env.phase.name == "DAY_DISCUSSION"),
        fix=talk.SecretMafia,
        side=lambda env, seat: env.roles[seat].team,
    ),
    "SettlersOfCatan": Profile(
        _catan_moves,
        4,
        turn=_when(_trading, Turn.TALK_AND_ANY_MOVE),
        max_steps=2500,
        fix=talk.SettlersOfCatan,
    ),
    "Snake": Profile(_KEYS, most=15),
    "Surround": Profile(_KEYS, most=15, final_board=_trails),
    "Taboo": Profile(
        "[<guess>]",
        4,
        4,
        16,
        _when(lambda env: env.state.role_mapping[env.state.current_player_id] == "Clue Giver"),
        fix=talk.Taboo,
        side=_teams,
    ),
    "ThreePlayerGOPS": Profile(_CARD, 3),
    "ThreePlayerIPD": Profile("[<0..2> <cooperate|defect>]", 3, turn=_when(_conversing), several=True),
    "ThreePlayerTicTacToe": Profile("[<0..24>]", 3),
}
