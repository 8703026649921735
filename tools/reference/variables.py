"""The launchers' own variables, and each script's defaults."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import AliasChoices

from mindgames.launchers import evaluations, gpu_check, rollout, sft, split, trainer
from mindgames.mint.settings import MINT_URL
from mindgames.runs.names import as_variable, dotted, keys_by
from mindgames.runtime import secret, vllm_server
from mindgames.runtime.environment import Variables
from tools.reference.text import description, names, spelt

TOOLS = Path(__file__).parents[1]
# In the page's order, since a variable is described where it first appears.
_LAUNCHERS: dict[str, list[type[Variables]]] = {
    "trainer": [trainer.TrainerVariables],
    "rollout": [rollout.ServerVariables],
    "split": [split.SplitVariables],
    "sft": [sft.SftVariables],
    "gpu_check": [gpu_check.CheckVariables],
    "api": [evaluations.HanabiApiVariables],
    "vllm": [evaluations.HanabiVllmVariables, evaluations.HanabiServerVariables],
    "tetris": [evaluations.TetrisVariables, evaluations.TetrisServerVariables],
}


def parts() -> dict[str, str]:
    described: dict[tuple[str, str], str] = {}
    found = {f"{name}_variables": "\n".join(_entries(kinds, described)) for name, kinds in _LAUNCHERS.items()}
    return found | {
        "trainer_scripts": _scripts("trainer"),
        "rollout_scripts": _scripts("rollout"),
        "split_scripts": names(script for script, _ in _scripts_of("split")),
        "trainer_defaults": _assignments(dict(dotted(trainer.DEFAULTS))),
        "rollout_keys": names(keys_by("rollout")),
        "rollout_rank": str(rollout.LORA_RANK),
        "vllm_defaults": _assignments(vllm_server.ENVIRONMENT),
        "secret": secret.VARIABLE,
        "secret_file": secret.USERS_FILE,
        "mint_url": MINT_URL,
    }


def _entries(kinds: list[type[Variables]], described: dict[tuple[str, str], str]) -> Iterator[str]:
    """Variables of one meaning share an entry. `described` gains the default of each name and meaning."""
    by_meaning, again = defaultdict(list), []
    for kind in kinds:
        for name, field in kind.model_fields.items():
            alias, meaning = field.validation_alias, description(kind, name)
            spellings = list(map(str, alias.choices)) if isinstance(alias, AliasChoices) else [name.upper()]
            default = f" (`{text}`)" if (text := spelt(field.default)) else ""
            entry = " or ".join(f"`{each}`" for each in spellings)
            if (first := described.get((spellings[0], meaning))) is None:
                by_meaning[meaning].append(entry + default)
                described[spellings[0], meaning] = default
            elif spellings != ["DRY_RUN"]:  # which the template says that every script takes
                again.append(entry + default * (default != first))
    yield from (f"- {', '.join(entries)}: {meaning}." for meaning, entries in by_meaning.items())
    if again:
        yield f"- As above: {', '.join(again)}."


def _scripts_of(launcher: str) -> Iterator[tuple[str, str]]:
    """Each script that starts it, with the name of its profile."""
    for script in sorted(TOOLS.glob("*/*.sh")):
        if found := re.search(rf"mindgames\.launchers {launcher} (\S+)", script.read_text(encoding="utf-8")):
            yield script.name, found[1]


def _scripts(launcher: str) -> str:
    by_defaults = defaultdict(list)
    for script, profile in _scripts_of(launcher):
        defaults = _of_trainer(profile) if launcher == "trainer" else _of_server(profile)
        by_defaults[_assignments(defaults)].append(script)
    return "\n".join(f"- {names(scripts)}: {defaults}." for defaults, scripts in by_defaults.items())


def _of_trainer(name: str) -> dict[str, object]:
    profile = trainer.profile_of(name)
    return {"CUDA_VISIBLE_DEVICES": profile.gpus, "VLLM_SERVER_PORT": profile.port, "REPORT_TO": profile.reporter}


def _of_server(name: str) -> dict[str, object]:
    kind = rollout.PlainVariables if name == rollout.NO_GAME else rollout.ServerVariables
    usual = rollout.ServerVariables.model_fields
    own = {name: field.default for name, field in kind.model_fields.items() if field.default != usual[name].default}
    server = {as_variable(f"server.{key}"): value for key, value in kind.usual_server.items()}
    return {"CUDA_VISIBLE_DEVICES": kind.usual_gpus} | server | own


def _assignments(values: Mapping[str, object]) -> str:
    return names(f"{name}={spelt(value)}" for name, value in values.items() if value is not None)
