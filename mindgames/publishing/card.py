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

from mindgames.core.episode import METRICS_FILE
from mindgames.core.errors import InputError
from mindgames.core.files import read_json, read_jsonl
from mindgames.core.yaml_text import parse_yaml
from mindgames.datasets.rows import deal_from_row
from mindgames.evaluation.compare import compare
from mindgames.evaluation.folder import RUN_FILE
from mindgames.policies.adapters import ADAPTER_CONFIG, is_adapter
from mindgames.policies.folders import MODEL_FOLDER, MODEL_MARKER, TOKENIZER_FILES
from mindgames.policies.manifest import damage
from mindgames.publishing.repeat import eval_command
from mindgames.reports.markdown import code, fenced, table
from mindgames.reports.sources import stage_summaries
from mindgames.rl.record import read_steps
from mindgames.runs.folder import STAGES
from mindgames.runs.recipe import RECIPE_FILE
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
_MAX_LINE_CHARS = 64_000_000


def model_files(folder: Path) -> list[Path]:
    """The weights of a training folder, and the files that loading them needs."""
    model = folder / MODEL_FOLDER
    weights = {file for pattern in WEIGHTS for file in model.glob(pattern)}
    if not weights:
        raise InputError(f"{model} holds no weights; finish the run with the `mindgames train` command that began it")
    if (model / MODEL_MARKER).exists() and (problem := damage(model / MODEL_MARKER)):
        raise InputError(f"{model} is damaged: {problem}; the `mindgames train` command that began it writes it again")
    return sorted(weights | {file for pattern in _BESIDE_WEIGHTS for file in model.glob(pattern) if file.is_file()})


def recipe_text(folder: Path) -> str:
    """The folder's recipe, with anything that looks like a key or equals one in the environment struck out."""
    file = folder / RECIPE_FILE
    text = file.read_text(encoding="utf-8-sig") if file.is_file() else ""
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and len(value) >= 16:
            text = text.replace(value, "REDACTED")
    return _TOKEN.sub("REDACTED", text)


def recipe_values(folder: Path) -> dict[str, Any]:
    values = parse_yaml(recipe_text(folder), folder / RECIPE_FILE)
    return values if isinstance(values, dict) else {}


def base_model(folder: Path) -> str | None:
    """The Hub id of the model that training began from; None if that was a local folder."""
    name = str(recipe_values(folder).get("model") or "")
    return name if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not Path(name).exists() else None


def model_card(folder: Path, repo: str | None = None) -> str:
    """For the Hub's repository, or with none for the model where it lies."""
    games = _games(folder)
    base = base_model(folder)
    adapter = is_adapter(folder / MODEL_FOLDER)
    header = {
        "library_name": "peft" if adapter else "transformers",
        "pipeline_tag": "text-generation",
        "tags": ["mindgames", "grpo", "reinforcement-learning"],
    } | ({"base_model": base} if base else {})
    subject = f" on {', '.join(map(code, games))}" if games else ""
    opening = f"{'A LoRA adapter' if adapter else 'A model'} trained{subject} with GRPO by mindgames"
    parts = [f"# {repo or code(folder.name)}", opening + (f", from {code(base)}." if base else ".")]
    if adapter and not base:
        parts.append("The weights under this adapter were a local folder, and are not in this repository.")
    parts += [*_caveats(folder), *_scores(folder), *_training(folder)]
    parts += _use(folder, repo) if games or (folder / METRICS_FILE).is_file() else []
    if recipe := recipe_text(folder):
        parts += ["## Recipe", fenced(recipe, "yaml")]
    return _card(header, parts)


def _use(folder: Path, repo: str | None) -> list[str]:
    model = folder / MODEL_FOLDER
    name, recipe = (repo, f"hf:{repo}") if repo else (str(model), str(folder / RECIPE_FILE))
    command = eval_command(recipe_values(folder), folder / STAGES["after"], name, recipe)
    does = "plays the last evaluation again" if "after" in stage_summaries(folder) else "evaluates the model"
    parts = ["## Use", f"This {does}. It needs any files that the recipe names.", fenced(command, "sh")]
    if is_adapter(model) and (base := base_model(folder)):
        rank = vllm_lora_rank(read_json(model / ADAPTER_CONFIG).get("r", 1))
        serve = ["vllm", "serve", base, "--enable-lora", f"--max-lora-rank={rank}", "--lora-modules"]
        parts.append(f"To serve it yourself: {code(shlex.join([*serve, f'{name}={name}']))}")
    return parts


def _caveats(folder: Path) -> Iterator[str]:
    """Where the scores or the recipe are not those of the weights."""
    model, after = folder / MODEL_FOLDER, folder / STAGES["after"] / RUN_FILE
    scored = read_json(after)["settings"]["policies"][0] if after.is_file() else ""
    if re.search(r"/checkpoint-\d+$", scored) and not is_adapter(model):
        yield (
            "**The scores are those of the adapter that was merged into these weights.** Loaded in 16 bits, the merge"
            f" loses part of it. To export it anew, delete {code(MODEL_FOLDER)} and repeat the run's command."
        )
    step = read_json(model / MODEL_MARKER)["step"] if (model / MODEL_MARKER).is_file() else None
    if step and step < recipe_values(folder).get("steps", 0) and "num_train_epochs" not in recipe_text(folder):
        yield f"The weights and their scores are from step {step:,}. The run was on its way to the recipe's last step."


def _scores(folder: Path) -> list[str]:
    stages = stage_summaries(folder)
    if not stages:
        return ["## Scores", "This run has no held-out evaluation."]
    rows = {f"{stage.capitalize()} GRPO": summary for stage, summary in stages.items()}
    rows |= {code(f"bot:{bot}"): each for summary in stages.values() for bot, each in summary.baselines.items()}
    cells = [[name, f"{s.episodes:,}", f"{s.score:.2f}", f"{s.success:.1%}"] for name, s in rows.items()]
    with suppress(InputError):  # a stage or its episodes may be missing
        gain = compare(folder / STAGES["before"], folder / STAGES["after"])
        cells.insert(2, ["Gain, paired by deal", "", f"{gain.score:+.2f}", f"{gain.success:+.1%}"])
    note = "Means with 95% intervals, on held-out deals."
    for stage, summary in stages.items():
        if count := summary.endings.get("unjudged"):
            note += f" {stage.capitalize()} GRPO, the means leave out episodes that could not be judged: {count:,}."
    return ["## Scores", note, table(["Policy", "Episodes", "Score", "Success"], cells)]


def _games(folder: Path) -> list[str]:
    """A recipe may name a mix or a dataset in place of a game, and then the evaluations say what was played."""
    named = recipe_values(folder).get("game")
    return [str(named)] if named else sorted({game for each in stage_summaries(folder).values() for game in each.games})


def _training(folder: Path) -> list[str]:
    steps = [line for line in read_steps(folder / METRICS_FILE) if "score" in line]
    if not steps:
        return []
    columns = {"step": "d", "score": ".2f", "success": ".1%", "reward": ".2f", "invalid_rate": ".1%"}
    shown = [steps[index] for index in sorted({(len(steps) - 1) * quarter // 4 for quarter in range(5)})]
    cells = [["" if s.get(key) is None else format(s[key], form) for key, form in columns.items()] for s in shown]
    note = f"Single batches, sampled while training. {code(METRICS_FILE)} has all {len(steps):,} steps."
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
