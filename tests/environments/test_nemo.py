"""`nemo:URL` on other people's servers."""

import asyncio
import json
from contextlib import ExitStack

import pytest

from mindgames.core import Deal, GameError, InputError, Outage, loop, tool_call, training_seed
from mindgames.core.errors import ContextFull
from mindgames.datasets.files import read_deals
from mindgames.datasets.rows import deal_from_row
from mindgames.environments import nemo, nemo_session
from mindgames.environments.rows import row_id
from tests.environments.nemo_servers import StandIn, cut, played, serving, wait_until, written

pytestmark = pytest.mark.slow

NOWHERE = Deal("nemo:http://127.0.0.1:1")
ADD = {"type": "function", "name": "add", "parameters": {"type": "object"}, "strict": True}
GOES_ON = {"observation": "Next.", "reward": -0.5}
NO_ACTION = 400, {"detail": "No action in 'Session not initialized'"}


def row(given="Count.", tools=(), **rest):
    return {"responses_create_params": {"input": given, "tools": list(tools)}, **rest}


def kinds(body):
    return [item["type"] for item in body["response"]["output"]]


@pytest.fixture(scope="module")
def server():
    stand_in = StandIn()
    with serving(stand_in.app) as name:
        stand_in.deal = lambda row, **options: deal_from_row(row, Deal(name, None, options))
        yield stand_in


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(loop, "REPLAY_WAITS", (0,))


def test_the_tool_protocol_from_seed_to_verify(server):
    server.play(
        seed_session={"observation": "The answer is 3."},
        add=lambda body: {"sum": 3} if body == {"n": 3} else (422, {"detail": "give n"}),
        verify=lambda body: body | {"reward": 0.5, "success": True, "mask_sample": False},
    )
    forbidden = tool_call("verify") + tool_call("seed_session") + "<tool_call>{</tool_call>"
    replies = "<think>Hm.</think>So." + tool_call("add") + tool_call("add", n=3), forbidden, "Three."
    episode = played(server.deal(row(tools=[ADD], expected=3)), *replies)
    assert server.asked == ["seed_session", "add", "add", "verify"] and len(set(server.cookies)) == 1
    assert episode.turns[0].messages == [{"role": "user", "content": "Count."}]
    assert [answer["content"] for answer in episode.turns[0].answers] == ['{"detail":"give n"}', '{"sum":3}']
    assert [(turn.rewards[0], bool(turn.error)) for turn in episode.turns] == [(0, False), (0, True), (0.5, False)]
    assert (episode.success, episode.state["info"]) == (True, {"reward": 0.5, "success": True, "mask_sample": False})
    (verified,) = server.bodies("verify")
    two_calls = ["message", *["function_call"] * 2, *["function_call_output"] * 2]
    assert (verified["expected"], kinds(verified)) == (3, ["reasoning", *two_calls, *two_calls, "message"])
    thought, said, _, call, _, result, *_ = verified["response"]["output"]
    assert (thought["summary"][0]["text"], said["content"][0]["text"]) == ("Hm.", "So.")
    assert (call["arguments"], call["call_id"], result["output"]) == ('{"n": 3}', result["call_id"], '{"sum":3}')


@pytest.mark.parametrize(
    ("replies", "options", "calls", "ending", "status"),
    [
        ([tool_call("add")], {"max_steps": 2}, 2, "step_limit", "completed"),
        ([tool_call("add")], {}, 100, "step_limit", "completed"),
        ([tool_call("add"), ContextFull()], {}, 1, "context", "completed"),
        ([cut(tool_call("add") + " and")], {}, 0, "finished", "incomplete"),
    ],
)
def test_an_episode_that_stops_early_is_verified_too(server, replies, options, calls, ending, status):
    server.play(seed_session={}, add={}, verify={"reward": -3})
    episode = played(server.deal(row(tools=[ADD]), **options), *replies)
    assert server.asked == ["seed_session", *["add"] * calls, "verify"]
    assert (episode.reward, episode.score, episode.ending) == (-3, -3, ending)
    assert server.bodies("verify")[0]["response"]["status"] == status


