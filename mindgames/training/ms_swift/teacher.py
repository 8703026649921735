"""What `--teacher_model` names: where it lies, what ms-swift is to load, and whether it suits the student."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mindgames.core import InputError
from mindgames.policies.adapters import base_of, cached_adapter, fetch_adapter, is_adapter, same_model
from mindgames.policies.folders import checked_model, model_in
from mindgames.runs.recipe import Recipe
from mindgames.swift.flags import listed
from mindgames.swift.limits import refuse_other_tokens
from mindgames.training.ms_swift import commands
from mindgames.training.ms_swift.preflight import ModelFacts, model_facts


def pinned(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The teacher's folders as a recipe keeps them, so that a resume from anywhere finds the same ones."""

    def pin(name: Any) -> Any:
        return os.path.abspath(folder) if os.path.isdir(folder := os.path.expanduser(model_in(str(name)))) else name

    found = {"teacher_model": pin(flags["teacher_model"])} if flags.get("teacher_model") else {}
    adapters = list(map(pin, listed(flags.get("teacher_adapters"))))
    return found | ({"teacher_adapters": adapters} if adapters else {})


def fetch_teacher(recipe: Recipe) -> None:
    """An adapter on the Hub says only in its files which model it lies on."""
    if (name := recipe.swift.get("teacher_model")) and commands.allows_hf(recipe):
        fetch_adapter(str(name))


@dataclass(frozen=True)
class Teacher:
    model: str  # a whole one
    adapters: list[str]
    is_own_base: bool  # the student without its adapter, which takes no more memory
    recipe: Recipe

    @classmethod
    def of(cls, recipe: Recipe, student: str) -> Self | None:
        """`student` is the whole model that GRPO loads."""
        if not (model := recipe.swift.get("teacher_model")):
            return None
        if not isinstance(model, str):
            raise InputError("--teacher_model takes one value: a model's folder, a training folder or an id on the Hub")
        adapters = list(map(str, listed(recipe.swift.get("teacher_adapters"))))
        if adapter := Path(model) if is_adapter(model) else cached_adapter(model):
            if adapters or recipe.swift.get("teacher_model_revision"):
                raise InputError(f"the teacher {model} is an adapter; give it as --teacher_adapters, beside its base")
            model, adapters = base_of(adapter), [str(adapter)]
        is_own_base = recipe.tuner == "lora" and not adapters and same_model(model, student)
        return cls(student if is_own_base else model, adapters, is_own_base, recipe)  # ms-swift compares the spellings

    @property
    def flags(self) -> dict[str, Any]:
        return {"teacher_model": self.model} | ({"teacher_adapters": self.adapters} if self.adapters else {})

    def facts(self, *, offline: bool) -> ModelFacts:
        """With `offline` the run may be meant for another machine, which has the folders."""
        revision, uses_hf = self.recipe.swift.get("teacher_model_revision"), commands.allows_hf(self.recipe)
        try:
            for name in (name for name in (self.model, *self.adapters) if os.path.isdir(name) or not offline):
                checked_model(name)
            for name in (name for name in self.adapters if os.path.isdir(name) and not is_adapter(name)):
                raise InputError(f"{name} is no adapter; name it with --teacher_model")
            return model_facts(self.model, offline=offline, revision=revision, uses_hf=uses_hf)
        except InputError as error:
            raise InputError(f"the teacher cannot be loaded: {error}") from None

    def check(self, student: ModelFacts, *, offline: bool) -> None:
        """Check the teacher against the student by the files at hand. The trainer compares the whole tokenizers."""
        if self.is_own_base:
            return
        own = self.facts(offline=offline)
        if own.tokenizer and student.tokenizer:
            theirs = own.tokenizer.get_vocab()  # less any last tokens that only tokenizer_config.json adds
            ours = {token: number for token, number in student.tokenizer.get_vocab().items() if number < len(theirs)}
            refuse_other_tokens(ours, theirs, self.model)
        needed = commands.context(self.recipe, student.context)
        if own.context and own.context < needed and "rope_scaling" not in self.recipe.swift:
            raise InputError(
                f"the teacher's context holds {own.context} tokens, and a prompt with its reply may have {needed};"
                " lower max_length or sampling.max_tokens"
            )
