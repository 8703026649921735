"""A model's own chat template. What it can do is found by trying it, since its source may say anything."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from os.path import commonprefix
from typing import Any, NamedTuple

from jinja2 import TemplateError

from mindgames.core import InputError, Message, tool_call
from mindgames.core.calls import answering, assistant_message, read_calls
from mindgames.core.text import THOUGHT_MARKER, split_thinking
from mindgames.core.tools import Schema
from mindgames.policies.tool_forms import BARE_JSON, for_templates, in_plain_form, with_plain_calls

_RULES, _ASKED, _SAID, _RESULT, _DESCRIBED = (f"probe{name}" for name in ("rules", "asked", "said", "result", "tool"))
_OPENING: list[Message] = [{"role": "system", "content": _RULES}, {"role": "user", "content": _ASKED}]
_CALL = tool_call("probe", text=_SAID)
_PARAMETERS = {"type": "object", "properties": {"text": {"type": "string", "description": ""}}, "required": ["text"]}
_TOOLS = [{"type": "function", "function": {"name": "probe", "description": _DESCRIBED, "parameters": _PARAMETERS}}]


class _ToolForm(NamedTuple):
    schema: dict[str, Any] | None  # for the parser of transformers. None where calls are in the plain form already
    one_call_each: bool


class Template:
    prefix = ""  # the start of every reply, where a prompt already ends with it

    def __init__(self, tokenizer: Any, thinking: bool | None = None) -> None:
        self.tokenizer = tokenizer
        self._switches = {} if thinking is None else {"enable_thinking": thinking}
        source = self._source = str(tokenizer.chat_template)
        special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        self._special = _any_of(special)
        self._markup = _any_of(special | set(re.findall(r"</?\w+>|\[/?[A-Z_]{3,}\]", source)))
        self._closers = {marker[0] for marker in THOUGHT_MARKER.finditer(source) if marker["close"]}

    def text(self, messages: list[Message], tools: Sequence[Schema] = ()) -> str:
        """What the model reads before its reply."""
        if messages[-1].get("name") == "raw_text":  # it is continued as it stands, after any start-of-text token
            return self.tokenizer.decode(self.tokenizer.encode("")) + "\n\n".join(each["content"] for each in messages)
        messages, form = list(map(self._inert, messages)), self.tool_form if tools else None
        if form:
            messages = for_templates(messages, form.one_call_each)
        elif tools or any(message["role"] == "tool" for message in messages):
            messages = in_plain_form(messages, tools)
        try:
            return self._write(self._with_rules(messages), tools if form else ())
        except TemplateError as error:
            raise InputError(f"the model's chat template refuses this game's messages: {error}") from None

    def after_reply(
        self, said: Message, new: list[Message], tools: Sequence[Schema], replies: Sequence[str]
    ) -> str | None:
        """The text between a reply and the next, from the token that ends a turn. It takes no longer late in a game.

        None if the template would now write the earlier text otherwise: it drops the reasoning of `replies`, or moves
        the rules.
        """
        closed = (reply for reply in replies if any(closer in reply for closer in self._closers))
        thinker = next((reply for reply in closed if split_thinking(reply)[0]), "")
        stand_in: Message = {"role": "assistant", "content": f"{thinker}{_SAID}"}
        if calls := said.get("tool_calls"):
            marked = [call | {"function": call["function"] | {"arguments": f'{{"text": "{_SAID}"}}'}} for call in calls]
            stand_in["tool_calls"] = marked
        offered = _TOOLS if tools else ()
        text = self.text([*_OPENING, stand_in, *new], offered)
        before, _, after = text.rpartition(_SAID)
        is_kept = before.startswith(self._heads[bool(tools)]) and split_thinking(thinker)[0] in before
        if not (is_kept and self.end and self.end in after) or any(_SAID in message["content"] for message in new):
            return None
        return after[after.index(self.end) :]

    def ends_turn(self, token: str) -> bool:
        """Llama 3 has a second token for that, with which it ends a call."""
        return token == self.end or (token in self._source and bool(self._special.fullmatch(token)))

    def with_plain_calls(self, reply: str) -> str:
        form = self.tool_form
        return with_plain_calls(self.tokenizer, reply, form.schema) if form and form.schema else reply

    @cached_property
    def end(self) -> str | None:
        """The token that ends a reply."""
        text = self.text([*_OPENING, {"role": "assistant", "content": _SAID}, {"role": "user", "content": _RESULT}])
        found = self._special.search(text.partition(_SAID)[2].partition(_RESULT)[0])
        return found[0] if found else None

    @cached_property
    def tool_form(self) -> _ToolForm | None:
        """None, for the plain form, unless the template shows tools and results, and its calls can be read back."""
        asked, called = self._probe(0), self._probe(1)
        if not (_DESCRIBED in asked and _RESULT in called and self.end):
            return None
        written = called[len(commonprefix([asked, called])) :].partition(self.end)[0]
        for schema in (None, getattr(self.tokenizer, "response_schema", None), BARE_JSON):
            calls = read_calls(with_plain_calls(self.tokenizer, written, schema) if schema else written)
            if [call[:3] for call in calls] == [read_calls(_CALL)[0][:3]]:
                return _ToolForm(schema, one_call_each=self._probe(2).count(_SAID) < 2)
        return None

    def _probe(self, calls: int) -> str:
        said = assistant_message(_CALL * calls, 0, has_tools=True)
        messages = [*_OPENING, said, *answering(said, [], _RESULT)] if calls else _OPENING
        with suppress(TemplateError, TypeError):
            return self._write(self._with_rules(for_templates(messages, one_call_each=False)), _TOOLS)
        return ""

    @cached_property
    def _heads(self) -> list[str]:
        """A first prompt up to the user's words, without tools and with them."""
        return ["".join(self.text(_OPENING, tools).partition(_ASKED)[:2]) for tools in ((), _TOOLS)]

    def _with_rules(self, messages: list[Message]) -> list[Message]:
        """Where the template has no system role, the user says the rules."""
        if messages[0]["role"] != "system" or len(messages) == 1 or self._has_system_role:
            return messages
        system, first, *rest = messages
        return [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]

    @cached_property
    def _has_system_role(self) -> bool:
        """Some templates refuse a system message, and others drop it without a word."""
        with suppress(TemplateError):
            return _RULES in self._write(_OPENING, ())
        return False

    def _write(self, messages: list[Message], tools: Sequence[Schema]) -> str:
        settings = {"tools": list(tools) or None, "tokenize": False, "add_generation_prompt": True}
        return self.tokenizer.apply_chat_template(messages, **settings, **self._switches)

    def _inert(self, message: Message) -> Message:
        """Only the template may begin or end a turn, so a space goes into any of its markers that a message holds."""

        def broken(text: str) -> str:
            markers = self._markup if message["role"] == "tool" else self._special
            return markers.sub(lambda marker: f"{marker[0][0]} {marker[0][1:]}", text)

        calls = [
            call | {"function": call["function"] | {"arguments": broken(call["function"]["arguments"])}}
            for call in message.get("tool_calls", ())
        ]
        return message | {"content": broken(message["content"])} | ({"tool_calls": calls} if calls else {})


def _any_of(markers: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(markers, key=len, reverse=True))) or "(?!)")
