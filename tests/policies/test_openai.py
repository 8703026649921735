import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from aiohttp import web

from mindgames.core import ContextFull, InputError, PolicyError, Request, Sampling, make, tool_call
from mindgames.policies.openai import OpenAIPolicy
from mindgames.policies.openai_endpoint import Endpoint as Address
from mindgames.policies.openai_endpoint import Pacer
from mindgames.policies.openai_errors import OutOfCredit, Temporary
from mindgames.policies.openai_replies import accept, parse
from mindgames.runtime.ports import free_port
from tests.evaluation.endpoint import COST, TEMPORARY, Endpoint, completion, drip, error

KEY = "sk-or-v1-0123456789abcdef"
GEMINI_KEY = {"code": 400, "message": "Please pass a valid API key", "status": "INVALID_ARGUMENT"}
REQUEST = Request([{"role": "user", "content": "digit 1"}], make("tetris"))


def ask(url, sampling=None, request=REQUEST, times=1, **settings):
    async def asking():
        policy = OpenAIPolicy("m", sampling, base_url=url, **{"api_key": KEY, "backoff": 0.001} | settings)
        try:
            return (await asyncio.gather(*(policy.reply(request) for _ in range(times))))[0]
        finally:
            await policy.close()

    return asyncio.run(asking())


def reply_to(body, **settings):
    with Endpoint(lambda request: body) as endpoint:
        return ask(endpoint.url, **settings)


def test_every_temporary_failure_is_retried_and_its_bill_kept():
    script = [fault for name, fault in TEMPORARY.items() if name != "endless drip"]
    reasons = []
    with Endpoint(script=script) as endpoint:
        reply = ask(endpoint.url, backoff=0, on_retry=reasons.append)
    assert (reply.text, reply.provider, len(reasons)) == ("1", "Loopback", len(script))
    billed = 6  # two broken replies, three empty ones and the good one
    assert (reply.usage.prompt_tokens, reply.usage.reasoning_tokens) == (100 * billed, 7 * billed)
    assert reply.usage.cost == pytest.approx(COST * billed)


def test_a_drip_without_end_meets_the_deadline():
    with Endpoint(drip) as endpoint, pytest.raises(PolicyError, match="no whole reply within 0.1 s"):
        ask(endpoint.url, timeout=0.1, attempts=1)


@pytest.mark.parametrize("keep_alive", [b"\n", b": OPENROUTER PROCESSING\n\n"])
def test_keep_alives_before_a_reply_are_skipped(keep_alive):
    with Endpoint(lambda request: drip(request, completion("1"), keep_alive)) as endpoint:
        assert ask(endpoint.url, attempts=1).text == "1"


def test_a_turn_fails_after_twenty_attempts_and_reports_their_cost():
    with Endpoint(TEMPORARY["no content"]) as endpoint, pytest.raises(PolicyError, match="attempt 20") as failure:
        ask(endpoint.url, backoff=0)
    assert len(endpoint.bodies) == 20
    assert failure.value.usage.cost == pytest.approx(20 * COST)


def test_retry_after_is_waited_for():
    with Endpoint(script=[lambda request: error(429, retry_after=0.2)]) as endpoint:
        ask(endpoint.url)
    assert endpoint.times[1] - endpoint.times[0] >= 0.2


def test_retry_after_may_be_long_or_a_date():
    for header in ("300", format_datetime(datetime.now(UTC) + timedelta(seconds=300), usegmt=True)):
        with pytest.raises(Temporary) as failure:
            accept(parse("{}"), 429, {"retry-after": header}, "")
        assert failure.value.retry_after == pytest.approx(300, abs=30)


def vllm_error(message):
    return web.json_response({"error": {"type": "BadRequestError", "code": 400, "message": message}}, status=400)


