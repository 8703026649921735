"""Whether ms-swift can read a model, and would prompt it as the recipe and the evaluations do."""

from typing import Any

from swift.arguments import BaseArguments
from swift.utils import parse_args

from mindgames.core import InputError
from mindgames.core.text import opened_thought
from mindgames.swift.identify import model_flags
from mindgames.swift.rendering import PROBE, SwiftTemplate, choose_template, template_flags


def check_prompts(words: list[str], evaluates: bool, thinking_name: str) -> None:
    """`words` are the flags that bear on the model."""
    theirs = _swift_template(words)
    chosen = choose_template(theirs, theirs.enable_thinking, words)
    if not isinstance(chosen, SwiftTemplate):
        if not theirs.enable_thinking and opened_thought(chosen.text(PROBE)):
            raise InputError(f"this model always thinks, whatever its template is told; set {thinking_name}=true")
    elif evaluates:
        cure = "set evaluation.episodes=0, and use trainer.eval_every"
        if not theirs.tokenizer.chat_template:
            raise InputError(f"the evaluations use the model's own chat template, and it has none; {cure}")
        raise InputError(
            "the evaluations use the model's own chat template, and training would write other prompts;"
            f" leave out {' and '.join(template_flags(words))}, or {cure}"
        )


def _swift_template(words: list[str]) -> Any:
    try:
        args, _ = parse_args(BaseArguments, words + model_flags(words))
        return args.get_template()
    except ImportError as error:
        raise InputError(f"ms-swift cannot load this model without a package: {str(error).splitlines()[0]}") from None
    except (KeyError, ValueError) as error:
        raise InputError(f"ms-swift cannot write prompts for this model: {str(error).splitlines()[0][:200]}") from None
