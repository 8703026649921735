import asyncio
import copy
import random
import re
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mindgames import IllegalMove, InputError, Policy, Reply, make, make_policy, play
from mindgames.core.loop import Referee
from mindgames.games.hanabi.cards import COLORS, LETTERS, NAMES
from mindgames.games.hanabi.options import VARIANTS

SIZES = ("players", "colors", "ranks", "hand_size", "max_info_tokens", "max_life_tokens")
TABLES = [{"variant": variant} for variant in VARIANTS] + [{"players": 3}, {"players": 5}]
MINI_DECK = "R1 R2 Y2 Y1 R1 R1 Y1 Y1"


def mini(*moves, **options):
    game = make("hanabi", variant="mini", deck=MINI_DECK, **options)
    return game, [game.step(move) for move in moves]


def stall(game, rng):
    return rng.choice([move for move in game.legal_moves() if not move.startswith("play")])


def wander(game, rng):
    """Mostly safe moves, so that games last."""
    return rng.choice(game.legal_moves()) if rng.random() < 0.1 else stall(game, rng)


def midgame(seed, moves, **options):
    game, rng = make("hanabi", seed=seed, **options), random.Random(seed)
    for _ in range(moves):
        ahead = copy.deepcopy(game) if game.state()["lives"] == 1 or game.state()["deck_size"] < 2 else None
        game.step(wander(game, rng))
        if game.done:
            return ahead or make("hanabi", seed=seed, **options)
    return game


def run(game, choose):
    referee, rng = Referee(game), random.Random(game.seed)
    while not referee.done:
        referee.judge([], Reply(choose(game, rng)))
    return referee.episode([])


def expert(game, rng):
    return game.bots["expert"](game.view(), rng)


@pytest.mark.slow
def test_reference_games_replay_exactly(reference):
    for row in reference("hanabi_games.jsonl.gz"):
        sizes = {name: row[name] for name in SIZES}
        named = {"variant": row["variant"], "players": row["players"]}
        game = make("hanabi", deck=row["deck"], **(sizes if row["variant"] == "custom" else named))
        assert game.state().items() >= row["initial"].items()
        for move in row["moves"]:
            assert (game.seat, sorted(game.legal_moves())) == (move["seat"], move["legal"])
            game.step(move["move"])
            assert game.state().items() >= move["after"].items()
        assert game.done and not game.truncated
        assert game.state()["discards"] == row["discards"]


def as_our_move(state, action):
    """OpenSpiel writes `(Play 0)`, `(Discard 0)`, `(Reveal player +1 color R)` and `(Reveal player +1 rank 2)`."""
    verb, *words = state.action_to_string(action).strip("()").split()
    if verb != "Reveal":
        return f"{verb.lower()} {words[0]}"
    _, offset, _, clue = words
    target = (state.current_player() + int(offset)) % state.num_players()
    return f"hint {target} {dict(zip(LETTERS, COLORS, strict=True)).get(clue, clue)}"


def as_our_state(state):
    text = str(state)
    fields = dict(re.findall(r"^([A-Za-z ]+): ?(.*)", text, re.MULTILINE))
    hands = [re.findall(r"(\w+) \|\| \w+\|(\w+)", hand) for hand in text.split("-----")]
    return {
        "fireworks": {pile[0]: int(pile[1]) for pile in fields["Fireworks"].split()},
        "info_tokens": int(fields["Info tokens"]),
        "lives": int(fields["Life tokens"]),
        "deck_size": int(fields["Deck size"]),
        "hands": [[card for card, _ in hand] for hand in hands],
        "knowledge": [[known for _, known in hand] for hand in hands],
        "discards": fields["Discards"].split(),
        "score": state.returns()[0],
        "done": state.is_terminal(),
    }


@pytest.mark.parametrize("table", [*TABLES, {"players": 4}], ids=str)
def test_games_go_as_in_openspiel_state_for_state(table):
    pyspiel, rules = pytest.importorskip("pyspiel"), make("hanabi", **table).options.rules
    sizes = {name.replace("info", "information"): getattr(rules, name) for name in SIZES}
    for seed, choose in enumerate([expert, wander, LAZY["random"]] * 2):
        rng = random.Random(seed)
        deck = [NAMES[card] for card in rng.sample(rules.cards, len(rules.cards))]
        game, state = make("hanabi", deck=deck, **table), pyspiel.load_game("hanabi", sizes).new_initial_state()
        while True:
            while state.is_chance_node():
                state.apply_action(state.string_to_action(f"(Deal {deck.pop(0)})"))
            assert game.state().items() >= as_our_state(state).items()
            if game.done:
                break
            actions = {as_our_move(state, action): action for action in state.legal_actions()}
            assert (game.seat, sorted(game.legal_moves())) == (state.current_player(), sorted(actions))
            game.step(move := choose(game, rng))
            state.apply_action(actions[move])


def test_a_hint_marks_every_match_and_rules_out_the_rest():
    game, _ = mini("hint 1 red")
    assert game.state()["knowledge"][1] == ["Y12", "R12", "R12"]
    assert game.state()["info_tokens"] == 2