@pytest.mark.parametrize(
    ("response", "kind", "words"),
    [
        (lambda: error(401, f"Incorrect API key: {KEY}"), InputError, r"refused the API key .*: \*\*\*"),
        (lambda: error(401, inside_200=True), InputError, "refused the API key"),
        (lambda: error(404), InputError, "does not serve this model"),
        (lambda: error(400, "m is not a valid model ID"), InputError, "does not serve this model"),
        (lambda: web.json_response([{"error": GEMINI_KEY}], status=400), InputError, "refused the API key.*valid"),
        (lambda: error(403, "Over", limit_source="openrouter_workspace_budget"), OutOfCredit, "budget is spent"),
        (lambda: error(403, "Key limit exceeded (monthly limit)"), OutOfCredit, "budget is spent"),
        (lambda: error(400, "Your credit balance is too low"), OutOfCredit, "out of credit"),
        (lambda: error(404, availability={"retryable": False}), InputError, "does not serve this model"),
        (lambda: error(400, "max_tokens: 8 > 4, the most output tokens"), InputError, "leave out --max-tokens"),
        (lambda: error(400, "Input should be a string, input: {'max_tokens': 8}"), PolicyError, "a string"),
        (lambda: error(400, "The input token count (9) exceeds the maximum number of tokens"), ContextFull, "9"),
        (lambda: error(400, "Input length (9 tokens) exceeds the maximum allowed length"), ContextFull, "9"),
        (lambda: error(400, "Provider returned error", raw="prompt is too long: 9 tokens"), ContextFull, "9"),
        (lambda: error(402), OutOfCredit, "out of credit"),
        (lambda: web.json_response({"error": {"code": "insufficient_quota"}}, status=429), OutOfCredit, "credit"),
        (lambda: error(429, retry_after=86400), OutOfCredit, "24.0 hours"),
        (lambda: error(400, "Provider returned error", raw="bad \x1b[2Jfield"), PolicyError, r"error bad \[2Jfield"),
        (lambda: error(403, "flagged"), PolicyError, "flagged"),
        (lambda: error(400, error_type="context_length_exceeded"), ContextFull, "400"),
        (lambda: error(502, inside_200=True, error_type="context_length_exceeded"), ContextFull, "502"),
        (lambda: vllm_error("This model's maximum context length is 64 tokens."), ContextFull, "64"),
    ],
)
def test_what_is_not_temporary_is_not_retried(response, kind, words):
    with Endpoint(lambda request: response()) as endpoint, pytest.raises(kind, match=words):
        ask(endpoint.url, Sampling(max_tokens=8))
    assert len(endpoint.bodies) == 1


@pytest.mark.parametrize(
    "refusal",  # as vLLM 0.23.0 and Anthropic word them
    [
        "This model's maximum context length is 64 tokens. However, you requested 60 output tokens",
        "max_tokens=60 cannot be greater than max_model_len=max_total_tokens=32. Please request fewer output tokens.",
        "input length and `max_tokens` exceed context limit: 20 + 60 > 64",
    ],
)
def test_a_budget_that_does_not_fit_is_left_to_the_server(refusal):
    with Endpoint(script=[lambda request: vllm_error(refusal)]) as endpoint:
        assert ask(endpoint.url, Sampling(max_tokens=60)).text == "1"
    assert [body.get("max_tokens") for body in endpoint.bodies] == [60, None]


def test_an_address_that_never_answers_stops_the_run():
    with pytest.raises(InputError, match="nothing answers there"):
        ask(f"http://127.0.0.1:{free_port()}/v1")


def test_dropped_connections_are_not_mistaken_for_a_wrong_address():
    with Endpoint(script=[TEMPORARY["hang up"]] * 6) as endpoint:
        assert ask(endpoint.url).text == "1"


