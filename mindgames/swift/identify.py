"""`--model_type` and `--template` for a model that ms-swift does not know by name, such as a fine-tune."""

import argparse
import json
from copy import deepcopy
from pathlib import Path
from typing import Any

from mindgames.core import InputError
from mindgames.swift.rendering import PROBE

_OF_A_MODEL = ("model", "model_type", "model_revision")
_OTHERS = ("template", "template_backend", "system", "use_hf")
_COMMON_TEMPLATES = ("chatml",)  # used by models of every architecture
SUPPLIED_SYSTEMS: set[str] = set()  # what this process has added as `--system`: the template's text, not the user's


def model_flags(argv: list[str]) -> list[str]:
    """The flags that a command line lacks for ms-swift to load its model and its teacher."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in (*_OF_A_MODEL, *(f"teacher_{each}" for each in _OF_A_MODEL), *_OTHERS):
        parser.add_argument(f"--{name}")
    given, _ = parser.parse_known_args(argv)
    return _student_flags(given) + _teacher_flags(given)


def _teacher_flags(given: argparse.Namespace) -> list[str]:
    from swift.model import get_matched_model_meta

    if not given.teacher_model or given.teacher_model_type or get_matched_model_meta(given.teacher_model):
        return []
    if model_type := _type_of(_folder(given.teacher_model, given.teacher_model_revision, given.use_hf)):
        return ["--teacher_model_type", model_type]
    raise InputError(f"ms-swift lists no model like {given.teacher_model}; name one with --teacher_model_type")


def _folder(model: str, revision: str | None, use_hf: str | None) -> str:
    from swift.utils import safe_snapshot_download

    from_hf = True if str(use_hf).lower() == "true" else None
    return safe_snapshot_download(model, revision=revision, download_model=False, use_hf=from_hf)


def _type_of(folder: str) -> str | None:
    from swift.model.model_meta import get_matched_model_types

    if not (file := Path(folder, "config.json")).is_file():
        raise InputError(f"{folder} holds no config.json; name a whole model, and an adapter by a flag of its own")
    config = json.loads(file.read_bytes())
    fitting = get_matched_model_types(config.get("architectures"))
    return config["model_type"] if config.get("model_type") in fitting else next(iter(fitting), None)


def _student_flags(given: argparse.Namespace) -> list[str]:
    """The template is the one that renders as the model's own chat template.

    Games take only its stop words. Rows that are not games are written by it.
    """
    from swift.model import MODEL_MAPPING, get_matched_model_meta, get_processor

    if not given.model or (given.model_type and given.template) or get_matched_model_meta(given.model):
        return []

    folder = _folder(given.model, given.model_revision, given.use_hf)
    model_type = given.model_type or _type_of(folder)
    if model_type is None:
        raise InputError(f"ms-swift lists no model like {given.model}; name one with --model_type and --template")
    words = [] if given.model_type else ["--model_type", model_type]
    if given.template:
        return words

    tokenizer = get_processor(folder, model_type=model_type)
    if not tokenizer.chat_template:
        raise InputError(f"{given.model} has no chat template; name one of ms-swift's with --template")
    of_its_type = MODEL_MAPPING[model_type].candidate_templates
    candidates = () if given.template_backend == "jinja" else (*_COMMON_TEMPLATES, *of_its_type)
    matches = {name: sum(_renders_alike(tokenizer, name, thinks) for thinks in (True, False)) for name in candidates}
    if not any(matches.values()):  # under `jinja`, ms-swift too writes prompts with the model's own template
        backend = [] if given.template_backend else ["--template_backend", "jinja"]
        return [*words, "--template", of_its_type[0], *backend]
    words += ["--template", max(matches, key=matches.__getitem__)]
    system = _default_system(tokenizer) if given.system is None else None
    SUPPLIED_SYSTEMS.update([system] if system else [])
    return [*words, "--system", system] if system else words


def _default_system(tokenizer: Any) -> str | None:
    """The system message that the model's own template supplies where a prompt has none, as SmolLM2's does."""
    with_system, without = (tokenizer.apply_chat_template(chat, tokenize=False) for chat in (PROBE, PROBE[1:]))
    before, _, after = with_system.partition(PROBE[0]["content"])
    if without.startswith(before) and without.endswith(after):
        return without[len(before) : len(without) - len(after)]
    return None


def _renders_alike(tokenizer: Any, name: str, thinking: bool) -> bool:
    from swift.template import get_template

    own = tokenizer.apply_chat_template(PROBE, add_generation_prompt=True, enable_thinking=thinking, return_dict=False)
    try:
        template = get_template(tokenizer, template_type=name, enable_thinking=thinking)
        return template.encode({"messages": deepcopy(PROBE)})["input_ids"] == own
    except Exception:  # another family's template fails in its own way on a tokenizer that lacks its tokens
        return False
