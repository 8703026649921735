"""`mindgames eval` against stand-ins that behave as each provider does."""

import asyncio
import json
import os
import time

import pytest
from aiohttp import web

from mindgames.core import InputError, read_episodes
from mindgames.evaluation.run import Unfinished
from mindgames.evaluation.summary import read_summary
from mindgames.launchers import evaluations
from tests.evaluation.endpoint import BODY, Endpoint, completion, copy_digit, error
from tests.evaluation.test_command import OUT, RACE, empty_folder_and_environment, evaluate  # noqa: F401

PLAIN = {"prompt_tokens": 100, "completion_tokens": 1}
DOLLAR = PLAIN | {"cost": 1}


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("mindgames.policies.openai._MAX_BACKOFF", 0)


def run(endpoint, line="", game=RACE, path=""):
    url = endpoint.url.replace("/v1", f"{path}/v1")
    evaluate(f"--policy openai:m --base-url {url} --episodes 1 --no-baselines {line}", game=game)
    return next(read_episodes(OUT))


@pytest.mark.parametrize(
    ("game", "partial", "ending", "whole", "move"),
    [
        ("hanabi", "One option is to play 0", "abort", "play 1", "play 1"),
        ("tetris", "<answer>left left", "abort", "<answer>down down</answer>", "down down"),
        ("hanabi", "My first thought is to play 3", "content_filter", "play 1", "play 1"),
        ("hanabi", "play 0", "insufficient_system_resource", "play 1", "play 1"),
        ("hanabi", "play 0", "RECITATION", "play 1", "play 1"),
    ],
)
def test_a_reply_that_was_broken_off_is_asked_for_again(game, partial, ending, whole, move):
    with Endpoint(lambda request: completion(whole), [lambda request: completion(partial, ending)]) as endpoint:
        episode = run(endpoint, f"--set max_steps={1 + (game == 'tetris')}", game)
    assert [(turn.move, turn.error) for turn in episode.turns] == [(move, None)]
    assert endpoint.bodies == [endpoint.bodies[0]] * 2


@pytest.mark.parametrize(
    "body",
    [
        {
            "object": "error",
            "message": "Your input of 900 tokens is longer than the model's context length of 512.",
            "code": 400,
        },
        {"error": {"type": "invalid_request_error", "message": "prompt is too long: 900 tokens, limit 512"}},
        {"error": {"message": "max_tokens must be at least 1, got -17", "code": 400}},
    ],
)
def test_a_full_context_truncates_the_episode(body):
    with Endpoint(lambda request: web.json_response(body, status=400)) as endpoint:
        assert run(endpoint, "--set max_steps=1", "hanabi").ending == "context"
    assert len(endpoint.bodies) == 1


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize(
    ("beside", "within"),
    [
        ({"reasoning_content": "Look first."}, {}),
        ({"reasoning_content": ""}, {}),
        ({}, {"extra_content": {"google": {"thought_signature": "c2ln"}}}),
        ({"reasoning_details": [{"type": "reasoning.encrypted", "data": "c2ln", "id": None}]}, {}),
    ],
)
def test_a_tool_turn_sends_back_what_the_provider_attached(beside, within, resumed):
    def said(number, actions="[]"):
        function = {"name": "step", "arguments": f'{{"actions": {actions}}}'}
        return {"tool_calls": [{"id": f"c{number}", "type": "function", "function": function, **within}], **beside}

    def calling(*call):
        return lambda request: completion(None, "tool_calls", **said(*call))

    outage = [lambda request: error(403)] * resumed
    calls = [(1,), (2, '["Rotate"]'), (3,)]
    script = [*(calling(*call) for call in calls), *outage]
    with Endpoint(lambda request: completion("Done."), script) as endpoint:
        if resumed:
            with pytest.raises(Unfinished):
                run(endpoint, "--tools --system-prompt Hello", "tetris")
        episode = run(endpoint, "--tools --system-prompt Hello", "tetris")
    assert [turn.move for turn in episode.turns] == ["look", None, "look", "stop"]
    assert len(endpoint.bodies) == 4 + resumed
    history = endpoint.bodies[-1]["messages"][2:]
    assert history[::2] == [{"role": "assistant", "content": "", **said(*call)} for call in calls]
    assert [message["tool_call_id"] for message in history[1::2]] == ["c1", "c2", "c3"]
    assert endpoint.bodies[1]["messages"][2:] == history[:2]


