"""Training writes prompts with ms-swift's template, and evaluation with the model's own. They must agree to the id."""

import sys
from os.path import commonprefix
from typing import Any

from swift.arguments import BaseArguments
from swift.utils import parse_args
from transformers import AutoTokenizer

from mindgames.core import InputError, Message
from mindgames.policies.chat import render
from mindgames.swift.codec import Codec
from mindgames.swift.flags import PROMPT_FLAGS, arguments
from mindgames.swift.identify import model_flags

Words = dict[str, list[str]]
Chats = list[list[Message]]
_SHOWN_TOKENS = 8


def check_prompts(
    model: str, flags: Words, thinking: bool, prompts: Chats, evaluates: bool, thinking_name: str
) -> None:
    """`flags` holds the words of each flag that bears on the model. The advice of a refusal has been tried.

    A run with no evaluations is refused only for a model that always thinks, which would be trained not to.
    """
    found = _difference(model, flags, thinking, prompts, ending="" if evaluates else "<think>")
    chosen = [name for name in flags if name in PROMPT_FLAGS]
    if not found or (chosen and not evaluates):
        return
    plain = {name: words for name, words in flags.items() if name not in chosen}
    if chosen and not _difference(model, plain, thinking, prompts):
        cure = f"leave out --{' and --'.join(chosen)}, or set evaluation.episodes=0"
    elif not _difference(model, flags, not thinking, prompts):
        cure = f"set {thinking_name}={str(not thinking).lower()}"
    elif not evaluates:
        return
    elif not _difference(model, plain | {"jinja": ["--template_backend", "jinja"]}, thinking, prompts):
        cure = f"add --template_backend jinja{''.join(f', and leave out --{name}' for name in chosen)}"
    else:
        cure = "set evaluation.episodes=0, and use trainer.eval_every"
    raise InputError(f"training would not give the model the tokens that its own chat template does: {found}; {cure}")


def _difference(model: str, flags: Words, thinking: bool, prompts: Chats, ending: str = "") -> str | None:
    """Counts only the prompts that the model's own template gives this `ending`."""
    words = [*arguments({"model": model, "enable_thinking": thinking}), *sum(flags.values(), [])]
    try:
        args, _ = parse_args(BaseArguments, words + model_flags(words))
        codec = Codec(args.get_template(), sys.maxsize, None, [])
    except ImportError as error:
        raise InputError(f"ms-swift cannot load {model} without a package: {str(error).splitlines()[0]}") from None
    except (KeyError, ValueError) as error:
        raise InputError(f"ms-swift cannot write prompts for {model}: {str(error).splitlines()[0][:200]}") from None
    tokenizer: Any = AutoTokenizer.from_pretrained(args.model_dir)
    if not tokenizer.chat_template:
        return None if ending else "it has none"
    for messages in prompts:
        trained, text = codec.prompt_ids(messages), render(tokenizer, messages, thinking)
        own = tokenizer(text, add_special_tokens=False)["input_ids"]
        if trained != own and text.rstrip().endswith(ending):
            same = len(commonprefix([trained, own]))
            start = max(same - _SHOWN_TOKENS // 2, 0)
            ours, theirs = (tokenizer.decode(ids[start : same + _SHOWN_TOKENS]) for ids in (trained, own))
            return f"{ours!r} in place of {theirs!r}"
    return None
