"""The `history` option, and when a prompt holds all that the expert decides from."""

import random
import re
from collections import Counter, defaultdict
from itertools import product

import pytest

from mindgames import InputError, make
from mindgames.core.identity import recorded_options, setup_of
from mindgames.games.hanabi.bots import expert, forgetful
from mindgames.games.hanabi.cards import MATCHING, NAMES, holds
from tests.games.test_hanabi_expert import dealt

TOP = "B3 B4 W3 W4 G3  R1 Y4 R2 G2 Y3"
MOVES = ("hint 1 red", "play 2", "discard 0", "hint 0 4", "play 0", "hint 0 green")
HINT = re.compile(r"Player (\d) hinted (?:rank )?(\w+) to player (\d): slots? ([\d,]+)")
CARD = re.compile(r"Player (\d) (played|misplayed|discarded) (\w\d) from slot (\d)")


def shown(game):
    return game.prompt()[1]["content"]


def positions(seeds, slips, **options):
    """Each turn of the expert's games, in which a share of the moves is random."""
    for seed in seeds:
        game, rng = make("hanabi", seed=seed, **options), random.Random(seed)
        while not game.done:
            yield game
            game.step(rng.choice(game.legal_moves()) if rng.random() < slips else expert(game.view(), None))


def rebuilt(text, **options):
    """A game that is played up to a prompt, from its text alone. Cards go by their places in the deck."""
    rules = make("hanabi", **options).options.rules
    places = iter(range(len(rules.cards)))
    hands = [[next(places) for _ in range(rules.hand_size)] for _ in range(rules.players)]
    possible, moves = [set(rules.cards) for _ in rules.cards], []
    for line in text.splitlines():
        if match := HINT.fullmatch(line):
            _, clue, target, slots = match.groups()
            for slot, place in enumerate(hands[int(target)]):
                possible[place] = {c for c in possible[place] if holds(MATCHING[clue], c) == (str(slot) in slots)}
            moves.append(f"hint {target} {clue}")
        elif match := CARD.fullmatch(line):
            seat, verb, name, slot = match.groups()
            possible[hands[int(seat)].pop(int(slot))] = {NAMES.index(name)}
            hands[int(seat)] += [place] if (place := next(places, None)) else []
            moves.append(f"{'discard' if verb == 'discarded' else 'play'} {slot}")
    for seat, lines in re.findall(r"Player (\d)'s hand:\n((?:\d: .*\n)+)", text):
        for place, name in zip(hands[int(seat)], re.findall(r": (\w\d)", lines), strict=True):
            possible[place] = {NAMES.index(name)}
    own = hands[len(moves) % rules.players]
    deck = {place: min(cards) for place, cards in enumerate(possible) if len(cards) == 1 and place not in own}
    unseen = Counter(rules.cards) - Counter(deck.values())
    guess = next(hand for hand in product(*(possible[p] & set(unseen) for p in own)) if Counter(hand) <= unseen)
    deck |= zip(own, guess, strict=True)
    rest = (unseen - Counter(guess)).elements()
    names = [NAMES[deck[place] if place in deck else next(rest)] for place in range(len(rules.cards))]
    return dealt(" ".join(names), *moves, **options)


@pytest.mark.parametrize(("history", "listed"), [(None, 4), (0, 0), (1, 1), ("5", 5), (50, 6), (" All", 6)])
def test_the_prompt_lists_the_last_moves(history, listed):
    whole = shown(dealt(TOP, *MOVES, history="all")).splitlines()
    table, heading, moves, legal = whole[:-8], whole[-8], whole[-7:-1], whole[-1]
    assert moves[0] == "Player 0 hinted red to player 1: slots 0,2"
    expected = [*table, *([heading, *moves[-listed:]] if listed else []), legal]
    assert shown(dealt(TOP, *MOVES, history=history)).splitlines() == expected


@pytest.mark.parametrize(
    ("history", "ending", "new_cards"),
    [
        (None, "told=green", 1),
        (0, "", 0),
        (2, "me>misplay=B4 @0 +1>me=green @2", 1),
        ("all", "me>+1=red @02 +1>misplay=R2 @2 me>discard=B3 @0 +1>me=4 @02 me>misplay=B4 @0 +1>me=green @2", 1),
    ],
)
def test_a_terse_prompt_ends_with_the_last_moves(history, ending, new_cards):
    text = shown(dealt(TOP, *MOVES, style="terse", history=history))
    assert re.sub(r".* me4:\S* ?", "", text) == ending
    assert text.count("=new") == new_cards


@pytest.mark.parametrize(
    ("history", "cause"), [("lots", "number of moves, or all"), (True, "or all"), (-1, "0"), (1.5, "integer")]
)
def test_a_bad_history_names_the_cause(history, cause):
    with pytest.raises(InputError, match=f"history.*{cause}"):
        make("hanabi", history=history)


def test_history_is_recorded_only_if_set_and_never_changes_the_deal():
    unset, whole = (make("hanabi", history=history).options for history in (None, "all"))
    assert "history" not in recorded_options(unset)
    assert make("hanabi", **recorded_options(whole)).options == whole
    assert setup_of(type(whole), recorded_options(whole)) == {}


@pytest.mark.parametrize(("history", "alike"), [(None, True), ("all", False)])
def test_the_expert_remembers_hints_that_the_default_prompt_has_dropped(history, alike):
    later = ("hint 0 4", "hint 1 yellow") * 2
    a, b = (
        dealt(TOP, first, "hint 0 4", second, *later, history=history)
        for first, second in (("hint 1 red", "hint 1 2"), ("hint 1 2", "hint 1 red"))
    )
    assert expert(a.view(), None) != expert(b.view(), None)
    assert (a.prompt() == b.prompt()) == alike


@pytest.mark.parametrize("table", [{}, {"players": 4}, {"variant": "small"}], ids=str)
@pytest.mark.parametrize("deduction", ["none", "hints", "counting"])
def test_with_all_history_the_prompt_alone_gives_the_experts_move(table, deduction):
    for game in positions(range(2), 0.1, history="all", deduction=deduction, **table):
        assert expert(rebuilt(shown(game), **table).view(), None) == expert(game.view(), None)


def test_the_default_prompt_holds_all_that_the_forgetful_bot_decides_from():
    views = [game.view() for game in positions(range(4), 0.1)]
    assert all(forgetful(view.recalling(1), None) == forgetful(view, None) for view in views)
    assert any(forgetful(view, None) != expert(view, None) for view in views)


@pytest.mark.parametrize(("history", "fair"), [(None, True), (0, False)])
def test_with_short_hands_the_default_prompt_is_enough(history, fair):
    answers = defaultdict(set)
    for game in positions(range(500), 0.5, variant="small", history=history):
        answers[shown(game)].add(expert(game.view(), None))
    assert all(len(moves) == 1 for moves in answers.values()) == fair
