"""`mindgames eval` with seats that rotate, and with models that the rows seat."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames.cli import eval as eval_command
from mindgames.core import InputError, read_episodes
from mindgames.evaluation.run import Unfinished
from mindgames.evaluation.summary import read_summary, summarize
from mindgames.reports.analysis import Analysis
from tests.cli.commands import alone
from tests.evaluation.endpoint import BODY, Endpoint, completion
from tests.evaluation.tournaments import CONTEST, RACE

OUT = Path("out")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "key")


def evaluate(line, game=CONTEST):
    return CliRunner().invoke(alone(eval_command), [game, "--out", "out", *line.split()], catch_exceptions=False).stdout


def rows(*seats, game=CONTEST, **options):
    Path("rows.jsonl").write_text(json.dumps({"env_config": {"name": game, "seats": seats, **options}}))
    return "--dataset rows.jsonl"


def own_name(request):
    return completion(request[BODY]["model"], usage={"prompt_tokens": 1000, "completion_tokens": 0})


def test_rotation_plays_each_deal_from_each_seat_and_follows_the_first_policy():
    line = "--policy bot:two --policy bot:one --policy bot:one --set players=3 --episodes 2 --rotate-seats"
    assert "Would play 6 episodes" in evaluate(f"{line} --dry-run")
    evaluate(line)
    evaluate(f"{line} --repeats 2")
    played = Counter((episode.seed, episode.policies.index("bot:two")) for episode in read_episodes(OUT))
    assert played == {(seed, seat): 2 for seed in range(2) for seat in range(3)}
    assert (read_summary(OUT).score.mean, read_summary(OUT).deals) == (1, 2)
    assert Analysis(read_episodes(OUT)).groups()[0] == [2] * 6  # GRPO compares a seat only with the same seat
    with pytest.raises(InputError, match="rotate_seats was true"):
        evaluate(line.replace("--rotate-seats", "--repeats 6"))


def test_a_rotated_summary_names_the_first_policy_first_whichever_game_ended_first():
    evaluate("--policy bot:two --policy bot:one --episodes 1 --rotate-seats")
    episodes = list(read_episodes(OUT))
    assert summarize(episodes).policies == summarize(episodes[::-1]).policies == ["bot:two", "bot:one"]


def test_a_rows_seats_rotate_and_so_do_the_baselines():
    dataset = rows("model", "bot:zero", game=RACE, players=2, length=1)
    evaluate(f"{dataset} --policy bot:expert --episodes 8 --rotate-seats", game=RACE)
    summary = read_summary(OUT)
    assert Counter(tuple(episode.model_seats) for episode in read_episodes(OUT)) == {(0,): 8, (1,): 8}
    assert summary.baselines["expert"].score == summary.score
    assert 0.5 < summary.score.mean < 1


def test_rotation_needs_someone_to_move():
    with pytest.raises(InputError, match="--rotate-seats has nobody to move"):
        evaluate("--policy bot:one --rotate-seats")


def test_a_model_that_a_row_seats_gets_the_sampling_endpoint_price_and_cap():
    with Endpoint(own_name) as endpoint:
        more = f"--policy bot:two --episodes 5 --base-url {endpoint.url} --temperature 0.3 --price 1000 0 --workers 1"
        line = f"{rows('openai:1', 'model')} {more}"
        assert f"also seat openai:1\nWould send requests to {endpoint.url}" in evaluate(f"{line} --dry-run")
        with pytest.raises(Unfinished, match="3 of 5 episodes are finished; the spend has reached the cap"):
            evaluate(f"{line} --max-cost 3")
        evaluate(line)
        assert [(body["model"], body["temperature"]) for body in endpoint.bodies] == [("1", 0.3)] * 5
        assert (read_summary(OUT).score.mean, read_summary(OUT).spent) == (1, 5)
        with pytest.raises(InputError, match="guests was"):
            evaluate(f"{rows('openai:3', 'model')} {more}")


def test_no_guest_is_paid_to_play_the_baselines():
    with Endpoint() as endpoint:
        dataset = rows("model", "openai:m", game=RACE, players=2, length=2)
        evaluate(f"{dataset} --policy bot:expert --episodes 3 --base-url {endpoint.url}", game=RACE)
    assert (len(endpoint.bodies), read_summary(OUT).baselines) == (3, {})


@pytest.mark.parametrize(("seat", "cause"), [("pool", "only training draws from"), ("mint:x", "kind of policy 'mint'")])
def test_a_seat_that_only_training_can_fill_is_refused(seat, cause):
    for more in ("", "--dry-run"):
        with pytest.raises(InputError, match=cause):
            evaluate(f"{rows('model', seat)} --policy bot:one {more}")
    assert not OUT.exists()
    evaluate("--dataset rows.jsonl --policy bot:two --policy bot:one")
    assert read_summary(OUT).score.mean == 1


def test_rows_may_come_through_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, json.dumps({"env_config": {"name": CONTEST, "seats": ["model", "bot:one"]}}).encode())
    os.close(writing)
    evaluate(f"--dataset /dev/fd/{reading} --policy bot:two")
    os.close(reading)
    assert read_summary(OUT).score.mean == 1


@pytest.mark.slow
def test_a_local_model_that_a_row_seats_gets_the_sampling():
    model = Path(__file__).parents[1] / "formats/trained.v1/run/warm_start"
    evaluate(f"{rows(f'hf:{model}', 'model')} --policy bot:two --episodes 4 --max-tokens 1")
    assert {turn.reply.usage.completion_tokens for each in read_episodes(OUT) for turn in each.turns[:-1]} == {1}