def claude_4_5(request):
    if {"temperature", "top_p"} <= request[BODY].keys():
        return error(400, "`temperature` and `top_p` cannot both be specified for this model.")
    return copy_digit(request)


def opus_4_7(request):
    refused = [name for name in ("temperature", "top_p") if name in request[BODY]]
    return error(400, f"`{refused[0]}` is deprecated for this model.") if refused else copy_digit(request)


@pytest.mark.parametrize(
    ("answer", "line", "left_out"),
    [
        (claude_4_5, "", ["top_p"]),
        (claude_4_5, "--temperature 0.5", ["top_p"]),
        (claude_4_5, "--top-p 0.5", ["temperature"]),
        (claude_4_5, "--temperature 0.5 --top-p 0.5 --optional top-p", ["top_p"]),
        (opus_4_7, "", ["temperature", "top_p"]),
    ],
)
def test_a_refused_default_is_left_out_once_and_for_good(answer, line, left_out):
    with Endpoint(answer) as endpoint:
        run(endpoint, f"--episodes 8 --workers 4 {line}")
    assert len(endpoint.bodies) <= 8 * 3 + 4 * len(left_out)
    with Endpoint() as endpoint:
        run(endpoint, f"--episodes 9 {line}")
    assert {"temperature", "top_p"} - endpoint.bodies[0].keys() == set(left_out)
    assert [note["left_out"] for note in json.loads((OUT / "run.json").read_text())["notes"]] == left_out
    assert [note.split()[1] for note in read_summary(OUT).notes] == left_out


@pytest.mark.parametrize(
    ("answer", "line", "words"),
    [
        (claude_4_5, "--temperature 1 --top-p 1", "--top-p"),
        (opus_4_7, "--temperature 1", "--temperature"),
        (opus_4_7, '--extra-body {"temperature":1}', "temperature in --extra-body"),
        (lambda request: error(400, 'Unknown name "top_k": Cannot find field.'), "--top-k 5", "--top-k"),
    ],
)
def test_a_refused_setting_that_was_asked_for_stops_the_run(answer, line, words):
    with Endpoint(answer) as endpoint, pytest.raises(InputError, match=f"leave out {words}"):
        run(endpoint, f"--episodes 50 --workers 1 {line}")
    assert len(endpoint.bodies) == 1


@pytest.mark.parametrize(
    ("variables", "words", "sent"),
    [({}, [], "temperature"), ({"TOP_P": "0.5"}, [], "top_p"), ({}, ["--top-p=0.5"], "top_p")],
)
def test_a_launchers_defaults_are_not_asked_for(variables, words, sent):
    with Endpoint(lambda request: completion("play 0"), [claude_4_5]) as endpoint:
        os.environ |= variables | {"OPENAI_BASE_URL": endpoint.url, "EPISODES": "1", "SUMMARIZE": "0"}
        evaluate("", *evaluations.arguments("api", words)[1:], game=None)
    assert {"temperature", "top_p"} & endpoint.bodies[-1].keys() == {sent}


def switched_by(field, off, by_default, refuses=()):
    def answer(request):
        if unknown := [name for name in refuses if name in request[BODY]]:
            return error(400, f'Unknown name "{unknown[0]}": Cannot find field.')
        thinks = request[BODY][field] != off if field in request[BODY] else by_default
        return completion("1", usage=DOLLAR, reasoning="Hm." if thinks else None)

    return answer


