"""From messages to a model's text, and from its tokens back to a reply. Needs a tokenizer and no torch."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError

from mindgames.core import InputError, Message, Reply, Tokens, Usage
from mindgames.core.text import opened_thought

_OPENER_TOKENS = 32


def render(tokenizer: Any, messages: list[Message], thinking: bool | None = None) -> str:
    """The text that a model reads before its reply. Where the template has no system role, the user says the rules."""
    if raw := raw_text(tokenizer, messages):
        return raw
    if messages[0]["role"] == "system" and len(messages) > 1 and not _has_system_role(tokenizer):
        system, first, *rest = messages
        messages = [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]
    switches = {} if thinking is None else {"enable_thinking": thinking}
    try:
        return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **switches)
    except TemplateError as error:
        raise InputError(f"the model's chat template refuses this game's messages: {error}") from None


def raw_text(tokenizer: Any, messages: list[Message]) -> str | None:
    """A prompt whose last message is named `raw_text` is continued as it stands, after any start-of-text token."""
    if messages[-1].get("name") != "raw_text":
        return None
    return tokenizer.decode(tokenizer.encode("")) + "\n\n".join(message["content"] for message in messages)


@lru_cache(maxsize=8)
def _has_system_role(tokenizer: Any) -> bool:
    """Some templates refuse a system message, and others drop it without a word."""
    probe = [{"role": "system", "content": "RULES"}, {"role": "user", "content": "view"}]
    try:
        return "RULES" in tokenizer.apply_chat_template(probe, tokenize=False, add_generation_prompt=True)
    except TemplateError:
        return False


def with_opener(tokenizer: Any, prompt: list[int], text: str) -> str:
    """A reply to a prompt that ends inside a thought begins inside it."""
    opener = opened_thought(tokenizer.decode(list(prompt[-_OPENER_TOKENS:])))
    return text if text.lstrip().startswith(opener.strip()) else opener + text


def read_reply(tokenizer: Any, tokens: Tokens, stop_ids: Collection[int], stops: Sequence[str] = ()) -> Reply:
    """What was sampled, without its stop id and cut at the first stop string."""
    ended = bool(tokens.reply) and tokens.reply[-1] in stop_ids
    whole = text = tokenizer.decode(tokens.reply[:-1] if ended else tokens.reply)
    for stop in stops:
        text = text.partition(stop)[0]
    usage = Usage(prompt_tokens=len(tokens.prompt), completion_tokens=len(tokens.reply))
    ending = "stop" if ended or text != whole else "length"
    return Reply(with_opener(tokenizer, tokens.prompt, text), finish_reason=ending, usage=usage)
