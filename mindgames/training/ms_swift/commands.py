"""The command lines of the rollout server, the trainer and the warm start, all from one recipe."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, Self

from mindgames.core import InputError
from mindgames.policies.folders import last_checkpoint
from mindgames.rl.settings import TableSettings
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.names import FLAG_KEYS
from mindgames.runs.recipe import SMALL_MODEL, Recipe
from mindgames.runtime.layout import Layout, gpu_variables
from mindgames.runtime.ports import free_port, reachable
from mindgames.runtime.vllm_server import ENVIRONMENT, vllm_lora_rank
from mindgames.swift import flags as swift_flags
from mindgames.swift.flags import WARM_START, listed
from mindgames.swift.settings import AS_FLAGS, MAX_ADAPTER_SLOTS, PREFIX, plugin_variables
from mindgames.training.ms_swift.memory import fits_each_gpu

# The server must read prompts as the trainer does.
MODEL_FLAGS = (
    *swift_flags.PROMPT_FLAGS,
    *("model_type", "model_revision", "torch_dtype", "rope_scaling", "new_special_tokens", "agent_template"),
    *("custom_register_path", "use_hf"),
)
ENGINE = re.compile(r"vllm_(?!mode$|server_)\w+")  # the flags that set vLLM up, wherever it runs
SERVER_ADDRESS = ("vllm_server_host", "vllm_server_port", "vllm_server_group_port", "vllm_server_base_url")
# For games the trainer keeps its own record of episodes, and plays held-out deals in place of a validation set.
_OUR_OWN_WAY = dict.fromkeys(("log_completions", "eval_strategy"))
MODE_FLAGS = ("use_vllm", "vllm_mode")
_OF_PASSES = {"token_budget", "spare_memory"}  # the keys of `trainer` that a warm start reads too
_WARM_START_SAVES = 10  # at least
_BATCHED_TOKENS = 8192  # ms-swift leaves vLLM at 2,048, which reads only three Hanabi prompts in a pass


@dataclass(frozen=True)
class Command:
    """One of ms-swift's programs, with the variables that it gets on top of this process's."""

    program: Literal["rollout", "rlhf", "sft"]
    flags: dict[str, Any]
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def argv(self) -> list[str]:
        return swift_flags.command(self.program, self.flags)

    def updated(self, flags: Mapping[str, Any], variables: Mapping[str, str] | None = None) -> Self:
        """The command with other flags, where None removes one. Plugins are added to ours."""
        merged = self.flags | dict(flags)
        if "external_plugins" in flags:
            merged["external_plugins"] = [*self.flags.get("external_plugins", []), *listed(flags["external_plugins"])]
        return type(self)(self.program, merged, self.variables | dict(variables or {}))

    def __str__(self) -> str:
        """One line that a shell runs."""
        assignments = [f"{name}={shlex.quote(value)}" for name, value in self.variables.items()]
        return " ".join([*assignments, shlex.join(self.argv)])


def count(flags: Mapping[str, Any], name: str) -> int | None:
    """A flag's value as a whole number above 0, or None if it is absent."""
    if flags.get(name) is None:
        return None
    if not re.fullmatch(r"[1-9]\d{0,17}", text := str(flags[name]).strip()):
        raise InputError(f"--{name} {text[:80]}: expected a whole number above 0")
    return int(text)


def context(recipe: Recipe, model_context: int | None) -> int:
    """The tokens that vLLM keeps room for in each request."""
    if asked := count(recipe.flags, "vllm_max_model_len"):
        if model_context and asked > model_context and "rope_scaling" not in recipe.swift:
            raise InputError(f"the model's context holds {model_context} tokens; set --vllm_max_model_len to that")
        return asked
    wanted = recipe.max_length + recipe.max_tokens
    return min(wanted, model_context or wanted)


def engine_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    extra = flags.get("vllm_engine_kwargs") or {}
    try:
        return {**(json.loads(extra) if isinstance(extra, str) else extra)}
    except (TypeError, ValueError):
        raise InputError("--vllm_engine_kwargs takes a JSON object") from None