@pytest.mark.parametrize(
    ("given", "options", "asked"),
    [
        (row(), {}, ["reset", "seed_session", "verify"]),
        (row(), {"protocol": "Tools"}, ["seed_session", "verify"]),
        (row(agent_ref={"name": "maths_simple_agent"}), {}, ["seed_session", "verify"]),
        (row(tools=[ADD], agent_ref={"name": "a_gymnasium_agent"}), {}, ["reset", "seed_session", "verify"]),
    ],
)
def test_the_protocol_is_found_and_one_reply_may_be_all(server, given, options, asked):
    server.play(seed_session={}, verify={"reward": 1})
    assert played(server.deal(given, **options), "Three.").success and server.asked == asked


def test_a_server_with_one_route_for_all_tools_is_not_taken_for_gymnasium(server):
    server.play(reset=(400, {"detail": "Session not initialized."}), seed_session={}, verify={"reward": 1})
    assert played(server.deal(row()), "Three.").success


def test_the_gymnasium_protocol_with_tools(server):
    def step(body):
        calls = [item for item in body["response"]["output"] if item["type"] == "function_call"]
        results = [{"call_id": call["call_id"], "output": call["arguments"]} for call in reversed(calls)]
        return {"reward": 0.25, "truncated": not calls, "info": {"tool_outputs": results}}

    server.play(reset={"observation": "Go.", "info": {"supports_explicit_close": True}}, step=step, close={})
    episode = played(server.deal(row(tools=[ADD])), tool_call("add", n=1) + tool_call("add", n=2), cut("<think>Hm"))
    assert server.asked == ["seed_session", "reset", "step", "step", "close"] and len(set(server.cookies[1:])) == 1
    assert episode.turns[0].messages == [{"role": "user", "content": "Count.\n\nGo."}]
    assert [answer["content"] for answer in episode.turns[0].answers] == ['{"n": 1}', '{"n": 2}']
    assert ([turn.rewards[0] for turn in episode.turns], episode.ending) == ([0.25, 0.25], "step_limit")
    last = server.bodies("step")[1]
    assert kinds(last) == ["reasoning", "message"]
    assert last["response"]["incomplete_details"] == {"reason": "max_output_tokens"}


@pytest.mark.parametrize(
    ("on_nothing", "last", "options", "reward"),
    [
        (NO_ACTION, "go", {}, -2.5),
        (NO_ACTION, "", {}, -0.9),
        (NO_ACTION, "", {"step_cost": 0.5}, -2.5),
        (GOES_ON, ContextFull(), {}, -2.5),
        ({"reward": 1, "terminated": True, "info": {"success": True}}, ContextFull(), {}, -0.5),
    ],
)
def test_giving_up_on_gymnasium_costs_the_steps_that_are_left(server, on_nothing, last, options, reward):
    server.play(reset={}, step=lambda body: GOES_ON if '"go"' in json.dumps(body) else on_nothing)
    episode = played(server.deal(row(), max_steps=5, **options), "go", last)
    assert (episode.reward, episode.score, episode.success) == (reward, reward, False)
    assert "close" not in server.asked and (last != "" or "No action" in episode.turns[1].error)


@pytest.mark.parametrize(
    ("routes", "cause"),
    [
        ({"add": (400, {"detail": "Session not initialized. Please call seed_session first."})}, "session was lost"),
        ({"add": {"error": "No active session. Call /seed_session first."}}, "session was lost"),
        ({"add": (500, "KeyError('n')")}, "KeyError.*errors=invalid"),
        ({"add": (502, "Bad gateway")}, "502"),
        ({"verify": (400, {"detail": "Job-Bench session is not active"})}, "session was lost"),
        ({"verify": {"reward": 0, "mask_sample": True, "failure_reason": "no judge"}}, "no judge"),
        ({"verify": (500, "IndexError()")}, "IndexError"),
    ],
)
def test_what_the_server_lost_is_never_a_reward(server, routes, cause):
    server.play(**{"seed_session": {}, "add": {}, "verify": {"reward": 0}} | routes)
    with pytest.raises(Outage, match=f"{cause}.*tried 2 times"):
        played(server.deal(row(tools=[ADD]), replays=1), tool_call("add"), "Done.")
    assert server.asked.count("seed_session") == 2 and server.asked[-1] == "verify"