@pytest.mark.parametrize(
    ("body", "text", "reasoning"),
    [
        (completion("1", reasoning="hm"), "1", "hm"),
        (completion("1", reasoning_content="hm"), "1", "hm"),
        (completion("1", reasoning_details=[{"text": "h"}, {"data": "secret"}, {"summary": "m"}]), "1", "hm"),
        (completion("<think>1 or 0</think>1"), "1", "1 or 0"),
        (completion("<think>say 0", "length"), "", "say 0"),
        (completion(None, "length", reasoning="say 0"), "", "say 0"),
        (completion([{"type": "text", "text": "1"}]), "1", None),
        (completion([{"type": "output_text", "text": "1"}]), "1", None),
        (completion([{"type": "thinking", "thinking": [{"text": "0"}]}, {"type": "text", "text": "1"}]), "1", "0"),
        (completion("[THINK]0[/THINK]1"), "1", "0"),
        (completion("1") | {"error": {}}, "1", None),
        (completion("1") | {"error": {"code": 0, "message": ""}}, "1", None),
        (completion(None, reasoning_content="say 0"), "", "say 0"),
        (completion("", reasoning_details=[{"data": "secret"}]), "", "(not shown by the endpoint)"),
        (completion("half an emoji \ud83d 1"), "half an emoji \ufffd 1", None),
    ],
)
def test_reasoning_is_stored_and_never_played(body, text, reasoning):
    reply = reply_to(body, attempts=1)
    assert (reply.text, reply.reasoning, reply.finish_reason) == (text, reasoning, body["choices"][0]["finish_reason"])


@pytest.mark.parametrize(
    "body",
    [
        completion("1", "MAX_TOKENS"),
        completion("1", "model_length"),
        {"choices": [{"message": {"content": "1"}, "finish_reason": "stop", "native_finish_reason": "max_tokens"}]},
        {"error": {"code": 400, "message": "cut", "metadata": {"error_type": "max_tokens_exceeded"}}},
    ],
)
def test_running_out_of_tokens_has_one_name(body):
    assert reply_to(body, attempts=1).finish_reason == "length"


def test_a_model_that_is_away_for_now_is_waited_for():
    body = {"error": {"code": 404, "message": "No endpoints", "availability": {"retryable": True, "retry_after": 0.1}}}
    with Endpoint(script=[lambda request: web.json_response(body, status=404)]) as endpoint:
        assert ask(endpoint.url).text == "1"
    assert endpoint.times[1] - endpoint.times[0] >= 0.1


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ({"cost": 2, "is_byok": False, "cost_details": {"upstream_inference_cost": 2}}, 2),
        ({"cost": 0, "is_byok": True}, None),
        ({"cost": 0, "is_byok": True, "prompt_tokens": 10**6}, 1),
        ({"prompt_tokens": 10**6, "completion_tokens": 10, "total_tokens": 3 * 10**6}, 21),
        ({"cost": 2, "completion_tokens": "many"}, 2),
        ({"cost": float("nan")}, None),
        ({"cost": -1}, None),
    ],
)
def test_all_that_is_billed_is_counted_once(usage, cost):
    assert reply_to(completion("1", usage=usage), price=(1, 10)).usage.cost == pytest.approx(cost)


def test_a_missing_cost_is_unknown_unless_a_price_is_given():
    body = completion("1", usage={"prompt_tokens": 1000, "completion_tokens": 100, "cost": None})
    assert reply_to(body).usage.cost is None
    assert reply_to(body, price=(2, 10)).usage.cost == pytest.approx(0.003)


def test_odd_accounting_does_not_void_a_reply():
    body = completion("1", usage={"prompt_tokens": 5, "cost": {"total_cost": 1}}) | {"provider": {"id": 7}}
    reply = reply_to(body, attempts=1)
    assert (reply.text, reply.provider, reply.usage.prompt_tokens, reply.usage.cost) == ("1", None, 5, None)


