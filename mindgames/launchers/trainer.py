"""Trains with `swift rlhf`, beside rollout servers that other terminals run, or with vLLM on its own GPUs."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, HttpUrl, NonNegativeInt, PositiveFloat, TypeAdapter, ValidationError

from mindgames.core import Deal, InputError
from mindgames.core.errors import require
from mindgames.core.files import read_jsonl
from mindgames.datasets.files import MAX_ROW_CHARS, read_deals
from mindgames.datasets.rows import deal_from_row
from mindgames.launchers import shared
from mindgames.launchers.servers import Servers
from mindgames.publishing.publish import check_services, describe_services, published
from mindgames.runtime.layout import Layout, Mode
from mindgames.runtime.supervisor import RunFailed
from mindgames.swift.flags import meaning
from mindgames.training.choice import as_changes, read_flags
from mindgames.training.folder import Folder, copy_model
from mindgames.training.ms_swift import flags, plan, preflight
from mindgames.training.ms_swift.defaults import as_begun, ignored_flags
from mindgames.training.ms_swift.fit import LAUNCHER_NAMES, Fit
from mindgames.training.ms_swift.plan import Command
from mindgames.training.recipe import Recipe, merge
from mindgames.training.variables import Variables, launcher_changes, read_variables, with_batch

_BASE = {
    "DATASET": "data/hanabi.grpo.jsonl",
    "OUTPUT_DIR": "output/qwen3-8b-hanabi-grpo",
    "MAX_COMPLETION_LENGTH": "8192",
    "REPORT_TO": "tensorboard",
    "CUDA_VISIBLE_DEVICES": "0",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_IB_DISABLE": "1",
}
_SERVER_WANDB = _BASE | {
    "VLLM_SERVER_HOST": "127.0.0.1",
    "VLLM_SERVER_PORT": "8001",
    "REPORT_TO": "wandb",
    "RUN_NAME": "grpo-hanabi",
}
_FLAG_VARIABLES = (
    *("use_vllm", "vllm_mode", "vllm_server_host", "vllm_server_port", "vllm_server_group_port", "vllm_server_timeout"),
    *("enable_thinking", "generation_batch_size", "report_to", "run_name"),
)
_COLOCATED_VARIABLES = ("vllm_tensor_parallel_size", "vllm_max_model_len", "vllm_gpu_memory_utilization")


def _defaults(profile: str) -> dict[str, str]:
    """`profile` is `base`, `server_wandb`, or a game for its launcher of the 4+4 split."""
    if profile in ("base", "server_wandb"):
        return _BASE if profile == "base" else _SERVER_WANDB
    return _SERVER_WANDB | {
        "DATASET": f"data/{profile}.grpo.jsonl",
        "OUTPUT_DIR": f"output/qwen3-8b-{profile}-grpo",
        "RUN_NAME": f"grpo-{profile}",
        "VLLM_SERVER_PORT": "8000",
        "CUDA_VISIBLE_DEVICES": "4,5,6,7",
        "NCCL_P2P_DISABLE": "0",
        "NCCL_IB_DISABLE": "0",
        "PUSH_TO_HUB": "true",
    }


@dataclass(frozen=True)
class Nodes:
    """This machine's place among those that train together."""

    count: int
    rank: int
    variables: dict[str, str]

    @classmethod
    def read(cls, variables: Variables) -> "Nodes":
        count, rank = variables.count("NNODES") or 1, variables.typed("NODE_RANK", NonNegativeInt)
        port = variables.typed("MASTER_PORT", Annotated[int, Field(ge=1, le=65535)])
        if count == 1 and not rank:
            return cls(1, 0, {"MASTER_PORT": str(port)} if port else {})
        if rank is None or rank >= count:
            raise InputError(f"with NNODES={count}, give each machine a NODE_RANK of its own from 0 to {count - 1}")
        if not variables.text("MASTER_ADDR"):
            raise InputError(f"with NNODES={count}, set MASTER_ADDR to the address of the machine with NODE_RANK=0")
        place = {"NNODES": count, "NODE_RANK": rank, "MASTER_ADDR": variables.text("MASTER_ADDR")}
        return cls(count, rank, {name: str(value) for name, value in (place | {"MASTER_PORT": port or 29500}).items()})


