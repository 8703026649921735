"""From messages to a model's text, and from its tokens back to a reply. Needs a tokenizer and no torch."""

from collections.abc import Collection, Sequence
from typing import Any

from mindgames.core import Message, Reply, Tokens, Usage


def render(tokenizer: Any, messages: list[Message], thinking: bool | None = None) -> str:
    """The text that a model reads before its reply."""
    switches = {} if thinking is None else {"enable_thinking": thinking}
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **switches)


def read_reply(tokenizer: Any, tokens: Tokens, stop_ids: Collection[int], stops: Sequence[str] = ()) -> Reply:
    """What was sampled, without its stop id and cut at the first stop string."""
    ended = bool(tokens.reply) and tokens.reply[-1] in stop_ids
    whole = text = tokenizer.decode(tokens.reply[:-1] if ended else tokens.reply)
    for stop in stops:
        text = text.partition(stop)[0]
    usage = Usage(prompt_tokens=len(tokens.prompt), completion_tokens=len(tokens.reply))
    return Reply(text, finish_reason="stop" if ended or text != whole else "length", usage=usage)