def test_each_service_gets_its_own_spelling():
    sampling = Sampling(
        temperature=0, top_p=1, max_tokens=9, thinking=True, extra_body={"reasoning_effort": "low", "top_p": None}
    )
    common = {"model": "m", "messages": REQUEST.messages, "temperature": 0}
    with Endpoint() as endpoint:
        ask(endpoint.url, sampling)
        ask(endpoint.url.replace("/v1", "/openrouter/v1"), sampling)
    assert endpoint.keys == [KEY, KEY]
    assert endpoint.bodies == [
        common | {"max_tokens": 9, "chat_template_kwargs": {"enable_thinking": True}, "reasoning_effort": "low"},
        common
        | {
            "max_tokens": 9,
            "reasoning": {"enabled": True, "effort": "low"},
            "plugins": [{"id": "context-compression", "enabled": False}],
        },
    ]


def test_tool_calls_become_text():
    game = make("tetris", tool_calls=10)
    call = {"name": "step", "arguments": '{"actions": ["Down"]}'}
    with Endpoint(lambda request: completion(None, "tool_calls", tool_calls=[{"function": call}])) as endpoint:
        reply = ask(endpoint.url, request=Request(game.prompt(), game))
    assert endpoint.bodies[0]["tools"] == game.tool_schemas()
    assert reply.text == tool_call("step", actions=["Down"])


def test_the_rate_cap_counts_retries():
    async def paced():
        pacer, loop = Pacer(1200), asyncio.get_running_loop()
        policy = OpenAIPolicy("m", base_url=endpoint.url, pacer=pacer, backoff=0)
        started = loop.time()
        await asyncio.gather(*(policy.reply(REQUEST) for _ in range(3)))
        await policy.close()
        return started

    with Endpoint(script=[TEMPORARY["500"]] * 2) as endpoint:
        started = asyncio.run(paced())
    assert len(endpoint.times) == 5
    assert all(arrival - started >= 0.049 * index for index, arrival in enumerate(endpoint.times))


def test_no_connection_pool_holds_workers_back():
    async def answer_once_all_are_here(request):
        while len(endpoint.bodies) < 120:
            await asyncio.sleep(0.05)
        return completion("1")

    with Endpoint(answer_once_all_are_here) as endpoint:
        assert ask(endpoint.url, times=120, timeout=30, attempts=1).text == "1"


def test_threads_with_their_own_loops_share_a_policy():
    async def once():
        try:
            return (await policy.reply(REQUEST)).text
        finally:
            await policy.close()

    with Endpoint() as endpoint, ThreadPoolExecutor(2) as pool:
        policy = OpenAIPolicy("m", base_url=endpoint.url)
        assert list(pool.map(lambda _: asyncio.run(once()), range(3))) == ["1"] * 3


def test_a_password_or_query_in_the_url_is_sent_and_never_quoted():
    queries = []

    def garbled(request):
        queries.append(request.query_string)
        return TEMPORARY["not HTTP"](request)

    with Endpoint(garbled) as endpoint, pytest.raises(PolicyError) as failure:
        ask(endpoint.url.replace("//", "//me:hunter2@") + "?sig=hunter2", attempts=1)
    assert (endpoint.keys, queries) == (["Basic bWU6aHVudGVyMg=="], ["sig=hunter2"])
    assert "hunter2" not in str(failure.value)


def test_a_proxy_is_for_other_machines_only(monkeypatch):
    monkeypatch.setattr("os.environ", {"http_proxy": "proxy.test:3128", "no_proxy": "inside.test"})
    proxies = [Address.find(f"http://{host}/v1").proxy for host in ("outside.test", "inside.test", "127.0.0.1:8000")]
    assert proxies == ["http://proxy.test:3128", None, None]


def test_addresses_and_keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENROUTER_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match="needs a key"):
        Address.find()
    with pytest.raises(InputError, match="not an http"):
        Address.find("localhost:8000/v1")
    monkeypatch.setenv("OPENROUTER_API_KEY", f"{KEY}\r\n")
    assert Address.find("https://openrouter.ai/api/v1/").key == KEY
    other = Address.find("https://me:hunter2@example.test/v1?key=hunter2")
    assert other.key != KEY
    assert other.identity == "https://example.test/v1"
    assert "hunter2" not in repr(other)
