"""What a training folder may publish, and the cards that describe a model or a dataset on the Hub."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from mindgames.core.errors import InputError, validate
from mindgames.core.files import read_json, read_jsonl
from mindgames.core.yaml_text import parse_yaml
from mindgames.datasets.rows import deal_from_row
from mindgames.evaluation.compare import compare
from mindgames.evaluation.folder import RUN_FILE
from mindgames.evaluation.summary import Summary
from mindgames.policies.adapters import ADAPTER_CONFIG, is_adapter
from mindgames.policies.folders import MODEL_MARKER, TOKENIZER_FILES
from mindgames.policies.manifest import damage
from mindgames.publishing.repeat import eval_command
from mindgames.reports.markdown import code, fenced, table
from mindgames.reports.sources import stage_summaries
from mindgames.rl.record import read_steps
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import Recipe
from mindgames.runtime.vllm_server import vllm_lora_rank
from mindgames.terminal import plain

CARD_FILE = "README.md"
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin", "adapter_model.safetensors", "adapter_model.bin")
# Only what loading needs. A checkpoint also holds the optimiser's state and the trainer's arguments.
_BESIDE_WEIGHTS = (
    *("*.index.json", "config.json", "generation_config.json", ADAPTER_CONFIG, "*processor_config.json"),
    *(*TOKENIZER_FILES, "modeling_*.py", "configuration_*.py"),
)
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_TOKEN = re.compile(r"\b(hf_[A-Za-z0-9]{30,}|sk-[\w-]{20,}|wandb_v1_\w{20,})")
_ADDRESS = re.compile(r"""(?:[:,-] |\[)['"]?https?://\S+""", re.IGNORECASE)  # as a value, and not within a text
_IN_AN_ADDRESS = re.compile(r"""(?<=://)[^/]+(?=@)|(?<==)(?<![?&]api-version=)[^&]+?(?=&|['"]?[,\]}]*$)""")
# A recipe holds these as absolute paths, even if the user typed relative ones or named a link.
_RESOLVED = re.compile(r"^( *)(?:teacher_model|teacher_adapters|checkpoint):.*(?:\n\1[ -].*)*", re.MULTILINE)
_FOLDERS_ABOVE = re.compile(r"""(?<=[ '"\[])/(?:(?!\n *- |,\s)[\s\S])*/""")  # within one item, which may wrap
_MAX_LINE_CHARS = 64_000_000


def model_files(model: Path) -> list[Path]:
    """The weights of a run's model, and the files that loading them needs."""
    weights = {file for pattern in WEIGHTS for file in model.glob(pattern)}
    if not weights:
        raise InputError(f"{model} holds no weights; finish the run with the `mindgames train` command that began it")
    if (model / MODEL_MARKER).exists() and (problem := damage(model / MODEL_MARKER)):
        raise InputError(f"{model} is damaged: {problem}; the `mindgames train` command that began it writes it again")
    return sorted(weights | {file for pattern in _BESIDE_WEIGHTS for file in model.glob(pattern) if file.is_file()})


def recipe_text(folder: TrainingFolder) -> str:
    return _without_secrets(folder.recipe.read_text(encoding="utf-8-sig")) if folder.recipe.is_file() else ""


def public_recipe(folder: TrainingFolder) -> Recipe | None:
    """The recipe without its secrets. The stored one may hold a key, so only this or `recipe_text` is published."""
    if not folder.recipe.is_file():
        return None
    text = _without_secrets(folder.stored_recipe().to_yaml())
    return validate(Recipe, parse_yaml(text, folder.recipe, Recipe), str(folder.recipe))


def _without_secrets(text: str) -> str:
    """Strike out an address's password and query, anything like a key or equal to one, and resolved paths."""
    text = _RESOLVED.sub(lambda flag: _FOLDERS_ABOVE.sub("REDACTED/", flag[0]), text)
    text = _ADDRESS.sub(lambda address: _IN_AN_ADDRESS.sub("REDACTED", address[0]), text)
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and len(value) >= 16:
            text = text.replace(value, "REDACTED")
    return _TOKEN.sub("REDACTED", text)


def base_model(recipe: Recipe | None) -> str | None:
    """The Hub id of the model that training began from; None if that was a local folder."""
    name = recipe.model if recipe else ""
    return name if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not Path(name).exists() else None


def model_card(path: Path, repo: str | None = None) -> str:
    """The model's card, for the Hub's `repo`, or without one for the model where it lies."""
    folder = TrainingFolder(path)
    recipe, stages, adapter = public_recipe(folder), stage_summaries(path), is_adapter(folder.model)
    base = base_model(recipe)
    header = {
        "library_name": "peft" if adapter else "transformers",
        "pipeline_tag": "text-generation",
        "tags": ["mindgames", "grpo", "reinforcement-learning"],
    } | ({"base_model": base} if base else {})
    # A recipe may name a mix or a dataset in place of a game, and then the evaluations say what was played.
    games = [recipe.game] if recipe and recipe.game else sorted({game for s in stages.values() for game in s.games})
    subject = f" on {', '.join(map(code, games))}" if games else ""
    opening = f"{'A LoRA adapter' if adapter else 'A model'} trained{subject} with GRPO by mindgames"
    parts = [f"# {repo or code(path.name)}", opening + (f", from {code(base)}." if base else ".")]
    if recipe and recipe.parent:
        runs = (
            f"{code(_without_secrets(each.checkpoint.parent.parent.name) or '.')} at step {each.step:,}"
            for each in reversed(folder.stored_recipe().ancestors)  # the public one lacks their folders' names
        )
        parts.append(f"It is a branch of {', itself a branch of '.join(runs)}. Its steps count from there.")
    if adapter and not base:
        parts.append("The weights under this adapter were a local folder, and are not in this repository.")
    parts += [*_caveats(folder, recipe), *_scores(folder, stages), *_training(folder)]
    if recipe:
        parts += _use(folder, recipe, repo, "after" in stages) if games or folder.metrics.is_file() else []
        parts += ["## Recipe", fenced(recipe_text(folder), "yaml")]
    return _card(header, parts)


def _use(folder: TrainingFolder, recipe: Recipe, repo: str | None, is_scored: bool) -> list[str]:
    name, recipe_name = (repo, f"hf:{repo}") if repo else (str(folder.model), str(folder.recipe))
    command = eval_command(recipe, folder.after, name, recipe_name)
    does = "plays the last evaluation again" if is_scored else "evaluates the model"
    parts = ["## Use", f"This {does}. It needs any files that the recipe names.", fenced(command, "sh")]
    if is_adapter(folder.model) and (base := base_model(recipe)):
        rank = vllm_lora_rank(read_json(folder.model / ADAPTER_CONFIG).get("r", 1))
        serve = ["vllm", "serve", base, "--enable-lora", f"--max-lora-rank={rank}", "--lora-modules"]
        parts.append(f"To serve it yourself: {code(shlex.join([*serve, f'{name}={name}']))}")
    return parts


def _caveats(folder: TrainingFolder, recipe: Recipe | None) -> Iterator[str]:
    """A sentence for each way in which the scores or the recipe are not those of the weights."""
    model, after = folder.model, folder.after / RUN_FILE
    scored = read_json(after)["settings"]["policies"][0] if after.is_file() else ""
    if re.search(r"/checkpoint-\d+$", scored) and not is_adapter(model):
        yield (
            "**The scores are those of the adapter that was merged into these weights.** Loaded in 16 bits, the merge"
            f" loses part of it. To export it anew, delete {code(model.name)} and repeat the run's command."
        )
    step = read_json(model / MODEL_MARKER)["step"] if (model / MODEL_MARKER).is_file() else None
    if step and recipe and step < recipe.steps and "num_train_epochs" not in recipe.swift:
        yield f"The weights and their scores are from step {step:,}. The run was on its way to the recipe's last step."


def _scores(folder: TrainingFolder, stages: Mapping[str, Summary]) -> list[str]:
    if not stages:
        return ["## Scores", "This run has no held-out evaluation."]
    rows = {f"{stage.capitalize()} GRPO": summary for stage, summary in stages.items()}
    rows |= {code(f"bot:{bot}"): each for summary in stages.values() for bot, each in summary.baselines.items()}
    cells = [[name, f"{s.episodes:,}", f"{s.score:.2f}", f"{s.success:.1%}"] for name, s in rows.items()]
    with suppress(InputError):  # a stage or its episodes may be missing
        gain = compare(folder.before, folder.after)
        cells.insert(2, ["Gain, paired by deal", "", f"{gain.score:+.2f}", f"{gain.success:+.1%}"])
    note = "Means with 95% intervals, on held-out deals."
    for stage, summary in stages.items():
        if count := summary.endings.get("unjudged"):
            note += f" {stage.capitalize()} GRPO, the means leave out episodes that could not be judged: {count:,}."
    return ["## Scores", note, table(["Policy", "Episodes", "Score", "Success"], cells)]


def _training(folder: TrainingFolder) -> list[str]:
    steps = [line for line in read_steps(folder.metrics) if "score" in line]
    if not steps:
        return []
    columns = {"step": "d", "score": ".2f", "success": ".1%", "reward": ".2f", "invalid_rate": ".1%"}
    shown = [steps[index] for index in sorted({(len(steps) - 1) * quarter // 4 for quarter in range(5)})]
    cells = [["" if s.get(key) is None else format(s[key], form) for key, form in columns.items()] for s in shown]
    note = f"Single batches, sampled while training. {code(folder.metrics.name)} has all {len(steps):,} steps."
    return ["## Training", note, table(["Step", "Score", "Success", "Reward", "Invalid replies"], cells)]


def dataset_card(files: Mapping[str, Path], repo: str) -> str:
    """`files` maps names in the repository to local files. Each is its own configuration, since columns differ."""
    rows = []
    for name, file in files.items():
        kinds = Counter(_row_kind(row, f"{file}, line {number}") for number, row in read_jsonl(file, _MAX_LINE_CHARS))
        if not kinds:
            raise InputError(f"{file}: no rows to publish")
        rows.append([code(name), f"{kinds.total():,}", ", ".join(sorted(kinds))])
    configs = [{"config_name": re.sub(r"[^\w.-]", "_", str(Path(n).with_suffix(""))), "data_files": n} for n in files]
    header = {"tags": ["mindgames"], "task_categories": ["text-generation"], "configs": configs}
    note = "JSON Lines for mindgames. A deal is a game, its options and, if it has one, the seed that fixes it."
    return _card(header, [f"# {repo}", note, table(["File", "Rows", "Holds"], rows)])


def _row_kind(row: Mapping[str, Any], where: str) -> str:
    try:
        deal = deal_from_row(row)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if deal:
        return f"{code(deal.game)} deals"
    return "episodes" if "turns" in row else "conversations" if "messages" in row else "other rows"


def _card(header: Mapping[str, Any], parts: list[str]) -> str:
    return f"---\n{yaml.safe_dump(dict(header), sort_keys=False)}---\n\n" + plain("\n\n".join(parts)) + "\n"