@pytest.mark.parametrize("thinking", [True, False])
@pytest.mark.parametrize(
    ("path", "field", "off", "refuses", "wasted"),
    [
        ("", "chat_template_kwargs", {"enable_thinking": False}, (), 0),
        ("/api.deepseek.com", "thinking", {"type": "disabled"}, (), 0),
        ("", "thinking", {"type": "disabled"}, (), 1),
        ("", "reasoning_effort", "none", (), 1),
        ("", "reasoning_effort", "none", ("thinking", "chat_template_kwargs"), 0),
    ],
)
def test_the_switch_for_thinking_takes_effect(path, field, off, refuses, wasted, thinking):
    with Endpoint(switched_by(field, off, not thinking, refuses)) as endpoint:
        episode = run(endpoint, "--thinking" if thinking else "--no-thinking", path=path)
    assert [bool(turn.reply.reasoning) for turn in episode.turns] == [thinking] * 3
    assert read_summary(OUT).spent == 3 + wasted


WANTS_ADAPTIVE = '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive" instead.'
ADAPTIVE, BUDGETED = {"type": "adaptive"}, {"type": "enabled", "budget_tokens": 2048}


def thinks_by(form):
    def answer(request):
        sent = request[BODY].get("thinking")
        if sent in (None, form):
            return completion("1", usage=PLAIN, reasoning=sent and "Hm.")
        if sent == ADAPTIVE:
            return error(400, "adaptive thinking is not supported on this model")
        return error(400, WANTS_ADAPTIVE if form != BUDGETED else "thinking.enabled.budget_tokens: Field required")

    return answer


@pytest.mark.parametrize("path", ["/api.anthropic.com", ""])
@pytest.mark.parametrize("form", [ADAPTIVE, BUDGETED])
def test_thinking_is_asked_for_again_in_the_form_that_the_model_takes(path, form):
    with Endpoint(thinks_by(form)) as endpoint:
        episode = run(endpoint, "--thinking --episodes 4 --workers 4", path=path)
    assert [turn.reply.reasoning for turn in episode.turns] == ["Hm."] * 3
    assert [body.get("thinking") for body in endpoint.bodies].count(form) == 12


def test_the_form_of_thinking_changes_back_but_not_for_ever():
    with Endpoint(thinks_by(BUDGETED), [thinks_by(ADAPTIVE)] * 2) as endpoint:
        run(endpoint, "--thinking", path="/api.anthropic.com")
    assert [body["thinking"] for body in endpoint.bodies] == [BUDGETED, ADAPTIVE, ADAPTIVE, BUDGETED, BUDGETED]
    with Endpoint(thinks_by(None)) as endpoint, pytest.raises(InputError, match="leave out --thinking"):
        run(endpoint, "--thinking --episodes 2", path="/api.anthropic.com")
    assert len(endpoint.bodies) == 2


@pytest.mark.parametrize(
    ("flag", "answer"),
    [
        ("--no-thinking", lambda: error(400, WANTS_ADAPTIVE.replace("enabled", "disabled"))),
        ("--no-thinking", lambda: completion("1", reasoning_content="Hm.")),
        ("--no-thinking", lambda: completion("Hm.</think>1")),
        ("--no-thinking", lambda: completion("1", usage=PLAIN | {"total_tokens": 900})),
        ("--no-thinking", lambda: error(400, "This model only works in thinking mode.")),
        ("--thinking", lambda: completion("1", usage=PLAIN, reasoning=None)),
        ("--thinking", lambda: error(400, '"m" does not support thinking')),
    ],
)
def test_a_switch_that_has_no_effect_is_refused(flag, answer):
    with Endpoint(lambda request: answer()) as endpoint:
        with pytest.raises(InputError, match=flag):
            run(endpoint, flag)
        assert len(endpoint.bodies) <= 3
        assert not list(read_episodes(OUT))


@pytest.mark.parametrize(
    ("game", "line", "body", "notes"),
    [
        ("arithmetic", "--no-thinking", completion("<think>As asked.</think><answer>1</answer>"), 0),
        (RACE, "--no-thinking --optional thinking", completion("1", reasoning="Hm."), 1),
        (RACE, "--thinking", completion("1", usage=PLAIN | {"completion_tokens": 900}), 0),
        (RACE, "--thinking", completion("1", usage=PLAIN), 1),
    ],
)
def test_a_switch_is_not_refused_on_a_doubt(game, line, body, notes):
    with Endpoint(lambda request: body) as endpoint:
        assert run(endpoint, line, game).turns[0].move == "1"
    assert len(read_summary(OUT).notes) == notes


