"""A model's own chat template. What it can do is found by trying it, since its source may say anything."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from os.path import commonprefix
from typing import Any, NamedTuple

from jinja2 import TemplateError

from mindgames.core import InputError, Message, tool_call, without_thinking
from mindgames.core.calls import answering, assistant_message, read_calls
from mindgames.core.text import THOUGHT_MARKER, split_thinking
from mindgames.core.tools import Schema
from mindgames.policies.tool_forms import Reader, for_templates, in_plain_form, read_bare_json, read_by_schema

_RULES, _ASKED, _THOUGHT, _SAID, _RESULT, _DESCRIBED = (
    f"probe{name}" for name in ("rules", "asked", "thought", "said", "result", "tool")
)
_OPENING: list[Message] = [{"role": "system", "content": _RULES}, {"role": "user", "content": _ASKED}]
_CALL = tool_call("probe", text=_SAID)
_PARAMETERS = {"type": "object", "properties": {"text": {"type": "string"}, "untyped": {}}, "required": ["text"]}
_TOOLS = [{"type": "function", "function": {"name": "probe", "description": _DESCRIBED, "parameters": _PARAMETERS}}]
_CONTROL_TOKEN = re.compile(r"<[|｜][^\s<>]+[|｜]>")  # DeepSeek's begin turns, and are not marked as special
_TAG = re.compile(r"</?\w+>|\[/?[A-Z_]{3,}\]")
_RESULT_TAGS = {"<tool_response>", "</tool_response>"}


class _ToolForm(NamedTuple):
    read: Reader | None  # None where calls are in the plain form already
    one_call_each: bool


class Template:
    prefix = ""  # the start of every reply, where a prompt already ends with it

    def __init__(self, tokenizer: Any, thinking: bool | None = None) -> None:
        self.tokenizer = tokenizer
        self._switches = {} if thinking is None else {"enable_thinking": thinking}
        source = self._source = str(tokenizer.chat_template)
        added = tokenizer.added_tokens_decoder.values()
        special = {token.content for token in added if token.special or _CONTROL_TOKEN.fullmatch(token.content)}
        turns = {token for token in special if not THOUGHT_MARKER.fullmatch(token)}
        self._special, self._markup = _any_of(turns), _any_of(special | _RESULT_TAGS | set(_TAG.findall(source)))
        self._users_markup = _any_of(turns | _RESULT_TAGS)
        self._closers = {marker[0] for marker in THOUGHT_MARKER.finditer(source) if marker["close"]}

    def text(self, messages: list[Message], tools: Sequence[Schema] = ()) -> str:
        """What the model reads before its reply."""
        if messages[-1].get("name") == "raw_text":  # it is continued as it stands, after any start-of-text token
            return self.tokenizer.decode(self.tokenizer.encode("")) + "\n\n".join(each["content"] for each in messages)
        messages, form = [self._inert(each, bool(tools)) for each in messages], self.tool_form if tools else None
        if form:
            messages = for_templates(messages, form.one_call_each)
        elif tools or any(message["role"] == "tool" for message in messages):
            messages = in_plain_form(messages, tools)
        try:
            return self.write(self._with_rules(messages), tools if form else ())
        except TemplateError as error:
            raise InputError(f"the model's chat template refuses this game's messages: {error}") from None

    def after_reply(
        self, said: Message, new: list[Message], tools: Sequence[Schema], replies: Sequence[str]
    ) -> str | None:
        """The text between a reply and the next, from the token that ends a turn. It takes no longer late in a game.

        None if the template would now write the earlier text otherwise: it drops the reasoning of `replies`, or moves
        the rules or the tools.
        """
        closed = ((reply, closer) for reply in replies for closer in self._closers if closer in reply)
        thought = next((each.replace(end, _THOUGHT + end, 1) for each, end in closed if split_thinking(each)[0]), "")
        stand_in: Message = {"role": "assistant", "content": f"{thought}{_SAID}"}
        if calls := said.get("tool_calls"):
            marked = [call | {"function": call["function"] | {"arguments": f'{{"text": "{_SAID}"}}'}} for call in calls]
            # The reply has made all of its calls, so no further one may come between their results.
            stand_in["tool_calls"] = marked[:1] if self.tool_form and self.tool_form.one_call_each else marked
        before, _, after = self.text([*_OPENING, stand_in, *new], _TOOLS if tools else ()).rpartition(_SAID)
        is_kept = all(each in before for each in (_RULES, _DESCRIBED if tools else "", _THOUGHT if thought else ""))
        if not (is_kept and self.end and self.end in after) or any(_SAID in message["content"] for message in new):
            return None
        return after[after.index(self.end) :]

    def ends_turn(self, token: str) -> bool:
        """Whether the token ends a turn. Llama 3 has a second such token, with which it ends a call."""
        return token == self.end or (token in self._source and bool(self._special.fullmatch(token)))

    def with_plain_calls(self, reply: str) -> str:
        """The reply with its calls in the form that games read. Those in its reasoning stay as they are."""
        if not (self.tool_form and self.tool_form.read and (answer := without_thinking(reply))):
            return reply
        thought, found, rest = reply.rpartition(answer)
        return thought + self.tool_form.read(answer) + rest if found else self.tool_form.read(answer)

    @cached_property
    def end(self) -> str | None:
        """The token that ends a reply."""
        text = self.text([*_OPENING, {"role": "assistant", "content": _SAID}, {"role": "user", "content": _RESULT}])
        found = self._special.search(text.partition(_SAID)[2].partition(_RESULT)[0])
        return found[0] if found else None

    @cached_property
    def tool_form(self) -> _ToolForm | None:
        """The template's own form, if it shows tools and results and its calls can be read. None is the plain form."""
        called, answered = self._probe(_CALL), self._probe(_SAID)
        if not (self.end and _DESCRIBED in called):
            return None
        written, _, rest = called[len(commonprefix([answered, called])) :].partition(self.end)
        readers: list[Reader | None] = [None, read_bare_json]
        if getattr(self.tokenizer, "response_schema", None) and (opener := self._markup.search(written)):
            readers.insert(1, partial(read_by_schema, self.tokenizer, opener[0]))
        for read in readers if _RESULT in rest else ():
            if [call[:3] for call in read_calls(read(written) if read else written)] == [read_calls(_CALL)[0][:3]]:
                return _ToolForm(read, one_call_each=self._probe(_CALL * 2).count(_SAID) < 2)
        return None

    def _probe(self, reply: str) -> str:
        """The text of an opening, this reply, and the results of its calls or else the user's next words."""
        said = assistant_message(reply, 0, has_tools=True)
        messages = [*_OPENING, said, *(answering(said, [], _RESULT) or _OPENING[1:])]
        with suppress(TemplateError, TypeError):
            return self.write(self._with_rules(for_templates(messages, one_call_each=False)), _TOOLS)
        return ""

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
            return _RULES in self.write(_OPENING, ())
        return False

    def write(self, messages: list[Message], tools: Sequence[Schema]) -> str:
        """The template itself, on messages that `text` has made fit for it."""
        settings = {"tools": list(tools) or None, "tokenize": False, "add_generation_prompt": True}
        return self.tokenizer.apply_chat_template(messages, **settings, **self._switches)

    def _inert(self, message: Message, has_tools: bool) -> Message:
        """Only the template may begin or end a turn, so a space goes into any of its markers that a message holds."""
        by_role = {"tool": self._markup, "user": self._users_markup if has_tools else self._special}
        markers = by_role.get(message["role"], self._special)

        def broken(text: str) -> str:
            return markers.sub(lambda marker: f"{marker[0][0]} {marker[0][1:]}", text)

        calls = [
            call | {"function": call["function"] | {"arguments": broken(call["function"]["arguments"])}}
            for call in message.get("tool_calls", ())
        ]
        return message | {"content": broken(message["content"])} | ({"tool_calls": calls} if calls else {})


def _any_of(markers: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(markers, key=len, reverse=True))) or "(?!)")
