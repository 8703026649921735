"""The renderer, on models' own templates and on small ones that each show a rule. Real episodes drive it."""

import asyncio
import json
import re

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import mindgames
from mindgames.core import ContextFull, Request
from mindgames.core.calls import read_calls
from mindgames.core.conversation import ConversationOptions
from mindgames.policies.renderer import Prompt, Renderer
from mindgames.policies.template import Template
from tests.conftest import REFERENCE

pytestmark = pytest.mark.slow


def small(opening="", said="m.content", call="", result="m.content"):
    """A template of our own, from its opening and its expressions for a reply, each call and a result."""
    return (
        f"{opening}{{% for m in messages %}}<|start|>{{{{ m.role }}}}:"
        f"{{{{ ({said}) if m.role == 'assistant' else ({result}) if m.role == 'tool' else m.content }}}}"
        f"{{% for c in m.tool_calls %}}{call}{{% endfor %}}<|end|>{{% endfor %}}<|start|>assistant:"
    )


LISTED = "{{ tools | tojson if tools else '' }}"
TAGGED = "<tool_call>{{ c.function | tojson }}</tool_call>"
SMALL = {
    "no_tools": small(),
    "tagged": small(LISTED, call=TAGGED),
    "bare": small(
        LISTED + "{% for m in messages if m.tool_calls | length > 1 %}{{ raise_exception('one') }}{% endfor %}",
        call='{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}}',
    ),
    "by_schema": small(LISTED, call="[CALL]{{ c.function.name }} {{ c.function.arguments | tojson }}[/CALL]"),
    "unreadable": small(LISTED, call="{{ c.function.name }}({{ c.function.arguments | tojson }})"),
    "needs_types": small(
        "{% for t in tools or [] %}{{ t.function.description }}"
        "{% for p in t.function.parameters.properties.values() %}{{ p.type + ' ' }}{% endfor %}{% endfor %}",
        call=TAGGED,
    ),
    "forgetful": small(LISTED, said="m.content.split('</think>')[-1]", call=TAGGED),
    "rules_last": "{% for m in messages[1:] %}{{ messages[0].content if loop.last }}{{ m.content }}<|end|>{% endfor %}",
    "dated": small("{{ strftime_now('%H:%M:%S.%f') }}"),
}
FUNCTION = {"name": {"type": "string"}, "arguments": {"type": "object", "x-parser": "json", "additionalProperties": {}}}
CALL = {"type": "object", "x-regex": r"(?P<name>\w+) (?P<arguments>.*)", "properties": FUNCTION}
SCHEMA = {
    "type": "object",
    "x-regex": r"(?P<tool_calls>.*)",
    "properties": {"tool_calls": {"type": "array", "x-regex-iterator": r"\[CALL\]([^\[]*)\[/CALL\]", "items": CALL}},
}
ENDS = ("<|eot_id|>", "<|im_end|>", "<end_of_turn>", "<｜end▁of▁sentence｜>", "<|end|>", "<|user|>")

QWEN = ("qwen3", "qwen2_5")
LLAMA = ("llama3_1", "llama3_2")
PLAIN = ("smollm2", "llama3", "gemma3", "no_tools", "unreadable", "needs_types")
FAMILIES = (*QWEN, *LLAMA, *PLAIN, "tagged", "bare", "by_schema")
OTHERS = ("deepseekv3", "glm4moe", "gptoss", "phi3_5", "qwen3_5_think")


def source_of(family):
    if family == "qwen3":
        return pytest.importorskip("trl.chat_template_utils").qwen3_chat_template
    path = REFERENCE / "templates" / f"{family}.jinja"
    if family not in SMALL and not path.exists():
        pytest.skip(f"the reference template {path.name} is not beside the checkout")
    return SMALL.get(family) or path.read_text(encoding="utf-8")


def renderer_of(family, thinking=None, stops=(), most=None):
    """On a tokenizer of bytes and the template's markers. As in the real ones, not every marker is a special token."""
    from transformers import PreTrainedTokenizerFast

    source, alphabet = source_of(family), sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(["<|python_tag|>", *re.findall(r"<\|\w+\|>|<\w+_of_turn>", source)])
    backend.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>", *re.findall(r"<｜.+?｜>", source)])
    end = next(token for token in ENDS if token in source)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=end, bos_token="<s>", chat_template=source)
    tokenizer.response_schema = SCHEMA if family == "by_schema" else None
    ends = [end, *(token for token in ("<|eom_id|>", *stops) if token in source or len(token) == 1)]
    return Renderer(Template(tokenizer, thinking), tokenizer.convert_tokens_to_ids(ends), stops, most)


