"""TextArena's three pokers, against reckonings that share no code with the adapter."""

import random
from collections import Counter
from fractions import Fraction
from itertools import combinations

import pytest

from mindgames.core import IllegalMove, make

RANKS = [*"23456789", "10", *"JQKA"]
SHAPES = [(1, 1, 1, 1, 1), (2, 1, 1, 1), (2, 2, 1), (3, 1, 1), "straight", "flush", (3, 2), (4, 1), "both"]


def deal(name, seed=0, *moves, **options):
    game = make(f"textarena:{name}", seed=seed, **options)
    for move in moves:
        game.step(move)
    return game


def table(game):
    return game._position.env.table


def seen(game):
    return game.prompt()[1]["content"]


def stay_in(game):
    try:
        game.step("[check]")
    except IllegalMove:
        game.step("[call]")


def rank_of_five(cards):
    counts = Counter(RANKS.index(card["rank"]) for card in cards)
    order = sorted(counts, key=lambda rank: (counts[rank], rank), reverse=True)
    if order == [12, 3, 2, 1, 0]:
        order = [3, 2, 1, 0, -1]
    straight, flush = len(order) == 5 and order[0] - order[4] == 4, len({card["suit"] for card in cards}) == 1
    shape = tuple(counts[rank] or 1 for rank in order)
    return SHAPES.index(
        "both" if straight and flush else "flush" if flush else "straight" if straight else shape
    ), order


def rank_of(cards):
    return max(map(rank_of_five, combinations(cards, 5)))


@pytest.mark.parametrize(
    ("moves", "pot", "scores"),
    [
        (["[bet]", "[call]"], 4, [-2, 2]),
        (["[check]", "[bet]", "[call]"], 4, [-2, 2]),
        (["[check]", "[check]"], 2, [-1, 1]),
        (["[check]", "[bet]", "[fold]"], None, [1, -1]),
        (["[bet]", "[fold]"], None, [-1, 1]),
    ],
)
@pytest.mark.parametrize("seed", [1, 2])  # seat 1 opens, with the king
def test_kuhn_moves_a_chip_for_a_bet_and_for_a_call(seed, moves, pot, scores):
    shown = seen(deal("KuhnPoker", seed, *moves))
    assert f"Player 0: '{scores[0]}'; Player 1: '{scores[1]}'" in shown
    assert pot is None or f"pot of {pot} chips" in shown


def test_one_called_bet_makes_up_for_two_antes_in_kuhn():
    game = deal("KuhnPoker", 1, "[bet]", "[call]", "[bet]", "[fold]", "[check]", "[bet]", "[fold]")
    assert (game.score, table(game)["player_chips"]) == ([0, 0], {0: 0, 1: 0})


def test_each_round_of_indian_poker_takes_two_checks():
    game = deal("IndianPoker", 0, "[check]", "[check]", "[check]")
    assert table(game)["current_round"] == 2


def test_the_poorer_seat_of_indian_poker_may_call_with_all_it_has():
    ends = set()
    for seed in range(12):
        game = deal("IndianPoker", seed, "[fold]", "[bet 100]", "[call]")  # 101 chips against 99
        chips = table(game)["player_chips"]
        ends.add((game.done, *(held + (not game.done) for held in chips.values())))  # less the next ante
    assert {(True, 200, 0), (False, 2, 198)} <= ends <= {(True, 200, 0), (False, 2, 198), (False, 101, 99)}


@pytest.mark.parametrize(
    ("seed", "moves"), [(3, ["[raise 1400]", "[call]"]), (4, ["[call]", "[raise 1400]", "[call]"])]
)
def test_a_short_stack_wins_no_more_than_it_put_in(seed, moves):
    game = deal("Poker", seed, "[raise 480]", "[call]", *["[check]"] * 6, *moves)
    assert (game.done, table(game)["round"], table(game)["player_chips"]) == (False, 3, {0: 990, 1: 980})


@pytest.mark.parametrize(("seed", "hand", "winner"), [(7, 10, 1), (4, 3, 0)])
def test_the_higher_straight_wins(seed, hand, winner):
    game = deal("Poker", seed)
    while table(game)["round"] < hand:
        stay_in(game)
    before = table(game)["player_chips"][winner] + table(game)["player_bets"][winner]
    while table(game)["round"] == hand and not game.done:
        stay_in(game)
    assert table(game)["player_chips"][winner] + table(game)["player_bets"][winner] == before + 20