def launch(profile: str, words: Sequence[str]) -> None:
    variables = read_variables(_defaults(profile))
    launcher = _Launcher(variables, words)
    command = launcher.command()
    if shared.is_dry_run(variables):
        print(command)
        return
    launcher.check_machine(command)
    if launcher.nodes.rank == 0:
        launcher.lead(command)
    elif not launcher.is_finished:
        shared.run_aloud("trainer", command, launcher.folder.logs / f"trainer-node{launcher.nodes.rank}.log")


class _Launcher:
    def __init__(self, variables: Variables, words: Sequence[str]) -> None:
        self.variables = variables
        self.nodes = Nodes.read(variables)
        self.folder = Folder(Path(variables.text("OUTPUT_DIR")), checkpoints=".")
        self.datasets = [shared.in_checkout(name) for name in variables.words("DATASET")]
        self.files = [Path(shared.in_checkout(name.partition("#")[0])) for name in self.datasets]  # less a count
        self.checks_flags = not self.folder.keeps_flags
        self.typed = read_flags(words)
        self.given_flags = set(self.typed)
        if self.checks_flags:
            _take_flags(variables, self.typed)
        self.layout = self._layout()
        if self.checks_flags and self.layout.mode != "server":
            for name in self.given_flags.intersection(plan.SERVER_ADDRESS):
                raise InputError(f"--{name} needs a rollout server; add --use_vllm true --vllm_mode server")
            variables.take(self.typed, _COLOCATED_VARIABLES)
        self.ranks = len(self.layout.train) * self.nodes.count
        self.deals = self._deals()
        self.recipe = as_begun(self._recipe(), self.folder)
        self.servers = Servers(variables) if self.layout.mode == "server" else None

    @property
    def is_finished(self) -> bool:
        return "num_train_epochs" not in self.recipe.swift and self.folder.step() >= self.recipe.steps

    def _layout(self) -> Layout:
        variables = self.variables
        devices = shared.gpus(variables)
        processes = variables.count("NPROC_PER_NODE") or len(devices) or 1
        mode: Mode | None = variables.typed("VLLM_MODE", Literal["server", "colocate"])
        mode = mode or ("server" if variables.text("VLLM_SERVER_HOST") else "colocate")
        if variables.flag("USE_VLLM") is False:
            mode = "transformers"
        if devices and processes != len(devices):
            raise InputError(
                f"NPROC_PER_NODE={processes}, but CUDA_VISIBLE_DEVICES={','.join(devices)} names {len(devices)};"
                f" each process takes one GPU, so set NPROC_PER_NODE={len(devices)}"
            )
        return Layout(mode, not devices, train=devices or ("cpu",) * processes)

    def _recipe(self) -> Recipe:
        variables, typed = self.variables, as_changes(self.typed)
        plan.check_extra_flags(typed.get("swift", {}))
        extra: dict[str, Any] = {
            "reward_funcs": variables.words("REWARD_FUNCS"),
            "reward_model": variables.words("REWARD_MODEL"),
        }
        if "MAX_STEPS" not in variables.given and "steps" not in typed:
            extra["num_train_epochs"] = variables.typed("NUM_TRAIN_EPOCHS", PositiveFloat)
        changes = merge(launcher_changes(variables), typed)
        swift = {name: value for name, value in extra.items() if value} | changes.pop("swift", {})
        if plugins := shared.plugins(variables) + plan.listed(swift.get("external_plugins")):
            swift["external_plugins"] = plugins
        batch = plan.count(swift, "generation_batch_size") or variables.count("GENERATION_BATCH_SIZE")
        swift.pop("generation_batch_size", None)
        if self.checks_flags:
            flags.refuse_everywhere(swift, self.deals)
            batch = flags.step_episodes(swift, self.ranks, batch, games=bool(self.deals))
            if self.deals and "eval_steps" in swift:
                changes = merge(changes, {"trainer": {"eval_every": plan.count(swift, "eval_steps")}})
        recipe = Recipe(dataset=Path(self.datasets[0])).replace(**changes, swift=swift)
        return with_batch(recipe, batch or recipe.group_size, self.ranks)

    def _deals(self) -> list[Deal]:
        """Empty for a dataset that is not of games, which trains as in stock ms-swift."""
        files = [Path(name) for name in self.datasets if name.lower().endswith(".jsonl") and "::" not in name]
        rewarded = any(n in self.typed or self.variables.text(n.upper()) for n in ("reward_funcs", "reward_model"))
        if not files and not rewarded:
            raise InputError(f"DATASET={self.datasets[0]} is not a .jsonl file of games, so set REWARD_FUNCS for it")
        return [deal for file in files if not rewarded or _holds_games(file) for deal in read_deals(file)]

    def command(self) -> Command:
        variables, recipe, layout, folder = self.variables, self.recipe, self.layout, self.folder
        folder.check(recipe, self.files)
        folder.check_ranks(self.ranks, recipe.steps)
        preflight.check_deepspeed(plan.deepspeed(recipe, layout), shared.is_dry_run(variables))
        facts = shared.model_facts(recipe, variables)
        context = facts.context
        if layout.mode == "colocate":
            size = plan.tensor_parallel(recipe, layout)
            preflight.check_tensor_parallel(facts, size, len(layout.train), "VLLM_TENSOR_PARALLEL_SIZE")
            context = variables.count("VLLM_MAX_MODEL_LEN") or plan.context(recipe, facts.context)
        if self.servers:
            self.servers.check_against(recipe if self.checks_flags else recipe.model_copy(update={"swift": {}}), layout)
            context = self.servers.context or context
        longest = preflight.longest_prompt(facts, self.deals) if self.deals else None
        preflight.check_lengths(longest, recipe.max_length, recipe.max_tokens, context, shared.LENGTH_VARIABLES)

        paths = {"dataset": folder.dataset, "checkpoints": folder.path, "run_dir": folder.path}
        command = plan.trainer_command(
            recipe, layout, recipe.model, context, server=None, games=bool(self.deals), **paths
        )
        own = self._flags() | (self.servers.flags() if self.servers else {})
        passed_on = shared.passed_on(variables) | self.nodes.variables | (self.servers.nccl() if self.servers else {})
        command = command.updated({name: value for name, value in own.items() if name not in recipe.swift}, passed_on)
        if self.deals and not self.checks_flags:
            command = command.updated({name: None for name in ignored_flags(recipe, layout) if name in recipe.swift})
        preflight.check_plugins(command)
        describe_services(recipe.wandb, recipe.hub, folder.path, shared.say)
        if not self.is_finished:
            self._check_fit(facts, command)
        return command

    def _check_fit(self, facts: preflight.ModelFacts, command: Command) -> None:
        recipe, layout = self.recipe, self.layout
        batch, more = recipe.group_size * recipe.groups_per_step, f"GENERATION_BATCH_SIZE={8 * recipe.group_size}"
        for line in preflight.advice(recipe, batch, more, shared.LENGTH_VARIABLES["reply"]) if self.deals else ():
            shared.say(line)
        fit = Fit(facts, [command], LAUNCHER_NAMES, shared.say, shared.is_dry_run(self.variables))
        fit.check_memory(recipe, layout, ranks=self.ranks)
        if not self.checks_flags:
            return
        if self.deals and layout.mode == "transformers":
            flags.refuse_unsampled(recipe.swift)
        adapters = self.servers.take_adapters if self.servers else meaning(command.flags.get("vllm_enable_lora"))
        if recipe.tuner == "lora" and adapters:
            flags.refuse_unservable_adapter(recipe.swift, "leave it out, or give vLLM --vllm_enable_lora false")
        fit.check_family()
        added = self.given_flags or (recipe.swift and not fit.dry_run)
        fit.ask_swift(flags=bool(added), deals=() if self.servers else self.deals, rows=self.files[0], evaluates=False)

    def _flags(self) -> dict[str, Any]:
        recipe, variables = self.recipe, self.variables
        # The games' figures reach W&B from a process of our own, so that an outage cannot stop the trainer.
        reporters = [name.lower() for name in variables.words("REPORT_TO")]
        own = {
            "dataset": self.datasets,
            "max_steps": None if "num_train_epochs" in recipe.swift else recipe.steps,
            "report_to": [name for name in reporters if name != "wandb" or not self.deals] or "none",
            "run_name": variables.text("RUN_NAME") or None,
            "resume_from_checkpoint": self.folder.last_checkpoint(),
        }
        if self.deals:
            return own
        at_once = plan.count(recipe.swift, "per_device_train_batch_size") or 1
        accumulation = recipe.group_size * recipe.groups_per_step // self.ranks // at_once
        return own | {
            "add_version": True,
            "gradient_accumulation_steps": accumulation,
            "resume_from_checkpoint": None,
        }

    def check_machine(self, command: Command) -> None:
        require("swift", "train")
        if self.layout.mode != "transformers":
            require("vllm", "serve")
        if self.nodes.rank == 0 and "MASTER_PORT" in self.nodes.variables:
            preflight.check_free(int(command.variables["MASTER_PORT"]), "MASTER_PORT")
        if self.nodes.rank == 0 and self.servers:
            self.servers.check_sync_ports()
        if self.recipe.wandb.project:
            os.environ.setdefault("WANDB_PROJECT", self.recipe.wandb.project)

    def lead(self, command: Command) -> None:
        """Train, and do for all nodes what is done once: the record, W&B and the Hub."""
        recipe, folder = self.recipe, self.folder
        check_services(recipe.wandb, recipe.hub, shared.say)
        if self.variables.flag("PUSH_TO_HUB") and not recipe.hub.repo:
            shared.say("HF_REPO_ID is not set, so nothing will be pushed to the Hub")
        with folder.claimed(recipe, self.files), ExitStack() as stack:
            publishing = published(recipe.wandb, recipe.hub, folder.path, shared.say)
            if self.deals:
                stack.enter_context(publishing)
            if not self.is_finished:
                folder.drop_results()
                self._train(command)
            if not folder.model.exists():
                copy_model(self._last_checkpoint(), folder.model)
            shared.say(f"Model: {folder.model}")
            if not self.deals:  # ms-swift has logged the run itself, and this adds the artifact
                stack.enter_context(publishing)

    def _train(self, command: Command) -> None:
        log, servers = self.folder.logs / "trainer.log", self.servers
        record = self.folder.metrics if self.deals else log

        def watch() -> object:
            if servers:
                servers.check_alive()
            return record.stat().st_size if record.exists() else None, servers and dict(servers.beats)

        shared.run_aloud("trainer", command, log, watch, self.recipe.stall_minutes, servers.stacks if servers else str)

    def _last_checkpoint(self) -> Path:
        stock = max(self.folder.path.glob("v*/checkpoint-*"), key=lambda path: path.stat().st_mtime, default=None)
        checkpoint = self.folder.last_checkpoint() if self.deals else stock
        if checkpoint is None:
            raise RunFailed(f"the trainer left no checkpoint in {self.folder.path}; see {self.folder.logs}")
        return checkpoint


def _take_flags(variables: Variables, typed: dict[str, Any]) -> None:
    if "vllm_server_base_url" in typed:
        try:
            urls = TypeAdapter(list[HttpUrl]).validate_python(plan.listed(typed["vllm_server_base_url"]))
        except ValidationError:
            raise InputError("--vllm_server_base_url takes addresses such as http://127.0.0.1:8000") from None
        typed["vllm_server_host"] = [str(url.host).strip("[]") for url in urls]
        typed["vllm_server_port"] = [url.port for url in urls]
    for name in typed.keys() & {"max_new_tokens", "response_length"}:  # ms-swift lets these older names win
        typed["max_completion_length"] = typed.pop(name)
    variables.take(typed, _FLAG_VARIABLES)


def _holds_games(file: Path) -> bool:
    return any(deal_from_row(row) for _, row in islice(read_jsonl(file, MAX_ROW_CHARS), 100))
