import asyncio
import gc
import json
import math
import shutil
from collections import Counter
from pathlib import Path

import pytest

from mindgames.core import Deal, InputError, read_episodes
from mindgames.core.registry import make_policy
from mindgames.evaluation.folder import held
from mindgames.evaluation.run import Unfinished, evaluate
from mindgames.evaluation.tournament.players import players_of, short_labels
from mindgames.evaluation.tournament.standings import read_standings
from mindgames.policies.folders import CHECKPOINT_MARKER
from tests.evaluation.endpoint import BODY, COST, Endpoint, completion, error
from tests.evaluation.tournaments import CONTEST, RACE, tournament

OUT = Path("out")
TRAINED = Path(__file__).parents[1] / "formats" / "trained.v1"
POKER = f"{Path(__file__).parents[2] / 'examples' / 'kuhn_poker.py'}:KuhnPoker"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "key")


def episodes():
    return [episode for folder in OUT.glob("games/*") for episode in read_episodes(folder)]


def pair(player, other):
    return next(each for each in read_standings(OUT).pairs if (each.player, each.other) == (player, other))


def own_name(request):
    """The model `2` names the number 2."""
    return completion(request[BODY]["model"])


def test_bots_of_known_strength_get_their_ratings():
    printed = tournament("r150 r0 r400", "--episodes 400").stdout
    assert [line.split()[0] for line in printed.splitlines()[2:5]] == ["bot:r400", "bot:r150", "bot:r0"]
    assert pair(0, 1).lead.low < 150 < pair(0, 1).lead.high < pair(2, 1).lead.low < 400 < pair(2, 1).lead.high
    middle, weak, strong = json.loads((OUT / "tournament.json").read_text())["players"]
    assert (middle["name"], "with_itself" in middle) == ("bot:r150", False)
    assert weak["rating"]["high"] < middle["rating"]["low"] < middle["rating"]["mean"] < strong["rating"]["low"]


def test_every_pair_plays_the_same_deals_from_both_seats_so_a_better_seat_is_no_strength():
    tournament("one two also_two", "--episodes 3 --seed 5 --repeats 2 --set head_start=10")
    names = ["bot:one", "bot:two", "bot:also_two"]
    assert Counter((*episode.policies, episode.seed) for episode in episodes()) == {
        (a, b, seed): 2 for a in names for b in names for seed in (5, 6, 7) if a != b
    }
    assert (pair(0, 1).wins, pair(0, 1).draws, pair(0, 1).losses) == (6, 0, 6)
    assert [player.rating.mean for player in read_standings(OUT).players] == pytest.approx([0, 0, 0])


def test_with_three_seats_each_of_a_pair_sits_alone_in_each():
    tournament("one two also_two", "--episodes 2 --set players=3")
    tables = {"".join(map(str, table.seats)) for table in read_standings(OUT).tables}
    assert {table for table in tables if "2" not in table} == {"011", "101", "110", "100", "010", "001"}
    assert (len(tables), len(episodes())) == (18, 36)
    assert (pair(1, 0).wins, pair(1, 0).share.mean, pair(1, 2).draws, pair(1, 2).share.mean) == (12, 1, 12, 0.5)


def test_forfeits_are_counted_apart_and_rated_both_ways():
    assert "Rating without forfeits" in tournament("shaky two", "--episodes 8").stdout
    shaky, steady = read_standings(OUT).players
    assert (shaky.forfeits, steady.forfeits, pair(0, 1).forfeits, pair(1, 0).forfeits) == (4, 0, 4, 0)
    assert (shaky.invalid_rate.mean, steady.invalid_rate.mean) == (8 / 20, 0)
    assert shaky.rating.mean == pytest.approx(200 * math.log10(12.5 / 4.5))
    assert shaky.rating_without_forfeits.mean == pytest.approx(200 * math.log10(12.5 / 0.5))


def test_a_retry_is_no_forfeit_and_a_full_context_is_shown_apart():
    full = error(400, "This model's maximum context length is 8 tokens")
    with Endpoint(own_name, [lambda request: completion("oops"), own_name, own_name, lambda request: full]) as endpoint:
        printed = tournament("openai:3 two", f"--episodes 2 --workers 1 --base-url {endpoint.url}").stdout
    assert (pair(0, 1).forfeits, pair(0, 1).out_of_context, pair(0, 1).losses) == (0, 1, 1)
    assert "ran out of context" in printed
    assert read_standings(OUT).players[0].rating_without_forfeits.mean == pytest.approx(200 * math.log10(3.5 / 0.5))


