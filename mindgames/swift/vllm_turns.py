"""One turn on a vLLM engine of ms-swift's, from ids to ids."""

import random
from dataclasses import replace
from typing import Any

from vllm.sampling_params import RequestOutputKind

from mindgames.core import Reply
from mindgames.rl.packed import packed
from mindgames.swift.codec import Codec


def sampling_params(
    engine: Any, codec: Codec, request_config: Any, prompt: list[int], seed: int | str | None = None
) -> Any:
    seed = random.Random(seed).getrandbits(48) if isinstance(seed, str) else seed
    room = codec.context - len(prompt)
    config = replace(request_config, max_tokens=min(request_config.max_tokens or room, room), logprobs=True, seed=seed)
    params = engine._prepare_generation_config(config)
    engine._add_stop_words(params, config)
    # A stop word of one token is already among the stop ids. With no other, vLLM need not decode as it samples.
    params.stop = [word for word in params.stop if not engine._get_stop_token_ids([word])]
    params.detokenize = bool(params.stop)
    params.output_kind = RequestOutputKind.FINAL_ONLY
    return params


def read_output(codec: Codec, prompt: list[int], output: Any) -> Reply:
    completion = output.outputs[0]
    if completion.finish_reason not in ("stop", "length"):
        raise RuntimeError(f"vLLM ended a reply with {completion.finish_reason!r}")
    ids = list(completion.token_ids)
    logprobs = [options[token].logprob for token, options in zip(ids, completion.logprobs, strict=True)]
    return codec.reply(packed(prompt, ids, logprobs), completion.finish_reason)