def test_a_tool_that_raises_may_be_blamed_on_the_reply(server):
    server.play(seed_session={}, add=(500, "KeyError('n')"), verify={"reward": 1})
    episode = played(server.deal(row(tools=[ADD]), errors="invalid"), tool_call("add"), "Done.")
    assert episode.reward == 1 and "KeyError" in episode.turns[0].answers[0]["content"]


def test_a_restart_is_noticed_though_the_server_plays_on():
    def restart_once(request):
        if not second.heard:
            running.close()
            wait_until(lambda: nemo_session._watches[name.removeprefix("nemo:")].outages)
            running.enter_context(serving(second.app, int(name.rpartition(":")[2])))
        return "stand"

    first, second = StandIn(), StandIn()
    first.play(reset={})
    second.play(reset={}, step=lambda _: {"reward": 1 if "reset" in second.asked else -1, "terminated": True})
    with ExitStack() as running:
        name = running.enter_context(serving(first.app))
        assert played(deal_from_row(row(), Deal(name)), restart_once).reward == 1
    assert second.asked == ["step", "reset", "step"] and not nemo_session._watches


def test_a_server_whose_health_page_redirects_is_not_down():
    from fastapi.responses import RedirectResponse

    stand_in, asked = StandIn(), []
    stand_in.app.get("/health")(lambda: asked.append(1) or RedirectResponse("/login"))
    stand_in.play(reset={}, step={"reward": 1, "terminated": True})
    with serving(stand_in.app) as name:
        deal = deal_from_row(row(), Deal(name, None, {"replays": 0}))
        assert played(deal, lambda _: wait_until(lambda: len(asked) > 1) or "go").reward == 1


def test_an_interrupted_episode_is_verified_to_free_its_session(server):
    server.play(seed_session={}, add={}, verify={"reward": 0})
    with pytest.raises(asyncio.CancelledError):
        played(server.deal(row(tools=[ADD])), tool_call("add"), asyncio.CancelledError())
    assert server.asked == ["seed_session", "add", "verify"] and len(set(server.cookies)) == 1


@pytest.mark.parametrize(
    ("given", "routes", "error", "cause"),
    [
        (row(), {}, Outage, "is it a NeMo Gym resource server"),
        (row(), {"reset": (422, {"detail": [{"loc": ["body", "n"], "msg": "required"}]})}, GameError, "body.n: req"),
        (row([]), {"seed_session": {}}, GameError, "as the dataset"),
        (row([{"role": "assistant", "content": "So"}]), {"seed_session": {}}, GameError, "nothing to reply to"),
        (row(tools=[ADD | {"name": "verify"}]), {"seed_session": {}}, GameError, "must not reach"),
        (row(), {"seed_session": {}, "verify": {}}, GameError, "no reward"),
        (row(), {"seed_session": {}, "verify": (422, {"detail": "no key"})}, GameError, "refused the row"),
    ],
)
def test_what_would_fail_again_is_not_played_again(server, given, routes, error, cause):
    server.play(**routes)
    with pytest.raises(error, match=cause):
        played(server.deal(given), "Three.")
    assert server.asked.count("reset") + server.asked.count("seed_session") <= 2


