import asyncio
from collections import Counter

import pytest

from mindgames import InputError
from mindgames.core import Deal, Roster
from mindgames.core.errors import validate
from mindgames.rl.held_out import held_out
from mindgames.rl.learner import Learner
from mindgames.rl.pool import Pool
from mindgames.rl.settings import LearnerSettings, TableSettings
from tests.core.test_seats import KUHN
from tests.rl.test_learner import GivesUp

HANABI = Deal("hanabi", None, {"variant": "mini", "max_steps": 4})


def learner_of(*deals, groups=4, seed=0, **table):
    return Learner(deals, LearnerSettings(groups_per_step=groups, group_size=2, seed=seed, **table))


def play(matches):
    """A snapshot is played by the same policy as the learner, tokens and all."""

    class Everyone(Roster):
        def policy(self, spec, sampling=None):
            return super().policy(spec) if spec.startswith("bot:") else GivesUp()

    return [asyncio.run(Everyone().play(deal, GivesUp(), repeat)) for deal, repeat in matches]


def step(learner, number):
    dealt = learner.deal(number)
    return learner.conclude(number + 1, learner.credit(dealt, play(dealt.matches)), {}, play)


def drawn(learner, steps=250):
    counts = Counter(member for number in range(steps) for member in learner.deal(number).members)
    return {member: count / counts.total() for member, count in counts.items()}


def test_members_are_drawn_by_weight_and_the_snapshots_share_theirs():
    learner = learner_of(Deal(KUHN), pool={"members": {"model": 1, "past": 2, "bot:random": 5, "bot:expert": 0}})
    learner.add_snapshot(0, "hf:/zero")
    learner.add_snapshot(10, "hf:/ten")
    expected = {"model": 1 / 8, "past:0": 1 / 8, "past:10": 1 / 8, "bot:random": 5 / 8}
    assert drawn(learner) == pytest.approx(expected, abs=0.04)


def test_a_draw_follows_from_the_seed_and_not_from_the_order_of_the_recipe():
    def members(seed, *names):
        return [learner_of(Deal(KUHN), seed=seed, pool={"members": names}).deal(n).members for n in range(5)]

    assert members(0, "model", "bot:random") == members(0, "bot:random", "model") != members(1, "model", "bot:random")


def test_hardest_favours_whoever_the_model_does_worst_with_and_forgets_nobody():
    learner = learner_of(Deal(KUHN), groups=8, pool={"members": ["bot:always_bet", "model"], "draw": "hardest"})
    figures = step(learner, 0)
    assert (figures["score_with/bot:always_bet"], figures["score_with/model"]) == (-1, 0)
    assert drawn(learner) == pytest.approx({"bot:always_bet": 5 / 6, "model": 1 / 6}, abs=0.03)


def test_a_group_has_one_table_and_every_row_comes_to_every_seat():
    three = Deal("hanabi", None, {"players": 3})
    learner = learner_of(HANABI, three, Deal("tetris"), groups=6, pool={"members": ["bot:expert"]})
    tables = Counter()
    for number in range(3):
        matches = learner.deal(number).matches
        assert [match.deal for match in matches[::2]] == [match.deal for match in matches[1::2]]
        tables.update((len(deal.seats), *(deal.model_seats or ())) for deal, repeat in matches if not repeat)
    assert tables == {(0,): 6, (2, 0): 3, (2, 1): 3, (3, 0): 2, (3, 1): 2, (3, 2): 2}


@pytest.mark.parametrize(
    ("other", "rotate", "seats"),
    [("bot:expert", None, {0}), ("bot:expert", True, {0, 1}), ("hf:x", None, {0, 1}), ("hf:x", False, {0})],
)
def test_seats_beside_bots_alone_stay_put_unless_asked(other, rotate, seats):
    matches = learner_of(Deal(KUHN, seats=("model", other)), rotate_seats=rotate).deal(0).matches
    assert {deal.seats.index("model") for deal, _ in matches} == seats