@pytest.mark.parametrize(("seats", "games"), [(2, 3), (3, 7)])
def test_each_cooperative_game_that_ran_out_of_context_is_counted_once(seats, games):
    with Endpoint(lambda request: error(400, "This model's maximum context length is 8 tokens")) as endpoint:
        line = f"--episodes 1 --set players={seats} --set length={seats} --base-url {endpoint.url}"
        printed = tournament("openai:a expert", line, game=RACE).stdout
    assert printed.partition("ran out of context")[2].split()[0] == str(games)


def test_many_small_wins_lose_to_a_few_large_ones_unless_wins_are_asked_for():
    line = "--episodes 8 --set by_margin=true"
    result, by_default = tournament("gambler one two", line), read_standings(OUT)
    assert (result.stderr, by_default.rate_by, "Share by score" in result.stdout) == ("", "score", True)
    assert pair(0, 2).lead.mean < 0 and pair(0, 2).wins > pair(0, 2).losses
    assert pair(0, 2).share.mean == pytest.approx((1 + (0.75 * 0.5 - 0.25 * 22) / 22) / 2)
    tournament("gambler one two", f"{line} --rate-by wins")
    assert pair(0, 2).lead.mean > 0 > pair(0, 2).score.mean
    tournament("gambler one two", f"{line} --rate-by score")
    assert read_standings(OUT) == by_default


@pytest.mark.parametrize(
    ("game", "players", "line"),
    [
        (POKER, "expert always_bet random", "--episodes 500"),
        (CONTEST, "two one gambler", "--episodes 8 --set by_margin=true --set players=3"),
    ],
    ids=["poker", "three seats"],
)
def test_a_player_leads_those_from_whom_it_wins_chips(game, players, line):
    tournament(players, line, game=game)
    assert pair(0, 1).score.low > 0 and pair(0, 1).lead.low > 0
    assert pair(0, 2).lead.mean > pair(1, 2).lead.mean > 0


@pytest.mark.parametrize("points", [7, 0, -1])
def test_wins_are_counted_where_the_score_adds_nothing_or_runs_against_them(points):
    tournament("two one", f"--episodes 2 --set points={points}")
    assert (read_standings(OUT).rate_by, pair(0, 1).share.mean, pair(0, 1).lead.mean > 0) == ("wins", 1, True)


def test_a_player_that_runs_out_of_context_is_rated_below_one_that_plays():
    with Endpoint(lambda request: error(400, "This model's maximum context length is 8 tokens")) as endpoint:
        tournament("openai:short random", f"--episodes 10 --base-url {endpoint.url}", game=POKER)
    assert (pair(0, 1).out_of_context, pair(0, 1).wins, pair(0, 1).lead.high < 0) == (20, 0, True)


@pytest.mark.parametrize("seats", [2, 3])
def test_a_cooperative_game_gets_the_cross_play_matrix(seats):
    printed = tournament("expert zero", f"--episodes 6 --set players={seats} --set length={seats}", game=RACE).stdout
    expert, zero = read_standings(OUT).players
    blind = zero.with_itself.mean / seats  # the share of digits that are 0
    assert (expert.with_itself.mean, 0 < blind < 1, "Cross-play" in printed) == (seats, True, True)
    assert expert.with_strangers == pair(0, 1).score
    assert expert.with_strangers.mean == pytest.approx(1 + (seats - 1) * blind)
    assert zero.with_strangers.mean == pytest.approx(seats - 1 + blind)
    assert "rating" not in json.loads((OUT / "tournament.json").read_text())["players"][0]


def test_one_cap_holds_over_all_seatings_and_no_turn_is_paid_for_twice():
    with Endpoint(own_name) as endpoint:
        players, line = "openai:1 openai:2 openai:3", f"--episodes 4 --base-url {endpoint.url}"
        for _ in range(2):
            with pytest.raises(Unfinished, match="7 of 24 episodes are finished; the spend has reached"):
                tournament(players, f"{line} --workers 1 --max-cost {15 * COST}")
            assert len(endpoint.bodies) == 15
        stopped = read_standings(OUT)
        assert [each.games for each in stopped.pairs] == [2] * 6  # the seventh lacks its other seating
        assert (stopped.episodes, stopped.planned, stopped.spent) == (7, 24, pytest.approx(15 * COST))
        tournament(players, line)
        assert len(endpoint.bodies) == 48
        tournament(players, line, out="at_once")
    assert read_standings(OUT) == read_standings(Path("at_once"))