def adapter_slots(frozen: int) -> int:
    """The adapters that vLLM holds at once: the learner's, and those of the frozen seats."""
    return min(1 + frozen, MAX_ADAPTER_SLOTS)


@dataclass(frozen=True)
class Commands:
    recipe: Recipe
    layout: Layout
    model: str
    config: Mapping[str, Any] = field(default_factory=dict)  # the model's, if it is known
    context: int | None = None  # the tokens that vLLM keeps room for
    slots: int = 1  # for adapters
    adapter: str | None = None  # one that GRPO goes on training

    def server(self) -> Command:
        recipe, layout, lora = self.recipe, self.layout, self.recipe.tuner == "lora"
        if lora and (most := count(recipe.server.swift, "vllm_max_lora_rank") or recipe.lora_rank) < recipe.lora_rank:
            raise InputError(f"--vllm_max_lora_rank {most} is below the adapter's {recipe.lora_rank}; leave it out")
        flags = {
            "model": self.model,
            **self._model_flags(),
            **swift_flags.rollout_flags(cpu=layout.cpu),
            "host": recipe.server.host,
            "port": recipe.server.port or free_port(),
            **self._vllm_flags(),
            "vllm_data_parallel_size": len(layout.serve) // recipe.server.tensor_parallel,
            "vllm_enable_lora": lora,
            "vllm_max_lora_rank": vllm_lora_rank(recipe.lora_rank) if lora else None,
            **self._named("enable_thinking", "seed"),
            "external_plugins": [swift_flags.PLUGIN, *listed(recipe.swift.get("external_plugins"))],
        }
        variables = device_variables(recipe, layout, layout.serve)
        variables |= {f"{PREFIX}ADAPTER_SLOTS": str(self.slots)} if self.slots > 1 else {}
        command = Command("rollout", flags, variables).updated(recipe.server.swift)
        if recipe.server.tensor_parallel > 1 or not fits_each_gpu(recipe, self.config, layout, self.context):
            return command
        tokens = {"max_num_batched_tokens": max(_BATCHED_TOKENS, recipe.server.max_num_seqs)}
        return command.updated({"vllm_engine_kwargs": tokens | engine_settings(recipe.server.swift)})

    def trainer(self, folder: TrainingFolder, server: Command | None, deals: int, validates: bool = False) -> Command:
        """The trainer's command. `deals` is 0 for a dataset that is not of games."""
        recipe, layout, trainer = self.recipe, self.layout, self.recipe.trainer
        datasets = [recipe.dataset, *recipe.further_datasets] if recipe.passes_dataset else [folder.dataset]
        advantages = trainer.model_dump(include=set(AS_FLAGS), exclude_defaults=True)
        if "advantage_estimator" in advantages:  # with which ms-swift has another default
            advantages["scale_rewards"] = trainer.scale_rewards
        flags = {
            **self._training_flags(datasets if datasets[1:] else datasets[0], folder.checkpoints),
            **swift_flags.trainer_flags(layout.mode, cpu=layout.cpu),
            "max_steps": None if "num_train_epochs" in recipe.swift else recipe.steps,
            "generation_batch_size": recipe.group_size * recipe.groups_per_step,
            **self._named("num_generations", "learning_rate", "lr_scheduler_type", "beta", "save_steps", "run_name"),
            **self._named("max_length", "max_completion_length", "temperature", "top_p", "top_k"),
            **self._named("stop_words", "enable_thinking"),
            **advantages,
            "warmup_steps" if recipe.warmup_steps >= 1 else "warmup_ratio": recipe.warmup_steps or None,
            "save_total_limit": recipe.keep_checkpoints,
            "resume_from_checkpoint": folder.last_checkpoint() if deals else None,
            "adapters": self.adapter,
            "ref_adapters": self.adapter if recipe.beta else None,
        }
        if layout.mode != "transformers" and trainer.correct_sampler:
            flags["rollout_importance_sampling_mode"] = "token_truncate"
        if "adapters" in recipe.swift:  # the user's own has its shape already, though a colocated vLLM goes by the flag
            flags |= {"lora_dropout": None} | ({} if layout.mode == "colocate" else {"lora_rank": None})
        settings = dict(trainer) | {key: getattr(recipe, key) for key in TableSettings.model_fields}
        settings |= {"run_dir": folder.path, "ancestors": recipe.earlier_groups(), "first_level": recipe.first_level}
        if layout.mode == "colocate":
            flags |= self._vllm_flags() | self._colocated_lora_flags()
            settings["adapter_slots"] = self.slots
        if server:
            flags |= {
                "vllm_server_host": reachable(server.flags["host"]),
                "vllm_server_port": server.flags["port"],
                "vllm_server_group_port": recipe.server.sync_port or free_port(),
                "vllm_server_timeout": recipe.stall_minutes * 60,
            }
        if deals and (recipe.system_prompt or "system" in recipe.swift):  # a flag that is still here sets nothing
            settings["scaffolds"] = {"system_prompt": recipe.system_prompt}
        if deals and trainer.eval_every:
            settings |= {"held_out": folder.held_out, "held_out_sampling": recipe.evaluation.sampling}
        if validates:
            settings |= {"validation": folder.validation, "keep_best": recipe.keep_best}
            settings["held_out_sampling"] = recipe.evaluation.sampling
        # The learner orders the rows, as on any back end. ms-swift would shuffle them first, as it must for a #count.
        if deals > 1 and "dataset_shuffle" not in recipe.swift and "#" not in str(datasets):
            flags["dataset_shuffle"], settings["shuffle"] = False, True
        if not deals:
            at_once = count(recipe.swift, "per_device_train_batch_size") or 1
            passes = flags["generation_batch_size"] // layout.ranks // at_once
            flags |= {"add_version": True, "gradient_accumulation_steps": passes}
        in_layout = (*MODE_FLAGS, "vllm_server_host") if layout.serve else MODE_FLAGS
        own = {name: value for name, value in recipe.swift.items() if name not in in_layout}
        command = Command("rlhf", flags, self._rank_variables() | plugin_variables(settings))
        return command.updated(own | (_OUR_OWN_WAY if deals else {}))

    def sft(self, dataset: Path, checkpoints: Path) -> Command:
        recipe, layout, warm = self.recipe, self.layout, self.recipe.warm_start
        share = -(-warm.batch_size // len(layout.train))
        fitting = max(1, recipe.trainer.token_budget // (recipe.max_length + recipe.max_tokens))
        at_once = max(size for size in range(1, min(share, fitting) + 1) if share % size == 0)
        flags = {
            **self._training_flags(dataset, checkpoints),
            **(swift_flags.cpu_flags(layout.mode) if layout.cpu else {}),
            "max_steps": warm.steps,
            "per_device_train_batch_size": at_once,
            "gradient_accumulation_steps": share // at_once,
            "learning_rate": warm.learning_rate,
            "max_length": recipe.max_length + recipe.max_tokens,
            "save_steps": warm.steps,
            "save_only_model": True,
        }
        return Command("sft", flags | self._model_flags(), self._rank_variables())

    def warm_start(self, dataset: Path, checkpoints: Path) -> Command:
        """`sft` that resumes, writes prompts as the samplers do, and makes the adapter that GRPO goes on with."""
        recipe = self.recipe
        flags = {
            "save_steps": min(recipe.save_every, -(-recipe.warm_start.steps // _WARM_START_SAVES)),
            "save_only_model": None,
            "save_total_limit": recipe.keep_checkpoints,
            "resume_from_checkpoint": last_checkpoint(checkpoints),
        }
        if recipe.tuner == "lora":
            flags["lora_dropout"] = 0
            flags |= {name: recipe.swift[name] for name in swift_flags.ADAPTER_FLAGS if name in recipe.swift}
        variables = {WARM_START: "1"} | plugin_variables(recipe.trainer.model_dump(include=_OF_PASSES))
        return self.sft(dataset, checkpoints).updated(flags | self._named("enable_thinking"), variables)

    def _named(self, *names: str) -> dict[str, Any]:
        return {name: attrgetter(FLAG_KEYS[name])(self.recipe) for name in names}

    def _training_flags(self, dataset: object, checkpoints: Path) -> dict[str, Any]:
        flags = {
            "model": self.model,
            "dataset": dataset,
            "output_dir": checkpoints,
            "add_version": False,
            "tuner_type": self.recipe.tuner,
            "lora_rank": self.recipe.lora_rank if self.recipe.tuner == "lora" else None,
            "deepspeed": self.recipe.deepspeed,
            "seed": self.recipe.seed,
            "logging_steps": 1,
            "report_to": "none",
            "check_model": False,  # it asks ModelScope about a local folder
            "dataloader_num_workers": 0,
        }
        return flags | ({"ddp_backend": "gloo"} if self.layout.cpu and self._uses_torchrun() else {})

    def _colocated_lora_flags(self) -> dict[str, Any]:
        """Without this ms-swift merges the adapter into 16-bit weights, which round most of a small update away."""
        if self.recipe.tuner != "lora" or not swift_flags.meaning(self.recipe.swift.get("vllm_enable_lora", True)):
            return {}
        if (rank := self.recipe.lora_rank) != (size := vllm_lora_rank(rank)):  # ms-swift hands vLLM the rank as it is
            raise InputError(f"colocated vLLM takes no adapter of rank {rank}; set lora_rank (LORA_RANK) to {size}")
        return {"vllm_enable_lora": True}

    def _model_flags(self) -> dict[str, Any]:
        return {name: self.recipe.swift[name] for name in MODEL_FLAGS if name in self.recipe.swift}

    def _vllm_flags(self) -> dict[str, Any]:
        named = self._named("vllm_tensor_parallel_size", "vllm_max_num_seqs", "vllm_gpu_memory_utilization")
        return named | {"vllm_max_model_len": self.context}

    def _uses_torchrun(self) -> bool:
        """A lone process on the CPU starts seconds sooner without it."""
        several = os.environ.get("NPROC_PER_NODE") or os.environ.get("NNODES") or self.layout.nodes.count > 1
        return bool(len(self.layout.train) > 1 or self.recipe.deepspeed or not self.layout.cpu or several)

    def _rank_variables(self) -> dict[str, str]:
        # Even one process opens MASTER_PORT when it uses vLLM, and two runs would both take the default.
        variables = device_variables(self.recipe, self.layout, self.layout.train) | {"MASTER_PORT": str(free_port())}
        torchrun = self.layout.nodes.variables() | {"NPROC_PER_NODE": str(len(self.layout.train))}
        return variables | (torchrun if self._uses_torchrun() else {})


def allows_hf(recipe: Recipe) -> bool:
    """ms-swift's `USE_HF` beats its `--use_hf`, so the variable has to follow the flag."""
    return bool(swift_flags.meaning(recipe.flags.get("use_hf", True)))


def device_variables(recipe: Recipe, layout: Layout, devices: tuple[str, ...]) -> dict[str, str]:
    variables = gpu_variables(() if layout.cpu else devices) | {"USE_HF": "1" if allows_hf(recipe) else "0"}
    defaults = {} if layout.mode == "transformers" else dict(ENVIRONMENT)
    if layout.cpu:
        # torch's threads spin while they wait. With tiny tensors, or a server beside them, that costs many times over.
        one_thread = recipe.model == SMALL_MODEL or layout.mode == "server"
        defaults |= swift_flags.CPU_ENVIRONMENT | ({"OMP_NUM_THREADS": "1"} if one_thread else {})
    return variables | {name: os.environ.get(name) or value for name, value in defaults.items()}
