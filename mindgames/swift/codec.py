"""Between a turn's text and token ids, by ms-swift's template. Every sampler uses it, so all give the same turns."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import lru_cache
from typing import Any

from mindgames.core import ContextFull, Message, Reply, Tokens, Usage
from mindgames.policies.chat import raw_text, with_opener
from mindgames.runtime import pulse

_BESIDE = ThreadPoolExecutor(max_workers=1)


class Codec:
    def __init__(
        self, template: Any, context: int, max_prompt: int | None, stop_ids: list[int], thinking: bool | None = None
    ) -> None:
        self._template = copy(template)
        self._template.max_length = None  # ms-swift would cut a long prompt from the left, where the rules are
        self._template.set_mode("vllm")
        if thinking is not None:
            self._template.enable_thinking = thinking
        # ms-swift tokenizes the template's suffix again for every prompt.
        self._template._tokenize = lru_cache(maxsize=16)(self._template._tokenize)
        self._max_prompt = min(max_prompt or context, context - 1)
        self._encode = lru_cache(maxsize=1024)(self._encode_once)  # the games of a group often ask the same
        self.context = context
        self.stop_ids = stop_ids

    def prompt_ids(self, messages: list[Message]) -> list[int]:
        if raw := raw_text(self._template.tokenizer, messages):
            ids = self._template.tokenizer.encode(raw, add_special_tokens=False)
        else:
            ids = self._encode(tuple((message["role"], message["content"]) for message in messages))
        if len(ids) > self._max_prompt:
            raise ContextFull(f"the prompt has {len(ids)} tokens and at most {self._max_prompt} fit")
        return ids

    async def prompt_ids_beside(self, messages: list[Message]) -> list[int]:
        """Most of the time goes to the tokenizer, which lets an event loop run while it works in another thread."""
        return await asyncio.get_running_loop().run_in_executor(_BESIDE, self.prompt_ids, messages)

    def reply(self, tokens: Tokens, finish_reason: str) -> Reply:
        pulse.beat()
        ended = bool(tokens.reply) and tokens.reply[-1] in self.stop_ids
        text = self._template.decode_generate_ids(list(tokens.reply[:-1] if ended else tokens.reply))
        text = with_opener(self._template.tokenizer, tokens.prompt, text)
        usage = Usage(prompt_tokens=len(tokens.prompt), completion_tokens=len(tokens.reply))
        return Reply(text, finish_reason=finish_reason, usage=usage, tokens=tokens)

    def _encode_once(self, messages: tuple[tuple[str, str], ...]) -> list[int]:
        chat = [{"role": role, "content": content} for role, content in messages]
        return self._template.encode({"messages": chat})["input_ids"]


def engine_codec(
    engine: Any, max_prompt: int | None, stop: Sequence[str] | None, thinking: bool | None = None
) -> Codec:
    """The codec of any of ms-swift's engines."""
    template = engine.template
    stop_words = [*(stop or []), *template.template_meta.stop_words]
    stop_ids = [*engine._get_stop_token_ids(stop_words), template.tokenizer.eos_token_id]
    context = engine.max_model_len or engine.model_info.max_model_len or 8192
    return Codec(template, context, max_prompt, stop_ids, thinking)
