"""An API's seat, against an endpoint on loopback."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

import pytest

from mindgames import ContextFull, InputError, Policy, Reply
from mindgames.core import Deal, Sampling, Seat
from mindgames.rl.api_seat import Api
from mindgames.rl.budget import Budget, SeatLost
from mindgames.rl.guests import Guests, episodes_or_raise
from mindgames.training.guests import guest_tables, try_paid_play
from tests.evaluation.endpoint import COST, USAGE, Endpoint, completion, copy_digit, error

DUEL = f"{Path(__file__).parents[1] / 'evaluation' / 'race.py'}:Duel"
DEAL = Deal(DUEL, 1, {"players": 2, "length": 4}, ("model", "openai:rival"))
UNPRICED = {key: value for key, value in USAGE.items() if key != "cost"}


class Zero(Policy):
    name = "model"

    async def reply(self, request):
        return Reply("0")


def play(folder, endpoint, episodes=1, **api):
    guests = Guests(Api(base_url=endpoint.url, attempts=1, **api), Sampling(), folder)

    async def play_all():
        async with guests:
            return episodes_or_raise([await guests.attempt(DEAL, Zero(), repeat) for repeat in range(episodes)])

    return asyncio.run(play_all())


def test_the_cap_holds_for_the_folder_across_processes_and_resumes(tmp_path):
    with Endpoint() as endpoint:
        play(tmp_path, endpoint, episodes=2, max_cost=6.5 * COST)
        with pytest.raises(SeatLost, match="reached the cap of 0.0065; raise --max-cost"):
            play(tmp_path, endpoint, episodes=9, max_cost=6.5 * COST)
        assert len(endpoint.bodies) == 7 and Budget(tmp_path).spent() == pytest.approx(7 * COST)
        assert len(play(tmp_path, endpoint, max_cost=1)) == 1


def test_with_no_cap_given_there_is_one_all_the_same(tmp_path):
    with Endpoint(lambda request: completion("0", usage=USAGE | {"cost": 4})) as endpoint:
        with pytest.raises(SeatLost, match="cap of 10"):
            play(tmp_path, endpoint, episodes=9)
        assert len(endpoint.bodies) == 3


@pytest.mark.parametrize(
    "failure",
    [
        lambda request: error(503, retry_after=0),
        lambda request: error(400, "flagged by moderation"),
        lambda request: completion("0", "content_filter"),
        lambda request: completion(None),
    ],
)
def test_a_failed_turn_is_never_a_forfeit(tmp_path, failure):
    with Endpoint(script=[copy_digit, failure]) as endpoint:
        (episode,) = play(tmp_path, endpoint)
    assert (episode.invalid, len(episode.turns), len(endpoint.bodies)) == (0, 4, 4)
    with Endpoint(failure) as endpoint, pytest.raises(SeatLost, match="openai:rival"):
        play(tmp_path, endpoint, episodes=9)
    assert len(endpoint.bodies) == 2


@pytest.mark.parametrize("status", [401, 402])
def test_a_bad_key_or_an_empty_account_stops_at_once(tmp_path, status):
    with Endpoint(lambda request: error(status)) as endpoint, pytest.raises(SeatLost):
        play(tmp_path, endpoint, episodes=9)
    assert len(endpoint.bodies) == 1


def test_a_guest_that_runs_out_of_context_hands_the_learner_no_win(tmp_path):
    class Short(Policy):
        async def reply(self, request):
            raise ContextFull("a prompt of 9 tokens fills a context of 8")

    too_long = Endpoint(lambda request: error(400, "This model's maximum context length is 8 tokens"))
    with too_long as endpoint, pytest.raises(SeatLost, match="openai:rival needs a longer context"):
        play(tmp_path, endpoint)
    guests = Guests(Api(), Sampling(), tmp_path, lambda seat, sampling: Short())
    lost = asyncio.run(guests.attempt(replace(DEAL, seats=("model", "hf:short")), Zero()))
    assert isinstance(lost, SeatLost) and "hf:short needs a longer context" in str(lost)


def test_a_copy_is_loaded_once_and_freed_when_it_leaves_the_pool(tmp_path):
    loaded = WeakValueDictionary()
    guests = Guests(Api(), Sampling(), tmp_path, lambda seat, sampling: loaded.setdefault(seat, Zero()))
    for step in range(1, 6):
        guests.keep_past(past := [f"hf:{step - 1}", f"hf:{step}"])
        assert all(guests.seat(seat) is guests.seat(seat) for seat in map(Seat, ("hf:named", *past)))
        assert set(loaded) == {"hf:named", *past}


def test_an_attempt_that_gave_no_reply_is_billed_once(tmp_path):
    with Endpoint(script=[lambda request: completion(None)]) as endpoint:
        guests = Guests(Api(base_url=endpoint.url), Sampling(), tmp_path)

        async def one():
            async with guests:
                return await guests.attempt(DEAL, Zero())

        assert len(asyncio.run(one()).turns) == 4
    assert Budget(tmp_path).spent() == pytest.approx(3 * COST)


def test_a_seat_of_unknown_cost_plays_only_if_it_is_local_or_has_a_price(tmp_path):
    tables = guest_tables([DEAL], ())
    with Endpoint(lambda request: completion("0", usage=UNPRICED)) as endpoint:
        assert len(play(tmp_path, endpoint, episodes=9)) == 9
        with pytest.raises(SeatLost, match="reports no cost"):
            play(tmp_path, endpoint, episodes=9, max_cost=1)
        with pytest.raises(SeatLost, match="give api.price"):
            try_paid_play(tables, [], Api(base_url=endpoint.url, max_cost=1), tmp_path)
        try_paid_play(tables, [], Api(base_url=endpoint.url, max_cost=1, price="2, 10"), tmp_path)
    assert Budget(tmp_path).spent() == pytest.approx((100 * 2 + 10 * 10) / 1e6)


@pytest.mark.parametrize(("keys", "plays"), [({"max_cost": None}, True), ({"max_cost": 10}, False)])
def test_a_given_cap_takes_no_unknown_cost_for_free_even_if_it_equals_the_default(tmp_path, keys, plays):
    stored = Api(**keys).model_dump(include={"max_cost", "require_cost"})
    assert stored["max_cost"] == 10
    outcome = nullcontext() if plays else pytest.raises(SeatLost, match="reports no cost")
    with Endpoint(lambda request: completion("0", usage=UNPRICED)) as endpoint, outcome:
        play(tmp_path, endpoint, episodes=9, **stored)


def test_every_stored_form_of_a_bill_counts(tmp_path):
    lines = ['{"seat": "openai:m", "cost": 4}', '{"version": 1, "cost": 2}', '{"version": 1, "cost": -1}', '{"se']
    (tmp_path / "bills.jsonl").write_text("\n".join(lines))
    (budget := Budget(tmp_path)).recall()
    budget.bill("openai:m", 0.5)
    assert budget.spent() == Budget(tmp_path).spent() == 5.5


def test_the_key_comes_from_the_named_variable_and_is_never_quoted(tmp_path, monkeypatch):
    monkeypatch.setenv("RIVAL_KEY", "sk-rival-0123456789")
    with Endpoint() as endpoint:
        play(tmp_path, endpoint, api_key_env="RIVAL_KEY", sampling={"temperature": 0.5})
    assert set(endpoint.keys) == {"sk-rival-0123456789"} and endpoint.bodies[0]["temperature"] == 0.5
    for api in (Api(api_key_env="sk-rival-0123456789"), Api(base_url="http://me:0123456789@127.0.0.1/v1")):
        with pytest.raises(InputError) as refused:
            api.check()
        assert "0123456789" not in str(refused.value)


def test_nothing_is_bought_where_the_bills_cannot_be_kept(tmp_path):
    with Endpoint() as endpoint, pytest.raises(SeatLost, match="does not see"):
        play(tmp_path / "another machine's", endpoint)
    assert not endpoint.bodies