def test_only_the_learners_seats_make_samples():
    learner = learner_of(HANABI, groups=8, pool={"members": ["model", "past"]})
    learner.add_snapshot(0, "hf:/zero")
    dealt = learner.deal(0)
    assert set(dealt.members) == {"model", "past:0"}
    batch = learner.credit(dealt, episodes := play(dealt.matches))
    seated = zip(dealt.matches, episodes, strict=True)
    own = sum(deal.seats[turn.seat] == "model" for (deal, _), episode in seated for turn in episode.turns)
    assert len(batch.samples) == own < sum(len(episode.turns) for episode in episodes)
    assert batch.figures["score_with/past"] == batch.figures["score_with/past:0"]


def test_snapshots_are_due_from_the_start_and_bounded():
    learner, taken = learner_of(HANABI, pool={"snapshot_every": 3, "snapshots": 2}), []
    for number in range(8):
        if learner.snapshot_due(number):
            learner.add_snapshot(number, f"hf:/{number}")
            taken.append(number)
        step(learner, number)
    assert taken == [0, 3, 6] and learner.pool.snapshots == {3: "hf:/3", 6: "hf:/6"}
    assert "past:0" not in learner.pool.scores["hanabi"]
    assert not learner_of(HANABI).snapshot_due(0)
    assert not learner_of(HANABI, pool={"members": ["bot:expert"]}).snapshot_due(0)


def test_a_mix_keeps_each_games_score_with_a_member_apart():
    learner = learner_of(HANABI, Deal(KUHN), groups=1, pool={"members": ["bot:random"]})
    names = {name for number in (0, 1) for name in step(learner, number) if name.startswith("score_with")}
    assert names == {"score_with/bot:random/hanabi", f"score_with/bot:random/{KUHN}"}


def test_held_out_games_meet_only_those_who_stay_the_same():
    def tables(deal, members, seats=()):
        table = TableSettings(pool={"members": members})
        deals = held_out([Deal(deal.game, None, deal.options, ("model", "pool"))], 8, table, seats)
        return Counter(" ".join(deal.seats) for deal in deals)

    both_ways = ["model bot:expert", "bot:expert model"]
    assert tables(HANABI, ["model", "past"]) == {"model model": 8}
    assert tables(Deal(KUHN), ["model", "past"]) == dict.fromkeys(both_ways, 4)
    assert tables(HANABI, ["past", "bot:expert", "hf:x"]) == dict.fromkeys([*both_ways, "model hf:x", "hf:x model"], 2)
    assert tables(HANABI, ["hf:x"], seats=["model", "bot:expert"]) == dict.fromkeys(both_ways, 4)


@pytest.mark.parametrize(
    "members",
    [
        *(["model", "BOT:Expert"], ["model", {"bot:expert": 1}]),
        *("model, bot:expert", "[model, bot:expert]", "{model: 1, bot:expert: 1}"),
    ],
)
def test_members_are_read_as_people_write_them(members):
    assert Pool(members=members).weights == {"bot:expert": 1, "model": 1}


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        (["model", "past"], "under `members`"),
        ({"members": ["pst"]}, "did you mean 'past'"),
        ({"members": ["human"]}, "unknown member 'human'"),
        ({"members": ["hf:"]}, "unknown member 'hf:'"),
        ({"members": ["past", "PAST"]}, "listed twice"),
        ({"members": [], "draw": "hardest"}, "a weight above 0"),
        ({"members": {"past": -1}}, "greater than or equal to 0"),
        ({"members": 3}, "a list of members"),
        ({"snapshots": 65}, "less than or equal to 64"),
        ({"snapshot_evry": 5}, "did you mean 'snapshot_every'"),
    ],
)
def test_a_wrong_pool_is_refused(pool, message):
    with pytest.raises(InputError, match=message):
        validate(TableSettings, {"pool": pool}, "recipe")


def test_a_pool_needs_a_seat_and_bots_that_the_game_has():
    with pytest.raises(InputError, match="the pool has no seat"):
        learner_of(Deal("tetris"), Deal(KUHN, seats=("model", "bot:expert")), pool={"members": ["past"]})
    with pytest.raises(InputError, match="did you mean 'bot:expert'"):
        learner_of(HANABI, pool={"members": ["bot:exprt"]})