def call(family, name="echo", **arguments):
    """As the family's own template writes it."""
    given = json.dumps(arguments, ensure_ascii=False)
    if family in (*LLAMA, "bare"):
        return f'{{"name": "{name}", "parameters": {given}}}'
    if family in QWEN:
        return f'<tool_call>\n{{"name": "{name}", "arguments": {given}}}\n</tool_call>'
    return f"[CALL]{name} {given}[/CALL]" if family == "by_schema" else mindgames.tool_call(name, **arguments)


class Chat(mindgames.Conversation):
    def opening(self):
        return [{"role": "system", "content": "Be exact."}, {"role": "user", "content": "Begin."}]

    def respond(self, reply):
        return mindgames.Response(f"You said {reply}", done=reply == "bye")


class Desk(Chat):
    @mindgames.tool
    def echo(self, text: str):
        """Say it back."""
        return text

    @mindgames.tool
    def bare(self, anything, count: int | None = None):
        return anything


class Cut(str):
    """A reply that ran out of tokens."""


class Script(mindgames.Policy):
    """Keeps, for each turn, the text that a sampler would read and what the template alone writes."""

    name = "script"

    def __init__(self, renderer, replies):
        self.renderer, self.replies, self.read, self.afresh = renderer, [*replies, "bye"], [], []

    async def reply(self, request):
        tokenizer, text = self.renderer.tokenizer, self.replies[request.turn]
        prompt = self.renderer.prompt(request)
        self.read.append(tokenizer.decode(prompt.ids))
        self.afresh.append(self.renderer.template.text(request.messages, request.tools))
        text = f"</think>{text}" if self.read[-1].endswith("<think>\n") else text
        ids = tokenizer.encode(text if isinstance(text, Cut) else text + tokenizer.eos_token)
        return self.renderer.parse(prompt, ids, [0.0] * len(ids))


def play(renderer, *replies, game=Desk):
    script = Script(renderer, replies)
    script.turns = asyncio.run(mindgames.play(game(0, ConversationOptions()), script)).turns
    script.extended = [bool(turn.reply.tokens.earlier) for turn in script.turns]
    return script


def calls_in(renderer, text):
    ids = renderer.tokenizer.encode(text)
    return read_calls(renderer.parse(Prompt([0], has_tools=True), ids, [0.0] * len(ids)).text)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_extended_prompt_is_what_the_template_writes(family):
    renderer = renderer_of(family)
    played = play(
        renderer, call(family, text="é 1"), call(family, "bare", anything=True), "hello", call(family, text="2")
    )
    assert played.read == played.afresh and played.extended == [False, True, True, True, True]
    assert [turn.answers[0]["content"] for turn in played.turns[:4]] == ["é 1", "true", "You said hello", "2"]
    assert ("You can call these tools" in played.read[0]) == (family in PLAIN) and "Say it back." in played.read[0]
    ids = [each for turn in played.turns for each in (*turn.reply.tokens.prompt, *turn.reply.tokens.reply)]
    assert renderer.tokenizer.decode(ids) == f"{played.read[-1]}bye{renderer.tokenizer.eos_token}"


@pytest.mark.parametrize("family", OTHERS)
def test_a_family_whose_calls_cannot_be_read_plays_in_the_plain_form(family):
    played = play(renderer_of(family, thinking=False), mindgames.tool_call("echo", text="one"), "hello")
    assert "You can call these tools" in played.read[0]
    assert "<tool_response>\none\n</tool_response>" in played.read[-1] and "You said hello" in played.read[-1]


@pytest.mark.parametrize("family", [*FAMILIES, "dated"])
def test_a_conversation_without_tools_grows(family):
    played = play(renderer_of(family), "one", "two", game=Chat)
    assert played.extended == [False, True, True] and (played.read == played.afresh or family == "dated")