def test_a_perfect_game():
    game, rewards = mini("play 0", "hint 0 2", "play 0", "play 0", "play 0")
    assert rewards == [1, 0, 1, 1, 1]
    assert (game.done, game.success, game.score, game.state()["info_tokens"]) == (True, True, 4, 3)
    assert game.legal_moves() == []
    with pytest.raises(IllegalMove, match="over"):
        game.step("play 0")


def test_every_seat_moves_once_after_the_last_draw():
    game, _ = mini("play 0", "play 0", "hint 1 1")
    assert not game.done
    assert "last turn" in game.prompt()[1]["content"]
    game.step("discard 0")
    assert game.done and len(game.state()["hands"][1]) == 2


def test_the_last_life_zeroes_the_score_but_not_the_kept_score():
    game, rewards = mini("play 0", "play 1", max_life_tokens=1)
    assert (game.done, game.score, game.state()["kept_score"], game.state()["deck_size"]) == (True, 0, 1, 1)
    assert rewards == [1, -1.5]


def test_metrics():
    game, _ = mini("hint 1 1", "hint 0 2", "hint 1 1", "discard 0", "play 2")
    assert game.metrics() == {"kept_score": 0, "misplays": 1, "wasted_hints": 1, "lost_last_copies": 1}


@pytest.mark.parametrize(
    "move", ["discard 0", "play 3", "play -1", "hint 0 red", "hint 2 red", "hint 1 2", "hint 1 blue", "", "pass", None]
)
def test_an_illegal_move_changes_nothing(move):
    game, _ = mini()
    before = game.state(), game.prompt()
    with pytest.raises(IllegalMove):
        game.step(move)
    assert (game.state(), game.prompt()) == before


def test_no_hint_without_a_token():
    game, _ = mini("hint 1 red", max_info_tokens=1)
    with pytest.raises(IllegalMove, match="no hint token"):
        game.step("hint 0 red")


def test_nonsense_forfeits_a_life_and_a_card_every_second_reply():
    episode = run(make("hanabi"), lambda game, rng: "hello")
    assert [turn.seat for turn in episode.turns] == [0, 0, 1, 1, 0, 0]
    assert (episode.invalid, episode.state["lives"], len(episode.state["discards"])) == (6, 0, 3)
    assert episode.reward == pytest.approx(-3.6)


def test_max_steps_counts_invalid_replies():
    episode = run(make("hanabi", max_steps=5, retries=10), lambda game, rng: "hello")
    assert (len(episode.turns), episode.ending, episode.state["done"]) == (5, "step_limit", True)
    assert episode.reward == pytest.approx(-3.5)


def test_a_game_that_ends_on_its_last_allowed_step_is_not_truncated():
    game, _ = mini("play 0", "hint 0 2", "play 0", "play 0", "play 0", max_steps=5)
    assert game.done and not game.truncated


@pytest.mark.parametrize(("loss_penalty", "measure"), [(0, "kept_score"), (1, "score")])
def test_the_reward_can_be_either_published_score(loss_penalty, measure):
    for seed in range(20):
        game = make("hanabi", seed=seed, variant="mini", misplay_penalty=0, loss_penalty=loss_penalty)
        episode = run(game, LAZY["random"])
        assert episode.reward == episode.state[measure]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"players": 6}, "players"),
        ({"colors": 0}, "colors"),
        ({"variant": "tiny"}, "mini"),
        ({"colours": 3}, "did you mean 'colors'"),
        ({"variant": "mini", "players": 3}, "take 9 cards, but the deck has 8"),
        ({"variant": "mini", "deck": "R1 R2"}, "1 of 'R1', not 3"),
        ({"variant": "mini", "deck": MINI_DECK + " B7"}, "1 of 'B7', not 0"),
    ],
)
def test_bad_options_name_the_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        make("hanabi", **options)


def test_options_as_people_type_them():
    typed = make("hanabi", variant="Mini", deck=MINI_DECK.lower().replace(" ", ", "))
    assert typed.state() == mini()[0].state()


def test_a_sample_turn():
    game, _ = mini("play 0", "hint 0 2", "hint 1 red")
    assert game.prompt()[1]["content"].splitlines() == [
        "You are player 1.",
        "Piles: red 1, yellow 0",
        "Hint tokens: 1/3. Lives: 3. Deck: 1.",
        "Discards: none",
        "Player 0's hand:",
        "0: R2 [RY 2]",
        "1: Y2 [RY 2]",
        "2: Y1 [RY 1]",
        "Your hand:",
        "0: [Y 12]",
        "1: [R 12]",
        "2: [R 12]",
        "Recent moves, with slots as they were then:",
        "Player 0 played R1 from slot 0",
        "Player 1 hinted rank 2 to player 0: slots 0,1",
        "Player 0 hinted red to player 1: slots 1,2",
        "Legal moves: play 0, play 1, play 2, discard 0, discard 1, discard 2,"
        " hint 0 red, hint 0 yellow, hint 0 1, hint 0 2",
    ]


