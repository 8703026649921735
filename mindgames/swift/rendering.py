"""The renderer for one of ms-swift's engines. It uses the model's own chat template, unless flags ask for another."""

from collections.abc import Sequence
from copy import copy
from typing import Any

from mindgames.core import InputError, Message
from mindgames.core.tools import Schema
from mindgames.policies.renderer import Renderer
from mindgames.policies.template import Template
from mindgames.swift.flags import PROMPT_FLAGS

PROBE = [{"role": "system", "content": "Rules."}, {"role": "user", "content": "View."}]


class SwiftTemplate(Template):
    """One of ms-swift's templates. Tools take the plain form in it."""

    tool_form = None

    def __init__(self, template: Any, thinking: bool) -> None:
        super().__init__(template.tokenizer)
        self.prefix = template.response_prefix or ""
        self._template = copy(template)
        self._template.max_length = None  # ms-swift would cut a long prompt from the left, where the rules are
        self._template.enable_thinking = thinking
        self._template.set_mode("vllm")

    def write(self, messages: list[Message], tools: Sequence[Schema]) -> str:
        chat = [{"role": message["role"], "content": message["content"]} for message in messages]
        return self.tokenizer.decode(self._template.encode({"messages": chat})["input_ids"])


def engine_renderer(
    engine: Any, argv: Sequence[str], max_prompt: int | None, stop: Sequence[str] | None, thinking: bool | None = None
) -> Renderer:
    template, room = engine.template, context_of(engine) - 1
    stop_words = [*(stop or []), *template.template_meta.stop_words]
    stop_ids = [*engine._get_stop_token_ids(stop_words), template.tokenizer.eos_token_id]
    chosen = choose_template(template, template.enable_thinking if thinking is None else thinking, argv)
    return Renderer(chosen, stop_ids, tuple(stop or ()), min(max_prompt or room, room))


def context_of(engine: Any) -> int:
    return engine.max_model_len or engine.model_info.max_model_len or 8192


def choose_template(template: Any, thinking: bool, argv: Sequence[str]) -> Template:
    """ms-swift's `template` if the model has none, or if a flag in `argv` asks for it and that changes the prompts."""
    asks_for_own = template.template_backend == "jinja"
    if asks_for_own and template.response_prefix:
        raise InputError("--response_prefix has no effect with --template_backend jinja; leave one of them out")
    own, theirs = Template(template.tokenizer, thinking), SwiftTemplate(template, thinking)
    if not template.tokenizer.chat_template:
        return theirs
    return own if asks_for_own or not template_flags(argv) or _writes_alike(own, theirs) else theirs


def template_flags(argv: Sequence[str]) -> list[str]:
    """The prompt flags that were typed, since ms-swift fills in the rest. `--system` is the games' own setting."""
    typed = {word.partition("=")[0] for word in argv} - {"--system"}
    return [flag for name in PROMPT_FLAGS if (flag := f"--{name}") in typed]


def _writes_alike(own: Template, theirs: Template) -> bool:
    return all(Renderer(own).start(chat) == Renderer(theirs).start(chat) for chat in (PROBE, PROBE[1:]))
