import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mindgames import tool_call
from mindgames.core.calls import assistant_message, read_calls, spell_calls, split_calls

ADD = tool_call("add", a=1)


def block(text):
    return f"<tool_call>{text}</tool_call>"


@pytest.mark.parametrize(
    ("reply", "words", "calls"),
    [
        ("No call.", "No call.", []),
        (f"First:\n{ADD}\n{tool_call('look')}", "First:", [("add", {"a": 1}), ("look", {})]),
        (block('\n{"name": "add", "arguments": "{\\"a\\": 1}"}\n'), "", [("add", {"a": 1})]),
        (block('{"name": "add", "parameters": {"a": 1}}'), "", [("add", {"a": 1})]),
        (block('{"name": "look"}') + block('{"name": "look", "arguments": ""}'), "", [("look", {})] * 2),
        (ADD.removesuffix("</tool_call>") + ADD, "", [("add", {"a": 1})] * 2),
        (tool_call("say", text=f"a {ADD} b"), "", [("say", {"text": f"a {ADD} b"})]),
        (f"<think>{ADD}</think>Done.", f"<think>{ADD}</think>Done.", []),
        (f"<think>{ADD}?</think>\nSo {ADD}", f"<think>{ADD}?</think>\nSo", [("add", {"a": 1})]),
    ],
)
def test_calls_are_read(reply, words, calls):
    read_words, read = split_calls(reply)
    assert (read_words, [call[:3] for call in read]) == (words, [(*call, None) for call in calls])


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "not valid JSON"),
        ('{"name": "add", "arguments": {"a": 1}', "not valid JSON"),
        ('{"name": "add", "arguments": "{a"}', "not valid JSON"),
        ('{"name": "add", "arguments": {"a": NaN}}', "not valid JSON"),
        ('{"name": "add", "arguments": {"a": 1e999}}', "not valid JSON"),
        ('{"name": "add", "arguments": {"a": "\\ud800"}}', "not valid JSON"),
        ('{"name": "add", "arguments": {"a": "\ud800"}}', "not valid JSON"),
        ('{"name": "add", "arguments": {"a": ' + "9" * 5000 + "}}", "not valid JSON"),
        ('{"name": "add", "arguments": {"a": ' + "[" * 900 + "]" * 900 + "}}", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('{"arguments": {}}', "names no tool"),
        ('{"name": "a b"}', "names no tool"),
        ('{"name": "add", "arguments": [1]}', "must be a JSON object"),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_a_malformed_call_is_kept_with_its_fault_and_spoils_no_other(text, fault):
    bad, good = read_calls(block(text) + ADD)
    assert fault in bad.fault and good.fault is None
    sent = assistant_message(block(text), 2, has_tools=True)["tool_calls"][0]["function"]
    assert json.loads(sent["arguments"]) == {} and sent["name"].isidentifier()


def test_a_flood_of_calls_is_one_fault():
    (call,) = read_calls(ADD * 50_000)
    assert "at most 64" in call.fault and read_calls(spell_calls([call]))[0].fault == call.fault
    assert len(read_calls(ADD * 64)) == 64


PIECES = ["<tool_call>", "</tool_call>", ADD, '{"name": "a"', "}", '"', " ", "x", "<think>", "</think>", "\\"]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_calls_read_back_from_their_spelling(reply):
    calls = read_calls(reply)
    again = read_calls(spell_calls(calls))
    assert [call[:2] for call in again] == [call[:2] for call in calls]
    assert [bool(call.fault) for call in again] == [bool(call.fault) for call in calls]


@pytest.mark.parametrize("text", ["</think>", "<think>", "a <analysis>b</analysis> c", "x</reasoning>", "<note>"])
def test_an_argument_may_hold_what_looks_like_reasoning(text):
    for thought in ("", "<think>\nHm.\n</think>\n\n"):
        raw = block(json.dumps({"name": "say", "arguments": {"text": text}}))
        assert [call.arguments for call in read_calls(thought + raw)] == [{"text": text}]