@pytest.mark.parametrize(("deduction", "line"), [("none", "0: [Y ?]"), ("counting", "0: [Y 1] playable 100%")])
def test_deduction_levels(deduction, line):
    game, _ = mini("play 0", "hint 0 2", "hint 1 red", deduction=deduction)
    assert f"Your hand:\n{line}" in game.prompt()[1]["content"]


def refusal(game, move):
    try:
        copy.deepcopy(game).step(move)
    except IllegalMove as error:
        return str(error)
    return None


@given(
    st.integers(0, 999),
    st.integers(0, 40),
    st.sampled_from(TABLES),
    st.sampled_from(["none", "hints", "counting"]),
    st.sampled_from(["full", "terse"]),
)
def test_hidden_cards_change_nothing_that_a_seat_is_told(seed, moves, table, deduction, style):
    game = midgame(seed, moves, deduction=deduction, style=style, **table)
    tries = [f"hint {game.seat} {clue}" for clue in ("red", "1", "2")] + ["play 0", "play 9", "discard 0"]

    def told():
        return game.prompt(), game.legal_moves(), expert(game, None), [refusal(game, move) for move in tries]

    before = told()
    game.redeal(random.Random(seed))
    assert told() == before


def test_redeal_moves_the_hidden_cards_and_keeps_the_hints_true():
    game, hands = midgame(3, 15), set()
    for seed in range(20):
        game.redeal(random.Random(seed))
        state = game.state()
        hand = state["hands"][game.seat]
        hands.add(tuple(hand))
        assert all(set(card) <= set(known) for card, known in zip(hand, state["knowledge"][game.seat], strict=True))
    assert len(hands) > 15


class Yielding(Policy):
    name = "bot:expert"

    async def reply(self, request):
        await asyncio.sleep(0)
        return await make_policy(self.name).reply(request)


def test_interleaved_games_equal_serial_ones():
    async def together():
        return await asyncio.gather(*(play(make("hanabi", seed=seed), Yielding()) for seed in (0, 1, 1)))

    serial = [asyncio.run(play(make("hanabi", seed=seed), Yielding())) for seed in (0, 1, 1)]
    assert asyncio.run(together()) == serial
    assert serial[0].turns != serial[1].turns


@pytest.mark.parametrize("style", ["full", "terse"])
@pytest.mark.parametrize("players", [2, 3, 5])
def test_every_legal_move_is_read_as_it_is_spelt(style, players):
    for moves in range(1, 6):
        game = midgame(moves, moves, style=style, players=players)
        assert [game.parse(game.spell(move)) for move in game.legal_moves()] == game.legal_moves()


LAZY = {
    "nonsense": lambda game, rng: "hello",
    "stalling": stall,
    "blind": lambda game, rng: "play 0",
    "blind, newest": lambda game, rng: f"play {len(game.state()['hands'][game.seat]) - 1}",
    "random": lambda game, rng: rng.choice(game.legal_moves()),
    "blind, then stalling": lambda game, rng: "play 0" if game.state()["lives"] > 1 else stall(game, rng),
    "one point, then stalling": lambda game, rng: stall(game, rng) if game.kept_score else "play 0",
}


@pytest.mark.slow
@pytest.mark.parametrize("table", TABLES, ids=str)
def test_no_lazy_policy_profits(table):
    def reward(choose):
        return fmean(run(make("hanabi", seed=seed, **table), choose).reward for seed in range(40))

    lazy, best = {name: reward(choose) for name, choose in LAZY.items()}, reward(expert)
    assert max(lazy.values()) < best - 1, lazy
    assert lazy["stalling"] < 0
    # With two ranks, three cards in four fit an empty pile, and blind play really scores.
    assert lazy["blind"] < 0 or table.get("variant") in ("mini", "simple")
    assert min(lazy, key=lazy.get) == "nonsense"


def test_weak_play_on_one_deal_is_seldom_tied():
    def rewards(seed):
        rng = random.Random(seed)
        return {run(make("hanabi", seed=seed), lambda game, _: rng.choice(game.legal_moves())).reward for _ in range(8)}

    assert sum(len(rewards(seed)) > 1 for seed in range(10)) >= 9


@pytest.mark.slow
def test_the_prompt_stays_under_900_tokens():
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    except (HfHubHTTPError, LocalEntryNotFoundError):
        pytest.skip("the tokenizer cannot be downloaded")
    longest = 0
    for deduction in ("none", "hints", "counting"):
        for seed in range(5):
            referee, rng = Referee(make("hanabi", seed=seed, deduction=deduction)), random.Random(seed)
            while not referee.done:
                referee.judge([], Reply("hint 9" if referee.game.state()["info_tokens"] else "play 9"))
                longest = max(longest, sum(len(tokenizer.encode(each["content"])) for each in referee.prompt()))
                referee.judge([], Reply(stall(referee.game, rng)))
    assert 500 < longest < 880  # the rest is left for chat markup
