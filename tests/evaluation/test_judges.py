"""A judge, or any game whose moves cost money, under the caps and records of evaluations and of training."""

import asyncio
import json
import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames import InputError, make_policy
from mindgames.cli import data
from mindgames.core import Deal, Sampling
from mindgames.evaluation.check.game import Checker
from mindgames.evaluation.run import Unfinished
from mindgames.evaluation.summary import read_summary
from mindgames.evaluation.tournament.standings import read_standings
from mindgames.rl.api_seat import Api
from mindgames.rl.budget import Budget, SeatLost
from mindgames.rl.guests import Guests, episodes_or_raise
from mindgames.training.guests import check_guests, try_paid_play
from tests.cli.commands import alone
from tests.evaluation.endpoint import Endpoint, completion, error
from tests.evaluation.test_command import OUT, empty_folder_and_environment, evaluate  # noqa: F401
from tests.evaluation.tournaments import tournament

TOLL, CARELESS = (f"{Path(__file__).with_name('toll.py')}:{name}" for name in ("Toll", "Careless"))
JUDGED = Deal("chat", 1, {"judge": "openai:j"})
TOKENS = {"prompt_tokens": 1_000_000, "completion_tokens": 0}
HERE = Path()


def verdict(text="<grade>5</grade>", **usage):
    return lambda request: completion(text, usage=TOKENS | usage)


@pytest.fixture
def judge(monkeypatch):
    monkeypatch.setattr("mindgames.policies.openai._MAX_BACKOFF", 0)
    with Endpoint(verdict(cost=1)) as endpoint:
        os.environ["OPENAI_BASE_URL"] = endpoint.url
        yield endpoint


def judged(line):
    evaluate(f"--policy bot:expert --set judge=openai:j --episodes 30 --workers 1 {line}", game="chat")


def train_on(deal, episodes, **api):
    guests, model = Guests(Api(**api), Sampling(), HERE), make_policy("bot:expert")
    return episodes_or_raise([asyncio.run(guests.attempt(deal, model)) for _ in range(episodes)])


def test_a_judge_that_reports_no_cost_passes_no_cap_until_it_has_a_price(judge):
    judge.answer = verdict()
    with pytest.raises(Unfinished, match="10 of 30 .* openai:j reports no cost"):
        judged("--max-cost 5")
    with pytest.raises(Unfinished, match="13 of 30 .* reached the cap"):
        judged("--max-cost 5 --price 2 0")
    assert (len(judge.bodies), read_summary(OUT).spent) == (13, 6)
    judge.answer = verdict(cost=0)
    judged("--max-cost 7")
    assert read_summary(OUT).episodes == 30


def test_each_request_of_a_judge_is_counted_once_and_none_follows_the_cap(judge):
    judge.script = [verdict("", cost=1), lambda request: error(400, "flagged"), *[verdict("Hm.", cost=1)] * 2]
    with pytest.raises(Unfinished, match="0 of 30 .* reached the cap"):
        judged("--max-cost 3")
    assert (len(judge.bodies), read_summary(OUT).spent, read_summary(OUT).failed) == (4, 3, 1)


def test_a_cap_falls_between_two_moves_of_any_paid_game():
    with pytest.raises(Unfinished, match="1 of 9 .* reached the cap"):
        evaluate("--policy bot:expert --episodes 9 --workers 1 --max-cost 4", game=TOLL)
    with pytest.raises(SeatLost, match="reached the cap"):
        train_on(Deal(TOLL, 1), 9, max_cost=4)
    assert read_summary(OUT).spent == Budget(HERE).spent() == 4


def test_a_paid_game_that_tells_no_cost_passes_no_cap_unless_it_is_free():
    line, deal = "--policy bot:expert --set fee=0 --episodes 30 --workers 1 --max-cost 4", Deal(TOLL, 1, {"fee": 0})
    with pytest.raises(Unfinished, match="10 of 30 .* reports no cost"):
        evaluate(line, game=TOLL)
    evaluate(f"{line} --price 0 0", game=TOLL)
    with pytest.raises(SeatLost, match="reports no cost"):
        train_on(deal, 11, max_cost=4)
    assert len(train_on(deal, 11, max_cost=4, price=(0, 0))) == len(train_on(deal, 11)) == 11


def test_a_tournament_prices_a_games_requests_and_no_game_turns_the_cap_into_a_score(judge):
    judge.answer = verdict()
    with pytest.raises(Unfinished, match="reached the cap"):
        tournament("expert zero", "--episodes 9 --workers 1 --max-cost 11 --price 1 0", game=CARELESS)
    assert (len(judge.bodies), read_standings(OUT).spent, read_standings(OUT).episodes) == (11, 11, 1)


def test_training_bills_a_judge_under_the_default_cap_and_across_resumes(judge):
    train_on(JUDGED, 4)
    with pytest.raises(SeatLost, match="cap of 10"):
        train_on(JUDGED, 9)
    bills = list(map(json.loads, Path("bills.jsonl").read_text().splitlines()))
    assert bills == [{"version": 1, "seat": "openai:j", "cost": 1}] * 10 and len(judge.bodies) == 10


@pytest.mark.parametrize(
    ("answer", "requests"),
    [(lambda request: error(401), 1), (lambda request: error(402), 1), (verdict("Hm.", cost=0), 6)],
)
def test_a_judge_that_fails_stops_training_where_it_can_resume(judge, answer, requests):
    judge.answer = answer
    with pytest.raises(SeatLost):
        train_on(JUDGED, 9)
    assert len(judge.bodies) == requests


def test_a_judge_of_unknown_cost_is_refused_before_training(judge):
    judge.answer = verdict()
    try_paid_play({}, [JUDGED], Api(), HERE)  # it is on this machine
    with pytest.raises(SeatLost, match="give api.price"):
        try_paid_play({}, [JUDGED], Api(max_cost=5), HERE)
    try_paid_play({}, [JUDGED], Api(max_cost=5, price=(2, 0)), HERE)
    assert (len(judge.bodies), Budget(HERE).spent()) == (4, 2)
    with pytest.raises(InputError, match="api.base_url is for `openai:` seats"):
        check_guests([], [JUDGED], Api(base_url=judge.url, max_cost=5), dry_run=True)


def test_no_bot_is_judged_unasked(judge):
    CliRunner().invoke(
        alone(data), ["chat", "--sft", "--count", "20", "--set", "judge=openai:j", "--out", "rows.jsonl"]
    )
    assert len(Path("rows.jsonl").read_text().splitlines()) == 20
    judged("--dry-run")
    with pytest.raises(InputError, match="costs money"):
        Checker("chat", JUDGED.options, 3, 12_000)
    assert not judge.bodies
    judged("--episodes 2")
    assert (len(judge.bodies), read_summary(OUT).baselines) == (2, {})