def test_hands_rank_as_their_best_five_cards_do():
    env, rng = deal("Poker")._position.env, random.Random(0)
    for size in (7, 9, 13):  # a short pack is rich in straights, flushes and third pairs
        pack = [card for card in env._create_deck() if card["rank"] in ["A", *RANKS[: size - 1]]]
        hands = sorted((rank_of(hand), env._evaluate_hand(hand)) for hand in (rng.sample(pack, 7) for _ in range(700)))
        for (lower, ours), (higher, theirs) in zip(hands, hands[1:], strict=False):
            assert ours < theirs if lower < higher else ours == theirs


@pytest.mark.parametrize(("players", "order"), [(2, [0, 1, 1, 0, 1, 0, 1, 0, 1]), (3, [0, 1, 2, *[1, 2, 0] * 3, 1])])
def test_seats_act_in_the_order_of_holdem(players, order):
    game = deal("Poker", players=players)
    for seat in order:
        assert game.seat == seat
        stay_in(game)


def test_level_stacks_draw():
    assert deal("Poker", 0, *["[fold]"] * 10).score == [0, 0]


class Hand:
    """Follows the moves of a hand, and shares its pot out chip by chip."""

    def __init__(self, game):
        start = table(game)
        self.number, self.cards, self.board = start["round"], start["player_hands"], start["community_cards"]
        self.stakes = dict(start["player_bets"])
        self.stacks = {seat: chips + self.stakes[seat] for seat, chips in start["player_chips"].items()}
        self.live = {seat for seat, chips in self.stacks.items() if chips}

    def follow(self, seat, verb, amount):
        if verb == "fold":
            self.live.remove(seat)
        else:
            self.stakes[seat] = min(max(self.stakes.values()) + amount, self.stacks[seat])

    def settled(self):
        ranks = {seat: rank_of(self.cards[seat] + self.board) for seat in self.live}
        stacks = {seat: Fraction(chips - self.stakes[seat]) for seat, chips in self.stacks.items()}
        top = max(self.stakes[seat] for seat in self.live)
        assert all(self.stakes[seat] in (top, self.stacks[seat]) for seat in self.live)
        shares = Counter()
        for chip in range(1, max(self.stakes.values()) + 1):
            rivals = [seat for seat in self.live if self.stakes[seat] >= min(chip, top)]
            winners = [seat for seat in rivals if ranks[seat] == max(ranks[each] for each in rivals)]
            shares[tuple(winners)] += sum(stake >= chip for stake in self.stakes.values())
        for winners, chips in shares.items():
            stacks.update({seat: stacks[seat] + Fraction(chips, len(winners)) for seat in winners})
        return stacks, len(shares)


def random_hands(players, seed):
    """Gives the number of pots with different winners in each hand that it checked."""
    game, rng = deal("Poker", seed, players=players), random.Random(seed)
    while not game.done:
        hand = Hand(game)
        while not game.done and table(game)["round"] == hand.number:
            verb = rng.choice(["fold", "call", "call", "call", "call", "raise"])
            amount = rng.choice([1, 37, 150, 5000]) * (verb == "raise")
            assert game.seat in hand.live
            hand.follow(game.seat, verb, amount)
            game.step(f"[raise {amount}]" if amount else f"[{verb}]")
            assert sum(table(game)["player_chips"].values()) + table(game)["pot"] == 1000 * players
            assert min(table(game)["player_chips"].values()) >= 0
        after, (expected, pots) = table(game), hand.settled()
        if after["round"] == hand.number + (not game.done):  # or else the blinds alone have played a hand since
            for seat, chips in after["player_chips"].items():
                assert abs(chips + after["player_bets"][seat] * (not game.done) - expected[seat]) < players - 1
            yield pots
    chips = table(game)["player_chips"]
    for first, second in combinations(chips, 2):
        if chips[first] or chips[second]:
            lead = game.score[first] - game.score[second]
            assert (lead > 0, lead < 0) == (chips[first] > chips[second], chips[first] < chips[second])


@pytest.mark.parametrize("players", [2, 3, 6])
def test_random_hands_are_paid_chip_by_chip(players):
    pots = [each for seed in range(25) for each in random_hands(players, seed)]
    assert len(pots) > 50
    assert sum(each > 1 for each in pots) > 3
