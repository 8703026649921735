"""Error bodies in the shapes that providers' users have reported."""

import json

import pytest
from aiohttp import web

from mindgames.core import PolicyError
from mindgames.evaluation.run import Unfinished
from mindgames.policies.openai_errors import OutOfCredit, Temporary
from mindgames.policies.openai_replies import accept, parse
from mindgames.rl.budget import SeatLost
from tests.evaluation.endpoint import Endpoint
from tests.evaluation.test_command import empty_folder_and_environment, evaluate  # noqa: F401
from tests.evaluation.tournaments import tournament
from tests.policies.test_openai import ask
from tests.rl.test_api_seat import play

ANY_QUOTA = "You exceeded your current quota, please check your plan and billing details."
MINUTE, DAY = (f"GenerateRequestsPer{span}PerProjectPerModel-FreeTier" for span in ("Minute", "Day"))


def said(message, **fields):
    return {"error": {"message": message, **fields}}


def gemini(message, *quotas, delay="34s"):
    failure = {"@type": "google.rpc.QuotaFailure", "violations": [{"quotaId": quota} for quota in quotas]}
    details = [failure, {"@type": "google.rpc.RetryInfo", "retryDelay": delay}]
    return [said(message, code=429, status="RESOURCE_EXHAUSTED", details=details)]


def relayed(body):
    return said("Provider returned error", code=429, metadata={"raw": json.dumps(body, indent=2)})


def raised(body, status):
    with pytest.raises((OutOfCredit, Temporary, PolicyError)) as failure:
        accept(parse(json.dumps(body)), status, {}, json.dumps(body))
    return failure.value


@pytest.mark.parametrize("status", [200, 400, 403, 429, 500])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (gemini("Your prepayment credits are depleted."), "prepayment"),
        (gemini("Your project has exceeded its monthly spending cap."), "spending cap"),
        (gemini(ANY_QUOTA, DAY), "daily quota"),
        (gemini(ANY_QUOTA, MINUTE, DAY), "daily quota"),
        (gemini(f"{ANY_QUOTA} Quota exceeded for metric: requests, limit: 0, model: m", MINUTE), "none for this"),
        (relayed(gemini(ANY_QUOTA, DAY)), "daily quota"),
        (said(ANY_QUOTA), "out of credit"),
        (said("No.", type="insufficient_quota", code="rate_limit_exceeded"), "out of credit"),
        (said("No.", code="project_spend_limit_exceeded"), "out of credit"),
        (said("No.", type="exceeded_current_quota_error"), "out of credit"),
        (said("Your credit balance is too low to access the Anthropic API."), "credit balance"),
        (said("You have reached your specified API usage limits."), "usage limits"),
        (said("Rate limit exceeded: free-models-per-day. Add 10 credits", code=429), "daily quota"),
        (said("Rate limit reached on tokens per day (TPD). Please try again in 7m12.5s."), "daily quota"),
        (said("Insufficient Balance", type="unknown_error"), "Insufficient Balance"),
        ({"error": "Your team has used all available credits."}, "out of credit"),
        ({"choices": None, "base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}}, "balance"),
        ({"choices": [{"finish_reason": "error", **said("Insufficient credits")}]}, "Insufficient credits"),
    ],
)
def test_a_spent_quota_is_named_whatever_its_status(body, cause, status):
    failure = raised(body, status)
    assert isinstance(failure, OutOfCredit) and cause in str(failure)


@pytest.mark.parametrize(
    ("body", "pause"),
    [
        (gemini(ANY_QUOTA, MINUTE), 34),
        (gemini(ANY_QUOTA, delay="1.5s"), 1.5),
        (relayed(gemini(ANY_QUOTA, MINUTE)), 34),
        (said(f"{ANY_QUOTA} Please retry in 29.5s."), 29.5),
        (said("Rate limit reached on tokens per min (TPM). Please try again in 250ms. Or see your billing."), 0.25),
        (said("Usage limit of 60 requests per minute reached. Try again in 1m 5s"), 65),
        (said("Rate limit exceeded: free-models-per-min."), None),
        (said("Resource has been exhausted (e.g. check quota)."), None),
        (said("Too many requests. Try again in a while, or retry after 20 seconds."), 20),
    ],
)
def test_a_short_limit_is_waited_for_as_long_as_its_body_says(body, pause):
    failure = raised(body, 429)
    assert isinstance(failure, Temporary) and failure.retry_after == pause


def test_a_long_pause_in_the_body_is_a_spent_quota():
    assert "25.0 hours" in str(raised(gemini("Slow down.", delay="90000s"), 429))


def test_a_question_that_an_error_quotes_is_no_quota():
    assert isinstance(
        raised(said("Bad input: 'Her hens lay 16 eggs per day. What is her daily pay?'"), 400), PolicyError
    )


def refusing(body):
    return lambda request: web.json_response(body, status=429)


def test_the_next_request_keeps_to_the_retry_delay():
    with Endpoint(script=[refusing(gemini(ANY_QUOTA, MINUTE, delay="0.2s"))]) as endpoint:
        assert ask(endpoint.url).text == "1"
    assert endpoint.times[1] - endpoint.times[0] >= 0.2


def test_every_kind_of_run_stops_at_the_first_refusal(tmp_path):
    with Endpoint(refusing(gemini(ANY_QUOTA, DAY))) as endpoint:
        line = f"--base-url {endpoint.url} --episodes 9 --workers 1"
        with pytest.raises(Unfinished, match="daily quota"):
            evaluate(f"--policy openai:m {line}")
        with pytest.raises(Unfinished, match="daily quota"):
            tournament("openai:m one", line, out="tournament")
        with pytest.raises(SeatLost, match="daily quota"):
            play(tmp_path, endpoint, episodes=9)
    assert len(endpoint.bodies) == 3
