"""The weights on the server, as a policy."""

import random
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from mindgames.core import Policy, Reply, Request, Sampling
from mindgames.mint.remote import Remote
from mindgames.policies.batch import turn_seed
from mindgames.policies.renderer import Renderer
from mindgames.policies.template import Template


@lru_cache(maxsize=4)  # every episode has a policy of its own
def renderer_for(remote: Remote, thinking: bool | None, stops: tuple[str, ...]) -> Renderer:
    tokenizer = remote.tokenizer
    return Renderer(Template(tokenizer, thinking), [tokenizer.eos_token_id], stops, remote.recipe.max_length)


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
        renderer = renderer_for(self.remote, self.sampling.thinking, self.sampling.stop)
        prompt = renderer.prompt(request)
        seed = random.Random(f"{self.salt}:{turn_seed(request)}").getrandbits(31)
        tokens, stop_reason = await self.remote.sample(self.sampler, prompt.ids, self.sampling, seed)
        return renderer.parse(prompt, tokens.reply, tokens.logprobs, stopped=stop_reason == "stop")
