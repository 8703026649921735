"""One turn on a vLLM engine of ms-swift's, from ids to ids."""

import random
from dataclasses import replace
from typing import Any

from vllm.sampling_params import RequestOutputKind

from mindgames.core import Reply
from mindgames.policies.renderer import Prompt, Renderer
from mindgames.rl.packed import packed
from mindgames.runtime import pulse
from mindgames.swift.rendering import context_of


def sampling_params(engine: Any, request_config: Any, prompt: Prompt, seed: int | str | None = None) -> Any:
    seed = random.Random(seed).getrandbits(48) if isinstance(seed, str) else seed
    room = context_of(engine) - len(prompt.ids)
    config = replace(request_config, max_tokens=min(request_config.max_tokens or room, room), logprobs=True, seed=seed)
    params = engine._prepare_generation_config(config)
    engine._add_stop_words(params, config)
    # A stop word of one token is already among the stop ids. With no other, vLLM need not decode as it samples.
    params.stop = [word for word in params.stop if not engine._get_stop_token_ids([word])]
    params.detokenize = bool(params.stop)
    params.output_kind = RequestOutputKind.FINAL_ONLY
    return params


def read_output(renderer: Renderer, prompt: Prompt, output: Any) -> Reply:
    pulse.beat()
    completion = output.outputs[0]
    if completion.finish_reason not in ("stop", "length"):
        raise RuntimeError(f"vLLM ended a reply with {completion.finish_reason!r}")
    ids = list(completion.token_ids)
    logprobs = [options[token].logprob for token, options in zip(ids, completion.logprobs, strict=True)]
    reply = renderer.parse(prompt, ids, logprobs, stopped=completion.finish_reason == "stop")
    return replace(reply, tokens=packed(prompt.ids[prompt.earlier :], ids, logprobs, prompt.earlier))
