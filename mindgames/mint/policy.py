"""The weights on the server, as a policy."""

import random
from dataclasses import dataclass, replace
from typing import Any

from mindgames.core import ContextFull, Message, Policy, Reply, Request, Sampling
from mindgames.mint.remote import Remote
from mindgames.policies.batch import turn_seed
from mindgames.policies.chat import read_reply, render


def prompt_ids(remote: Remote, messages: list[Message], sampling: Sampling) -> list[int]:
    text = render(remote.tokenizer, messages, sampling.thinking)
    return remote.tokenizer.encode(text, add_special_tokens=False, verbose=False)


@dataclass
class MintPolicy(Policy):
    """MinT ignores a sampling seed. For a server that takes one, `salt` and the turn's place give each turn its own."""

    remote: Remote
    sampler: Any
    sampling: Sampling
    salt: str

    def __post_init__(self) -> None:
        self.name = f"mint:{self.remote.recipe.model}"

    async def reply(self, request: Request) -> Reply:
        tokenizer, limit = self.remote.tokenizer, self.remote.recipe.max_length
        prompt = prompt_ids(self.remote, request.messages, self.sampling)
        if len(prompt) > limit:
            raise ContextFull(f"the prompt has {len(prompt)} tokens and at most {limit} fit")
        seed = random.Random(f"{self.salt}:{turn_seed(request)}").getrandbits(31)
        tokens, stop_reason = await self.remote.sample(self.sampler, prompt, self.sampling, seed)
        # A model may end on any of several special tokens, and its tokenizer names only one as `eos`.
        ends = tokenizer.all_special_ids if stop_reason == "stop" else ()
        reply = read_reply(tokenizer, tokens, ends, self.sampling.stop)
        return replace(reply, finish_reason=stop_reason, tokens=tokens)
