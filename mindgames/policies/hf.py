"""A transformers model in this process, as a policy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer
from transformers.utils import cached_file, find_adapter_config_file

from mindgames.core import ContextFull, InputError, Reply, Request, Sampling
from mindgames.policies.adapters import VOCABULARIES, base_of, chat_template, has_tokenizer
from mindgames.policies.batch import BatchPolicy, turn_seed
from mindgames.policies.folders import checked_model
from mindgames.policies.readers import Opening
from mindgames.policies.renderer import Prompt, Renderer
from mindgames.policies.sampler import context_length, sample
from mindgames.policies.template import Template


class HfPolicy(BatchPolicy):
    """`name` is a Hub id, a model's folder, a LoRA adapter's or a training run's.

    Settings left out mean the model's own distribution (temperature 1, no cut-off), whatever its
    `generation_config.json` says: a trainer rewrites that file, and checkpoints must be sampled alike to be compared.
    Each turn's chance comes from its deal, repeat and number, so an evaluation repeats however it is batched.
    """

    def __init__(self, name: str, sampling: Sampling | None = None, *, device: Any = "auto") -> None:
        super().__init__(f"hf:{name}", self._reply_to_all)
        self.sampling = sampling or Sampling()
        self.model, self.tokenizer = _load(name, device)
        ends = self.model.generation_config.eos_token_id
        stop_ids = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
        template = Template(self.tokenizer, self.sampling.thinking)
        self._renderer = Renderer(template, stop_ids, self.sampling.stop, context_length(self.model) - 1)
        self._sample = partial(sample, decode=self.tokenizer.decode, opening=Opening())

    def _reply_to_all(self, requests: list[Request]) -> list[Reply | Exception]:
        renderer, prompts, replies = self._renderer, dict[int, Prompt](), dict[int, Reply | Exception]()
        for index, request in enumerate(requests):
            try:
                prompts[index] = renderer.prompt(request)
            except ContextFull as full:
                replies[index] = full
        ids, seeds = [prompt.ids for prompt in prompts.values()], [turn_seed(requests[index]) for index in prompts]
        sampled = self._sample(self.model, ids, self.sampling, renderer.stop_ids, seeds=seeds)
        for (index, prompt), tokens in zip(prompts.items(), sampled, strict=True):
            replies[index] = replace(renderer.parse(prompt, tokens.reply, tokens.logprobs), tokens=None)
        return [replies[index] for index in range(len(requests))]


def find_model(name: str) -> tuple[str, str | None, Any]:
    """The model to load, any adapter to lay on it, and the tokenizer. No weights are read."""
    name = checked_model(name)
    with _loading(name):
        adapter = find_adapter_config_file(name)
        base = base_of(Path(adapter).parent) if adapter else name
        tokenizer = adapters_tokenizer(name, base) if adapter else AutoTokenizer.from_pretrained(name)
        if not tokenizer.chat_template:
            raise ValueError("its tokenizer has no chat template, so choose an instruction-tuned model")
    return base, adapter and name, tokenizer


def adapters_tokenizer(name: str, base: str) -> Any:
    """An adapter may bring a tokenizer, a chat template alone, or neither. The rest is its base's."""
    names = (*VOCABULARIES, "tokenizer_config.json", "chat_template.jinja")
    files = [file for each in names if (file := cached_file(name, each, _raise_exceptions_for_missing_entries=False))]
    folder = Path(files[0]).parent if files else None
    tokenizer = AutoTokenizer.from_pretrained(name if folder and has_tokenizer(folder) else base)
    own = chat_template(folder) if folder else None
    tokenizer.chat_template = own or tokenizer.chat_template or AutoTokenizer.from_pretrained(base).chat_template
    return tokenizer


def loader_for(adapter: str) -> Any:
    """The class that gives an adapter's base the layers that it names. PEFT only warns of weights that fit none.

    ms-swift and vLLM hold Qwen3.5's text model inside a wrapper with a vision tower, which a causal LM leaves out.
    """
    from peft import load_peft_weights

    is_wrapped = any(".language_model." in name for name in load_peft_weights(adapter, "cpu"))
    return AutoModelForImageTextToText if is_wrapped else AutoModelForCausalLM


def _load(name: str, device: Any) -> tuple[Any, Any]:
    base, adapter, tokenizer = find_model(name)
    with _loading(name):
        on_gpu = torch.cuda.is_available() and not str(device).startswith("cpu")
        placement = {"dtype": "auto", "device_map": device} if on_gpu else {"dtype": torch.float32}
        model = (loader_for(adapter) if adapter else AutoModelForCausalLM).from_pretrained(base, **placement)
        if adapter:
            from peft import PeftModel

            model = PeftModel.from_pretrained(model, adapter)
    return model.eval(), tokenizer


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load {name}: {str(error).strip().splitlines()[0]}") from None