def test_seatings_play_at_the_same_time_within_one_number_of_workers():
    waiting, most, crowd = set(), [], asyncio.Event()

    async def once_four_wait(request):
        waiting.add(id(request))
        most.append(len(waiting))
        if len(waiting) == 4:
            crowd.set()
        await asyncio.wait_for(crowd.wait(), 60)
        waiting.remove(id(request))
        return own_name(request)

    with Endpoint(once_four_wait) as endpoint:
        tournament("openai:1 openai:2 openai:3", f"--episodes 1 --workers 4 --attempts 1 --base-url {endpoint.url}")
    assert max(most) == 4


def test_players_come_and_go_and_what_was_paid_stays_counted():
    with Endpoint(own_name) as endpoint:
        line = f"--episodes 2 --base-url {endpoint.url}"
        tournament("openai:3 one", line)
        tournament("two one openai:3", line)
        assert len(endpoint.bodies) == 8
        with pytest.raises(Unfinished, match="cap"):
            tournament("two one openai:4", f"{line} --max-cost {8 * COST}")
        assert len(endpoint.bodies) == 8
        assert [player.games for player in read_standings(OUT).players] == [4, 4, 0]
        with pytest.raises(InputError, match="temperature was 1.0 and is now 0.5"):
            tournament("openai:4 openai:3 one", f"{line} --temperature 0.5")
        assert len(endpoint.bodies) == 8


def test_an_outage_is_no_loss():
    with Endpoint(own_name, [lambda request: error(400)]) as endpoint:
        line = f"--episodes 3 --base-url {endpoint.url}"
        with pytest.raises(Unfinished, match="5 of 6 episodes are finished; 1 failed"):
            tournament("openai:3 one", line)
        assert (read_standings(OUT).failed, pair(0, 1).wins, pair(0, 1).losses) == (1, 4, 0)
        tournament("openai:3 one", line)
    assert (read_standings(OUT).failed, pair(0, 1).wins) == (0, 6)


def checkpoint(path, *files):
    Path(path).mkdir(parents=True)
    for file in files:
        Path(path, file).write_text("{}")


def test_a_training_folder_stands_for_its_whole_checkpoints():
    for name in ("checkpoints/checkpoint-100", "checkpoints/checkpoint-20", "pool/checkpoint-5", "model"):
        checkpoint(f"run/{name}", "config.json", "trainer_state.json", CHECKPOINT_MARKER)
    checkpoint("run/checkpoints/checkpoint-120", "config.json", "trainer_state.json")
    checkpoint("raw/checkpoint-20", "adapter_config.json", "trainer_state.json")
    checkpoint("raw/checkpoint-30", "adapter_config.json")
    names = players_of(["./run/", "hf:raw", "run/model", "BOT:Expert", "hf:Qwen/Qwen3-8B"])
    kept = ["hf:run/checkpoints/checkpoint-20", "hf:run/checkpoints/checkpoint-100", "hf:raw/checkpoint-20"]
    assert names == [*kept, "hf:run/model", "bot:expert", "hf:Qwen/Qwen3-8B"]
    assert short_labels(names)[:3] == ["run/checkpoint-20", "run/checkpoint-100", "raw/checkpoint-20"]
    assert short_labels([*kept[:2], "bot:expert"]) == ["checkpoint-20", "checkpoint-100", "bot:expert"]
    with pytest.raises(InputError, match="checkpoint-20 is named twice"):
        players_of(["run", str(Path("run/checkpoints/checkpoint-20").resolve())])


def test_a_damaged_checkpoint_is_named_and_not_left_out():
    for step in range(3):
        shutil.copytree(TRAINED / "run/checkpoints/checkpoint-2", f"run/checkpoint-{step}")
    Path("run/checkpoint-1/model.safetensors").write_bytes(b"torn")
    with pytest.raises(InputError, match=r"run/checkpoint-1 is damaged: model\.safetensors is not whole"):
        players_of(["run"])