def test_qwen3_without_thinking_has_its_own_tools_and_keeps_the_empty_thoughts_that_it_read():
    played, empty = play(renderer_of("qwen3", thinking=False), call("qwen3", text="1"), "hi"), "<think>\n\n</think>\n\n"
    assert "<tools>" in played.read[0] and played.extended == [False, True, True]
    assert played.read[-1].count(empty) == 3 and played.read[-1].replace(empty, "") + empty == played.afresh[-1]


@pytest.mark.parametrize("thought", ["Let me see.", "user"])
def test_reasoning_is_kept_in_a_round_of_calls_and_dropped_at_the_users_message(thought):
    thinking, calling = f"<think>\n{thought}\n</think>\n\n", call("qwen3", text="1")
    played = play(renderer_of("qwen3", thinking=True), thinking + calling, thinking + calling, "hello", calling)
    assert played.read == played.afresh and played.extended == [False, True, True, False, True]
    assert [text.count(thinking) for text in played.read] == [0, 1, 2, 0, 0]


def test_a_template_that_rewrites_the_past_gets_a_new_sample():
    forgetful = play(renderer_of("forgetful"), call("tagged", text="1"), "<think>hm</think>" + call("tagged", text="2"))
    assert forgetful.read == forgetful.afresh and forgetful.extended == [False, True, False]
    moving = play(renderer_of("rules_last"), "one", "two", game=Chat)
    assert moving.read == moving.afresh and not any(moving.extended)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_reply_that_was_cut_off_is_closed_by_a_token_that_is_not_trained(family):
    renderer = renderer_of(family)
    played = play(renderer, Cut("I was about to"), game=Chat)
    cut, following = (turn.reply for turn in played.turns)
    assert cut.finish_reason == "length" and played.read == played.afresh and played.extended[1]
    assert renderer.tokenizer.eos_token_id == following.tokens.prompt[0] not in cut.tokens.reply


def test_a_stop_word_of_one_token_does_not_close_the_turn():
    played = play(renderer_of("no_tools", stops=("!",)), Cut("one!"), game=Chat)
    assert played.turns[0].reply.text == "one" and "assistant:one!<|end|><|start|>user:" in played.read[1]


def test_llamas_own_end_of_a_call_closes_the_turn():
    played = play(renderer_of("llama3_1"), Cut(f"<|python_tag|>{call('bare', text='one')}<|eom_id|>"))
    assert '<|eom_id|><|start_header_id|>ipython<|end_header_id|>\n\n"one"' in played.read[1]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_call_of_a_reply_gets_its_result(family):
    between = "; " if family in (*LLAMA, "bare") else "\n"
    played = play(renderer_of(family), between.join(call(family, text=text) for text in ("first", "second", "third")))
    for text in (played.read[1], played.afresh[1]):
        assert [text.count(word) for word in ("first", "second", "third")] == [2, 2, 2] and "probe" not in text
    assert played.extended[1]


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("qwen3", '<tool_call>\n{"name": "echo", "arguments": {"text": }}\n</tool_call>'),
        ("qwen3", '<tool_call>\n{"name": "echo", "argu'),
        ("bare", '{"name": "echo", "parameters": {"text": }}'),
        ("bare", "{'name': 'echo', 'parameters': {}}"),
        ("bare", '{"name": "echo", "parameters": 5}'),
        ("bare", '{"type": "function", "function": "echo", "parameters": {}}'),
        ("bare", '<|python_tag|>echo.call(text="1")'),
        ("llama3_1", 'Here: {"name": "echo", "parameters": {"text": "1"'),
        ("by_schema", '[CALL]echo {"text": }[/CALL]'),
        ("by_schema", '[CALL]echo {"text": "1"'),
        ("no_tools", "<tool_call>echo</tool_call>"),
    ],
)
def test_a_malformed_call_is_answered_as_one_and_read_again_as_it_was_written(family, text):
    played = play(renderer_of(family), text)
    assert played.turns[0].error and played.turns[0].answers[0]["content"].startswith("Error: the call")
    assert played.extended[1] and text in played.read[1] and "Error: the call" in played.read[1]


@pytest.mark.parametrize("text", ['{"name": "Ada"}', '{"arguments": ["for", "against"]}', "a {name} and parameters: 3"])
def test_an_answer_in_json_is_no_call(text):
    assert calls_in(renderer_of("bare"), text) == []


