"""`--model_type` and `--template` for a model that ms-swift does not know by name, such as a fine-tune."""

import argparse
import json
from copy import deepcopy
from pathlib import Path
from typing import Any

from mindgames.core import InputError
from mindgames.swift.rendering import PROBE

_COMMON_TEMPLATES = ("chatml",)  # used by models of every architecture
SUPPLIED_SYSTEMS: set[str] = set()  # what this process has added as `--system`: the template's text, not the user's


def model_flags(argv: list[str]) -> list[str]:
    """The words to add to a command line. The template is the one that renders as the model's own chat template.

    Games take only its stop words. Rows that are not games are written by it.
    """
    from swift.model import MODEL_MAPPING, get_matched_model_meta, get_processor
    from swift.model.model_meta import get_matched_model_types
    from swift.utils import safe_snapshot_download

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("model", "model_type", "template", "template_backend", "system", "model_revision", "use_hf"):
        parser.add_argument(f"--{name}")
    given, _ = parser.parse_known_args(argv)
    if not given.model or (given.model_type and given.template) or get_matched_model_meta(given.model):
        return []

    use_hf = True if str(given.use_hf).lower() == "true" else None
    folder = safe_snapshot_download(given.model, revision=given.model_revision, download_model=False, use_hf=use_hf)
    config = json.loads(Path(folder, "config.json").read_bytes())
    fitting = get_matched_model_types(config.get("architectures"))
    model_type = given.model_type or (config["model_type"] if config.get("model_type") in fitting else None)
    model_type = model_type or next(iter(fitting), None)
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
