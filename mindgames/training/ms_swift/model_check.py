"""Whether a model fits the commands that are planned for it: its family, and how ms-swift reads it."""

import json
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mindgames.core import InputError
from mindgames.datasets.files import first_games
from mindgames.runtime.supervisor import Child, RunFailed, supervise
from mindgames.swift.flags import arguments, meaning
from mindgames.training.ms_swift import memory
from mindgames.training.ms_swift.commands import MODEL_FLAGS, Command, count
from mindgames.training.ms_swift.preflight import ModelFacts

_ATTENTION_ONLY = "--target_modules q_proj k_proj v_proj o_proj"
_TARGETS = ("target_modules", "target_regex", "target_parameters")
_FEED_FORWARD = re.compile("gate|up|down|mlp|experts")


@dataclass(frozen=True)
class ModelCheck:
    """`spell` names a recipe's key as the user does. A dry run uses no network, and may be for another machine."""

    facts: ModelFacts
    commands: Sequence[Command]
    spell: Callable[[str], str]
    say: Callable[[str], None]
    dry_run: bool

    def _flags(self, program: str) -> dict[str, Any]:
        return next((command.flags for command in self.commands if command.program == program), {})

    def check_family(self) -> None:
        config, server, trainer = self.facts.config, self._flags("rollout"), self._flags("rlhf")
        if not memory.is_mixture(config):
            return
        if (copies := count(server, "vllm_data_parallel_size") or 1) > 1 and server.get("vllm_use_async_engine"):
            size = copies * (count(server, "vllm_tensor_parallel_size") or 1)
            raise InputError(
                "ms-swift's weight sync hangs on several copies of a mixture of experts;"
                f" serve one, with {self.spell('server.tensor_parallel')}={size}"
            )
        if trainer.get("tuner_type") == "full" and trainer["use_vllm"]:
            raise InputError(
                "ms-swift's weight sync does not reach vLLM's experts, so they cannot be tuned;"
                f" set {self.spell('tuner')}=lora"
            )
        if trainer.get("tuner_type") == "lora":
            self._check_targets(trainer)

    def _check_targets(self, trainer: Mapping[str, Any]) -> None:
        """PEFT takes the name of any feed-forward layer for that of the experts, which it holds as one tensor."""
        config = self.facts.config
        named = [str(trainer[flag]) for flag in _TARGETS if meaning(trainer.get(flag)) not in (None, "all-linear")]
        is_qwen3 = config.get("model_type") == "qwen3_moe"
        if is_qwen3 and trainer["use_vllm"] and any(map(_FEED_FORWARD.search, named)):
            raise InputError(f"vLLM would not get what LoRA learns in these experts; name only {_ATTENTION_ONLY}")
        if named:
            return
        if not is_qwen3 or config.get("mlp_only_layers") or config.get("decoder_sparse_step", 1) != 1:
            raise InputError(
                f"LoRA's default layers may include experts, which the weight sync can miss; add {_ATTENTION_ONLY}"
            )
        self.say("LoRA trains this model's attention, and none of its experts")

    def ask_swift(self, *, flags: bool, prompts: bool, rows: Path | None, evaluates: bool) -> None:
        """Have ms-swift parse the commands, if users added `flags`, and read the model, if it gets `prompts`.

        `rows` is the dataset, if there is one, whose columns reward functions may ask for.
        """
        question: dict[str, Any] = {}
        if flags:
            lines = [command.argv[command.argv.index(command.program) :] for command in self.commands]
            # ms-swift renames the columns of a dataset that is not of games.
            columns = sorted({name for row in first_games(rows) for name in row}) or None if rows else ["env_config"]
            question["flags"] = {"commands": lines, "columns": columns, "installed": not self.dry_run}
        if prompts and self.facts.templated:
            writer = self._flags("rollout") or self._flags("rlhf")
            # A plugin may register the template that a flag names.
            names = [*MODEL_FLAGS, *["external_plugins"] * bool(writer.keys() & {"template", "model_type"})]
            chosen = {name: writer[name] for name in names if writer.get(name) is not None}
            chosen |= {"model": self.facts.templated, "enable_thinking": bool(meaning(writer.get("enable_thinking")))}
            question["prompts"] = {
                "words": arguments(chosen),
                "evaluates": evaluates,
                "thinking_name": self.spell("sampling.thinking"),
            }
        if question and not find_spec("swift"):
            self.say("warning: ms-swift is not installed, so it has not checked the flags and the prompts")
        elif question:
            self.say(f"Checking the {' and the '.join(question)} with ms-swift")
            _ask(question, offline=self.dry_run)


def _ask(question: Mapping[str, Any], offline: bool) -> None:
    """Ask in a process of its own, since importing ms-swift takes seconds and a gigabyte that is never freed."""
    variables = {"USE_HF": "1"} | ({"HF_HUB_OFFLINE": "1"} if offline else {})
    with tempfile.TemporaryDirectory() as folder:
        file, log = Path(folder, "question.json"), Path(folder, "check.log")
        file.write_text(json.dumps(question), encoding="utf-8")
        argv = [sys.executable, "-m", "mindgames.swift.parse", str(file)]
        try:
            supervise([Child("check by ms-swift", argv, log, variables)], stall_minutes=10)
        except RunFailed as failure:  # less the last line, which names a log that is about to go
            raise InputError(str(failure).partition("\n(the check")[0]) from None