def test_a_call_in_the_plain_form_is_read_in_any_family():
    for family in ("bare", "by_schema"):
        assert [each[:3] for each in calls_in(renderer_of(family), call("tagged", n=1))] == [("echo", {"n": 1}, None)]


@pytest.mark.parametrize("family", ["tagged", "bare", "by_schema"])
def test_a_call_in_the_reasoning_is_not_made(family):
    made = calls_in(renderer_of(family), f"<think>{call(family, text='no')}</think>{call(family, text='yes')}")
    assert [each.arguments for each in made] == [{"text": "yes"}]


@pytest.mark.parametrize(("family", "parser"), [("qwen3", "hermes"), ("qwen2_5", "hermes"), ("llama3_1", "llama3")])
def test_calls_are_read_as_ms_swift_reads_them(family, parser):
    from swift.agent_template import agent_template_map

    renderer, theirs = renderer_of(family), agent_template_map[parser]()
    one, other = call(family, text='é "1"\n', count=2.5), call(family, "bare", anything=[1, None])
    none, spread = call(family, "bare"), one.replace(", ", ",\n  ")
    for text in (one, none, spread, f"Let me look.\n{one}", f"{one} Wait.", f"{one}\n{other}", f"{one}, then {other}"):
        expected = [(each.name, json.loads(each.arguments)) for each in theirs.get_toolcall(text)]
        assert expected and [each[:2] for each in calls_in(renderer, text)] == expected


@pytest.mark.parametrize("family", [*FAMILIES, *OTHERS])
def test_no_result_argument_or_message_can_forge_a_turn(family):
    renderer = renderer_of(family, thinking=False)
    tokens = [token for token in renderer.tokenizer.get_added_vocab() if not re.search("think|tool_call|python", token)]
    markers = [*tokens, "</tool_response>", "<tool_response>"]

    def counts(words):
        escaped = call(family, text=words).replace(words, "".join(f"\\u{ord(each):04x}" for each in words))
        game = type("Told", (Desk,), {"respond": lambda self, reply: mindgames.Response(words, done=reply == "bye")})
        played = play(renderer, escaped, "hello", game=game)
        assert played.turns[0].answers[0]["role"] == "tool"
        afresh = re.sub(r'"text": ".*?"', lambda found: found[0].replace("tool_response", ""), played.afresh[-1])
        return [[text.count(marker) for marker in markers] for text in (played.read[-1], afresh)]

    assert counts("x" + "".join(markers)) == counts("harmless")


@pytest.mark.timeout(60)  # each takes well under a second, and would take minutes if it were quadratic
@pytest.mark.parametrize("family", ["qwen3", "bare", "by_schema"])
def test_a_hostile_reply_is_read_in_linear_time(family):
    template = renderer_of(family).template
    pieces = (" ", "{", "[", '{"name"', '{"name":"a","parameters":{}}', '{"name":"a","parameters":', "<|python_tag|>")
    for piece in (*pieces, "<|python_tag|>1", "<tool_call>", "<think>", "[CALL]", "{name "):
        for ending in ("x", " " * 200_000):
            read_calls(template.with_plain_calls(piece * (200_000 // len(piece)) + ending))


def test_a_reply_is_cut_at_its_stop_id_or_string():
    def read(text, stops=(), stopped=False):
        renderer = renderer_of("no_tools", stops=stops)
        ids = renderer.tokenizer.encode(text)
        reply = renderer.parse(Prompt([0]), ids, [0.0] * len(ids), stopped)
        return reply.text, reply.finish_reason

    assert read("left down<|end|>") == read("left down<|start|>", stopped=True) == ("left down", "stop")
    assert read("left down", ["down"]) == ("left ", "stop")
    assert read("left down") == ("left down", "length")


def test_an_extended_prompt_counts_in_full_against_the_context():
    game = Chat(0, ConversationOptions())
    first = len(renderer_of("no_tools").prompt(Request(game.prompt(), game)).ids)
    with pytest.raises(ContextFull, match=f"has {first} tokens and at most {first - 1} fit"):
        renderer_of("no_tools", most=first - 1).prompt(Request(game.prompt(), game))
    assert len(play(renderer_of("no_tools", most=first + 60), *["one"] * 5, game=Chat).turns) == 2