@pytest.mark.parametrize(("game", "line"), [("hanabi", "--set max_steps=1"), ("tetris", "--tools")])
def test_reasoning_alone_is_an_invalid_reply_and_is_bought_once(game, line):
    with Endpoint(lambda request: completion(None, reasoning="play 0")) as endpoint:
        episode = run(endpoint, line, game)
    assert len(endpoint.bodies) == len(episode.turns) == episode.invalid > 0


def broken_off(request):
    return completion("1", "abort", DOLLAR)


def test_the_cap_holds_between_attempts_and_across_resumes():
    with Endpoint(broken_off) as endpoint:
        for cap in (2, 2, 5):
            with pytest.raises(Unfinished, match="reached the cap"):
                run(endpoint, f"--max-cost {cap}")
            assert len(endpoint.bodies) == read_summary(OUT).spent == cap


@pytest.mark.parametrize(
    ("last", "ends_in"),
    [
        (lambda request: completion("1", usage=None), None),
        (lambda request: completion("1", usage=PLAIN | {"cost": 0}), None),
        (lambda request: error(400, "prompt is too long"), None),
        (lambda request: error(403, "flagged"), Unfinished),
        (lambda request: error(402), Unfinished),
        (lambda request: error(401), InputError),
    ],
)
def test_wasted_attempts_are_counted_once_however_the_turn_ends(last, ends_in):
    with Endpoint(lambda request: completion("1", usage=None), [broken_off, broken_off, last]) as endpoint:
        if ends_in:
            with pytest.raises(ends_in):
                run(endpoint)
        else:
            run(endpoint)
        assert read_summary(OUT).spent == 2
        run(endpoint)
    assert read_summary(OUT).spent == 2


def test_a_spent_budget_ends_the_waits_of_other_workers():
    async def spent(request):
        await asyncio.sleep(0.1)
        return error(403, "Budget limit exceeded")

    started = time.monotonic()
    with Endpoint(script=[lambda request: error(429, retry_after=60), spent]) as endpoint:
        with pytest.raises(Unfinished, match="budget is spent"):
            run(endpoint, "--episodes 50 --workers 2")
        assert len(endpoint.bodies) == 2
    assert time.monotonic() - started < 30


@pytest.mark.parametrize(
    ("game", "text", "line"),
    [
        ("hanabi", "Let me weigh the choices. I could play 0, which", "--thinking --set max_steps=1"),
        ("arithmetic", "Adding the first two terms gives 12", "--thinking"),
        ("arithmetic", "A draft: <answer>12</answer>. Let me see whether", "--thinking"),
        ("tetris", "<answer>left left down", "--set max_steps=3"),
    ],
)
def test_a_cut_off_reply_is_invalid_and_counted(game, text, line):
    with Endpoint(lambda request: completion(text, "length", PLAIN)) as endpoint:
        episode = run(endpoint, line, game)
    assert {turn.move for turn in episode.turns} == {None}
    assert (read_summary(OUT).invalid_rate.mean, read_summary(OUT).cut_off_rate.mean) == (1, 1)


def test_a_cut_off_reply_is_a_thought_once_the_model_has_thought_in_its_text():
    cut_off = completion("<answer>left</answer> Then the", "length", PLAIN)
    script = [lambda request: cut_off, lambda request: completion("Hm.</think>right", usage=PLAIN)]
    with Endpoint(lambda request: cut_off, script) as endpoint:
        episode = run(endpoint, "--set max_steps=3", "tetris")
    assert [turn.move for turn in episode.turns[:3]] == ["left", "right", None]


def test_a_judges_bill_counts_toward_the_cap():
    with Endpoint(lambda request: completion("<grade>5</grade>", usage=DOLLAR)) as endpoint:
        os.environ["JUDGE_BASE_URL"] = endpoint.url
        for _ in range(2):
            with pytest.raises(Unfinished, match="2 of 9 episodes are finished; the spend has reached the cap"):
                run(endpoint, "--set judge=openai:j --episodes 9 --workers 1 --max-cost 4", "chat")
    assert (len(endpoint.bodies), read_summary(OUT).spent) == (4, 4)