@pytest.mark.parametrize(
    ("columns", "seed", "sent"),
    [
        ({"seed": 7}, 7, {"seed": 7}),
        ({"seed": 7.0}, 7, {"seed": 7}),
        ({"seed": 2**60}, 2**60, {"seed": 2**60}),
        ({"env_config": {"seed": 7, "size": 2}}, 7, {"env_config": {"seed": 7, "size": 2}}),
        ({"env_config": '{"seed": 7}'}, 7, {"env_config": {"seed": 7}}),
        ({"seed": None}, None, {"seed": 0}),
        ({"seed": "7"}, None, {"seed": "7"}),
        ({"seed": -1}, None, {"seed": -1}),
        ({"env_config": {"seed": "abc"}}, None, {"env_config": {"seed": "abc"}}),
    ],
)
def test_a_rows_seed_is_the_deals_and_goes_back_where_it_stood(server, columns, seed, sent):
    server.play(reset={}, step={"terminated": True})
    played(deal := server.deal(row(**columns)), "go")
    (stepped,) = server.bodies("step")
    assert deal.seed == seed and stepped == row(**sent, response=stepped["response"])


def test_a_training_seed_is_sent_in_31_bits(server):
    server.play(reset={}, step={"terminated": True})
    deal = server.deal(row())
    played(Deal(deal.game, training_seed(0, 0, 0), deal.options), "go")
    assert 2**30 <= server.bodies("reset")[0]["seed"] < 2**31


def test_copies_of_a_question_are_one_question():
    rows = row(), row(seed=1, _ng_task_index=4, _ng_rollout_index=1), row("Another.")
    first, copy, other = (row_id(deal_from_row(each, NOWHERE)) for each in rows)
    assert first == copy != other


def test_every_form_of_input_becomes_a_chat(server):
    long = "x" * 30_000
    given = row(
        [
            {"role": "developer", "content": "Rules."},
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": part} for part in "ab"]},
            {"type": "reasoning", "summary": []},
            {"role": "assistant", "content": [{"type": "output_text", "text": "So."}]},
            *({"type": "function_call", "call_id": name, "name": "add", "arguments": "{}"} for name in "cd"),
            *({"type": "function_call_output", "call_id": name, "output": name.upper()} for name in "dc"),
            {"role": "developer", "content": long},
        ],
        [ADD],
    )
    given["responses_create_params"]["instructions"] = "First."
    server.play(seed_session={}, verify={"reward": 0})
    episode = played(server.deal(given), "Done.")
    calls = [{"id": name, "type": "function", "function": {"name": "add", "arguments": "{}"}} for name in "cd"]
    assert episode.turns[0].messages == [
        {"role": "system", "content": "First.\n\nRules."},
        {"role": "user", "content": "ab"},
        {"role": "assistant", "content": "So.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "c", "content": "C"},
        {"role": "tool", "tool_call_id": "d", "content": "D"},
        {"role": "user", "content": long},
    ]
    function = {"name": "add", "description": "", "parameters": {"type": "object"}}
    assert episode.tools == [{"type": "function", "function": function}]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (row([{"role": "user", "content": [{"type": "input_image", "image_url": "a.png"}]}]), "input_image.*only text"),
        (row(tools=[{"type": "web_search"}]), "web_search.*only functions"),
        (row(tools=[ADD | {"name": "../verify"}]), "needs a name"),
        (row([{"type": "mcp_call"}]), "mcp_call"),
        (row(None), "input must be a list"),
        ({"responses_create_params": "Hello"}, "has an object"),
        ({"question": "Why?"}, "has an object responses_create_params"),
    ],
)
def test_a_row_that_cannot_be_played_is_refused_as_it_is_read(tmp_path, bad, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_deals(written(tmp_path / "rows.jsonl", row(), bad), NOWHERE)


def test_what_a_row_asks_in_vain_is_said_once(tmp_path, caplog):
    nemo._say_once.cache_clear()
    given = row(agent_ref={"name": "browser_agent"})
    given["responses_create_params"] |= {"temperature": 0, "top_p": None}
    read_deals(written(tmp_path / "rows.jsonl", given, given, row()), NOWHERE)
    sampling, agent = caplog.messages
    assert "(temperature)" in sampling and "browser_agent" in agent