@pytest.mark.slow
@pytest.mark.matrix
def test_at_most_two_local_models_are_in_memory_and_a_changed_one_is_refused(monkeypatch):
    from mindgames.policies import hf

    for step in range(4):
        shutil.copytree(TRAINED / "run/checkpoints/checkpoint-2", f"run/checkpoints/checkpoint-{step}")
    load, in_memory = hf._load, []

    def counting(*which):
        in_memory.append(sum(type(each) is hf.HfPolicy for each in gc.get_objects()))
        return load(*which)

    gc.collect()
    before = sum(type(each) is hf.HfPolicy for each in gc.get_objects())
    monkeypatch.setattr(hf, "_load", counting)
    assert "Loading weights" not in tournament("run/ expert", "--episodes 2 --max-tokens 4", game=POKER).stderr
    assert (max(in_memory) - before, len(episodes())) == (2, 40)
    assert [pair(0, other).share.mean for other in (1, 2, 3)] == [0.5] * 3  # copies of one model, on the same chance
    in_memory.clear()
    tournament("run/ expert", "--episodes 2 --max-tokens 4", game=POKER)
    assert in_memory == []
    weights = Path("run/checkpoints/checkpoint-3/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"else")
    with pytest.raises(InputError, match="the model in run/checkpoints/checkpoint-3 has changed"):
        tournament("run/ expert", "--episodes 2 --max-tokens 4", game=POKER)


@pytest.mark.slow
def test_a_local_model_that_cannot_load_is_refused_before_anyone_is_paid():
    checkpoint("broken", "config.json")
    with Endpoint(own_name) as endpoint, pytest.raises(InputError, match="cannot load broken"):
        tournament("openai:3 one broken/", f"--episodes 1 --base-url {endpoint.url}")
    assert endpoint.bodies == []


@pytest.mark.parametrize(
    ("players", "line", "game", "cause"),
    [
        ("one", "", CONTEST, "2 to 64 players, not 1"),
        ("one ONE", "", CONTEST, "named twice"),
        ("one three", "", CONTEST, "unknown bot 'three'"),
        ("one human:", "", CONTEST, "a person cannot play"),
        ("one opnai:m", "", CONTEST, "did you mean 'openai'"),
        ("one runs/absent", "", CONTEST, "runs/absent: no such folder"),
        ("one ./", "", CONTEST, "holds no model and no whole checkpoint"),
        ("one two", "--episodes 1000 --repeats 501", CONTEST, "1,002,000 episodes, and the limit"),
        ("expert zero", "", RACE, "has one seat"),
        ("expert zero", "--set players=2 --rate-by score", RACE, "for competitive games"),
        ("expert random", "--dataset mixed.jsonl", None, "hanabi with 2, hanabi with 3"),
    ],
)
def test_bad_input_is_refused_before_any_folder_is_made(players, line, game, cause):
    rows = [{"env_config": {"name": "hanabi", "players": count}} for count in (2, 3)]
    Path("mixed.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for more in ("", "--dry-run"):
        with pytest.raises(InputError, match=cause):
            tournament(players, f"{line} {more}", game=game)
    assert not OUT.exists()


def test_a_dry_run_counts_and_a_folder_in_use_is_refused():
    assert "Would play 60 episodes" in tournament("one two openai:m", "--episodes 10 --dry-run").stdout
    assert not OUT.exists()
    with held(OUT), pytest.raises(InputError, match="another process"):
        tournament("one two")
    (OUT / "episodes.jsonl").touch()
    with pytest.raises(InputError, match="holds an evaluation"):
        tournament("one two")


def test_a_tournaments_folder_takes_no_other_game_table_or_evaluation():
    tournament("one two", "--episodes 1")
    before = read_standings(OUT)
    for players, line, game in [("one two", "--set players=3", CONTEST), ("expert random", "", POKER)]:
        with pytest.raises(InputError, match="holds a tournament of .*Contest with 2 seats"):
            tournament(players, line, game=game)
    with pytest.raises(InputError, match="holds a tournament"):
        asyncio.run(evaluate([Deal(CONTEST, 0)], [make_policy("bot:one")], OUT, workers=1))
    tournament("one two", "--episodes 1")
    assert read_standings(OUT) == before


def test_a_reader_of_one_run_is_pointed_to_a_seatings_folder():
    tournament("one two", "--episodes 1")
    with pytest.raises(InputError, match="name the folder of one, such as out/games/one_two_"):
        next(read_episodes(OUT))


def test_a_stopped_game_resumes_with_its_notes_and_system_prompt():
    def noting(request):
        return completion(f"<note>{request[BODY]['model']} was here</note>1")

    with Endpoint(noting) as endpoint:
        line = f"--episodes 1 --set players=2 --set notes=50 --system-prompt Hush --base-url {endpoint.url} --workers 1"
        with pytest.raises(Unfinished):
            tournament("openai:a openai:b", f"{line} --max-cost {8 * COST}", game=RACE)
        tournament("openai:a openai:b", line, game=RACE)
    assert len(endpoint.bodies) == 12
    assert all(body["messages"][0]["content"].startswith("Hush\n\nCopy") for body in endpoint.bodies)
    assert [f"{body['model']} was here" in str(body) for body in endpoint.bodies] == [False, False, True] * 4
