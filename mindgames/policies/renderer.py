"""From a turn's messages to token ids, and from sampled ids back to a reply. Every sampler uses it."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from mindgames.core import ContextFull, Message, Reply, Request, Tokens, Turn, Usage
from mindgames.core.text import opened_thought
from mindgames.core.tools import Schema
from mindgames.policies.template import Template

_OPENER_TOKENS = 32


class Prompt(NamedTuple):
    ids: list[int]  # all that the sampler is to read
    earlier: int = 0  # how many of them the seat's last turn ended with
    has_tools: bool = False


class Renderer:
    def __init__(
        self, template: Template, stop_ids: Collection[int] = (), stops: Sequence[str] = (), most: int | None = None
    ) -> None:
        """A reply ends at any of `stop_ids` or `stops`. A prompt may have `most` tokens."""
        self.template, self.tokenizer = template, template.tokenizer
        self.stop_ids, self._stops, self._most = frozenset(stop_ids), stops, most
        self._special_ids = {number for number, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        self._encode = lru_cache(maxsize=256)(self._encode_once)  # the games of a group often ask the same

    def prompt(self, request: Request) -> Prompt:
        """Raises `ContextFull`. A turn whose seat's last reply came with its ids goes on from those very ids."""
        tools = request.tools
        prompt = self._extend(request, tools) or Prompt(self.start(request.messages, tools), 0, bool(tools))
        if self._most and len(prompt.ids) > self._most:
            raise ContextFull(f"the prompt has {len(prompt.ids)} tokens and at most {self._most} fit")
        return prompt

    def start(self, messages: list[Message], tools: Sequence[Schema] = ()) -> list[int]:
        """The messages, written afresh."""
        return self._encode(self.template.text(messages, tools))

    def _extend(self, request: Request, tools: Sequence[Schema]) -> Prompt | None:
        if not (run := _unbroken(request.earlier)):
            return None
        said, *new = request.messages[len(request.earlier[-1].messages) :]
        replies = [turn.reply.text for turn in request.earlier[-len(run) :]]
        if (text := self.template.after_reply(said, new, tools, replies)) is None:
            return None
        ids: list[int] = []
        for tokens in run:
            ids += tokens.prompt
            ids += tokens.reply
        (closer, *added), decode = self._encode(text), self.tokenizer.decode
        if decode([closer]).strip() != self.template.end:
            return None
        # A reply that was cut off is closed here. That token is context, since the model did not choose it.
        is_closed = ids[-1] == closer or (ids[-1] in self.stop_ids and self.template.ends_turn(decode(ids[-1:])))
        return Prompt(ids + added if is_closed else [*ids, closer, *added], len(ids), bool(tools))

    def parse(self, prompt: Prompt, reply: Sequence[int], logprobs: Sequence[float], stopped: bool = False) -> Reply:
        """What was sampled, without its stop id and cut at the first stop string. Its calls take the plain form.

        A sampler says that it has `stopped` if it knows ends of its own, as a model's generation config may name.
        """
        ended = bool(reply) and (reply[-1] in self.stop_ids or (stopped and reply[-1] in self._special_ids))
        whole = text = self.tokenizer.decode(list(reply[:-1] if ended else reply))
        for stop in self._stops:
            text = text.partition(stop)[0]
        finish_reason = "stop" if stopped or ended or text != whole else "length"
        # A reply to a prompt that ends inside a thought begins inside it.
        opener = opened_thought(self.tokenizer.decode(prompt.ids[-_OPENER_TOKENS:]))
        text = (self.template.prefix or ("" if text.lstrip().startswith(opener.strip()) else opener)) + text
        return Reply(
            self.template.with_plain_calls(text) if prompt.has_tools else text,
            finish_reason=finish_reason,
            usage=Usage(prompt_tokens=len(prompt.ids), completion_tokens=len(reply)),
            tokens=Tokens(prompt.ids[prompt.earlier :], list(reply), list(logprobs), prompt.earlier),
        )

    def _encode_once(self, text: str) -> list[int]:
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if backend is not None and not (backend.truncation or backend.padding or self.tokenizer.split_special_tokens):
            return backend.encode_batch_fast([text], add_special_tokens=False)[0].ids  # it finds no offsets
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)


def _unbroken(turns: Sequence[Turn]) -> list[Tokens]:
    """The ids of the last turn, and of those before it back to the one that was written afresh."""
    run = []
    for turn in reversed(turns):
        if turn.reply.tokens is None:
            break
        run.append(turn.reply.tokens)
        if not run[-1].earlier:
            return run[::-1]
    return []
