"""The ms-swift flags that users add. Each reaches every side that it concerns, or is refused before any work."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import HttpUrl, TypeAdapter, ValidationError

from mindgames.core import Deal, InputError, each_kind
from mindgames.core.scaffolds import first_prompt
from mindgames.datasets.rows import takes_system_prompt
from mindgames.policies.folders import branch_command
from mindgames.runs.names import FLAG_KEYS, FOR_GAMES, Layer, as_keys, merge
from mindgames.runs.recipe import BATCH_FLAGS, MAX_RECIPE_BYTES, SMALL_MODEL, Recipe
from mindgames.runs.sections import DEFAULT_PROJECT
from mindgames.runtime import secret
from mindgames.runtime.layout import Layout, Mode, choose_layout
from mindgames.runtime.nodes import Nodes
from mindgames.runtime.ports import is_loopback
from mindgames.swift.flags import PROMPT_FLAGS, listed, meaning
from mindgames.swift.limits import Limits, refuse_flags
from mindgames.training.ms_swift.commands import ENGINE, MODE_FLAGS, SERVER_ADDRESS, count, engine_settings
from mindgames.training.ms_swift.preflight import check_batch
from mindgames.training.ms_swift.teacher import pinned

RESERVED = {
    "train_type": "--tuner_type, which is its name since ms-swift 4",
    "dataset": "the recipe's `dataset` (DATASET)",
    "output_dir": "--out (OUTPUT_DIR)",
    "add_version": "--out (OUTPUT_DIR)",
    "resume_from_checkpoint": f"the same command again, which resumes, or start a branch with {branch_command()}",
    "push_to_hub": "the recipe's `hub.repo` (HF_REPO_ID)",
    "hub_token": "the variable HF_TOKEN, since any user can read a command line",
    "swanlab_token": "the variable SWANLAB_API_KEY, since any user can read a command line",
    "api_key": f"the variable {secret.VARIABLE}, since any user can read a command line",
}
SERVER_KEYS = {"model": "model", "port": "server.port", "host": "server.host"}  # for those flags of a server
_OF_A_SERVER_ALONE = ("vllm_data_parallel_size", "vllm_max_lora_rank", "vllm_use_async_engine")
_OF_OTHER_ALGORITHMS = """
    num_ppo_epochs whiten_rewards kl_coef cliprange vf_coef cliprange_value gamma lam num_mini_batches
    local_rollout_forward_batch_size num_sample_generations missing_eos_penalty label_smoothing rpo_alpha ld_alpha
    discopop_tau loss_weights cpo_alpha simpo_gamma desirable_weight undesirable_weight center_rewards_coefficient
    sft_alpha lmbda seq_kd gkd_logits_topk
""".split()  # noqa: SIM905
_RESUMES = "leave it out; a run resumes from its checkpoints, and its result is the last"
NEVER: Limits = {
    "rlhf_type": (("grpo",), "these commands train with grpo"),
    "ignore_args_error": ((False,), "leave it out; a flag that ms-swift does not know is always refused"),
    "hub_model_id": ((), "use the recipe's `hub.repo` (HF_REPO_ID)"),
    "hub_private_repo": ((), "use the recipe's `hub.private` (HUB_PRIVATE_REPO)"),
    "save_strategy": (("steps", "epoch"), _RESUMES),
    **dict.fromkeys(_OF_OTHER_ALGORITHMS, ((), "leave it out; GRPO does not read it")),
}
NOT_FOR_GAMES: Limits = {
    "load_best_model_at_end": ((False,), _RESUMES),
    "eval_strategy": ((False, "steps"), "use --eval_steps, which plays held-out deals"),
}
NO_EPOCHS: Limits = {"num_train_epochs": ((), "leave it out, and count --steps; every step plays new deals")}
NO_PIPELINE: Limits = {"vllm_pipeline_parallel_size": ((1,), "use --vllm_tensor_parallel_size")}
# Only vLLM's sampler in training reads the first of these, and only ms-swift's loader the second.
SAMPLER_ONLY = {"repetition_penalty": (1,), "min_p": (0,), "structured_outputs_regex": ()}
_LOADER_ONLY = dict.fromkeys(("rope_scaling", "new_special_tokens", "init_strategy", "quant_bits"), ())
NOT_FOR_EVALUATIONS: dict[str, tuple[Any, ...]] = {**SAMPLER_ONLY, **_LOADER_ONLY}
NOT_AN_ADAPTER_TO_VLLM = ("use_dora", "modules_to_save", "lora_bias", "target_parameters", "trainable_parameters")
FIXED_REFERENCE: Limits = {
    "sync_ref_model": ((False,), "an adapter's reference cannot move; leave it out, or tune all weights")
}
NEVER_ASLEEP: Limits = {"sleep_level": ((0,), "only a colocated vLLM sleeps; leave it out")}
FOR_VLLM_SERVE = ("enforce_eager", "enable_prefix_caching", "enable_expert_parallel", "quantization")


def refuse_reserved(flags: Mapping[str, Any], keys: Mapping[str, str]) -> None:
    """Refuse the flags that mindgames keeps for itself. `keys` adds more, each with the key to use instead."""
    for name in flags:
        if name in RESERVED or name in keys:
            advice = RESERVED.get(name) or f"`{keys[name]}`"
            raise InputError(f"--{name} cannot be passed on to ms-swift; use {advice}")


def refuse_everywhere(flags: Mapping[str, Any], deals: Sequence[Deal]) -> None:
    """Refuse the flags that no command can honour. A dataset that is not of games has no `deals`."""
    refuse_flags(flags, NEVER)
    if deals:
        refuse_flags(flags)
        refuse_flags(flags, NOT_FOR_GAMES)
        rewards = len(listed(flags.get("reward_funcs")) + listed(flags.get("reward_model"))) + 1
        if len(listed(flags.get("reward_weights"))) not in (0, rewards):
            raise InputError(f"--reward_weights takes {rewards} here: one for each reward function, then the game's")
    # The trainer's has become a key of the recipe, unless a game has a `system_prompt` of its own.
    if flags.get("system") and any(first_prompt(deal.make())[0]["role"] == "system" for deal in each_kind(deals)):
        cure = "give it to the trainer alone" if takes_system_prompt(deals) else "use the game's own system_prompt"
        raise InputError(f"--system would not reach the model here, as a game's rules are its system message; {cure}")


def sampler_mode(flags: Mapping[str, Any], default: Mode) -> Mode:
    """The sampler that `--use_vllm`, `--vllm_mode` and a server's address choose."""
    uses_vllm, named = map(meaning, map(flags.get, MODE_FLAGS))
    if uses_vllm not in (None, True, False) or named not in (None, "server", "colocate"):
        raise InputError("--use_vllm takes true or false, and --vllm_mode server or colocate")
    if uses_vllm is not None and not uses_vllm:
        return "transformers"
    if flags.keys() & {"vllm_server_host", "vllm_server_base_url"}:
        return named or "server"
    return named or ("colocate" if uses_vllm and default == "transformers" else default)


def layout_of(recipe: Recipe) -> Layout:
    gpus = "cpu" if recipe.model == SMALL_MODEL and recipe.gpus == "auto" else recipe.gpus
    layout = choose_layout(gpus, Nodes.read(recipe.nodes))
    return replace(layout, mode=sampler_mode(recipe.swift, layout.mode))


def placed(layers: Sequence[Layer], draft: Recipe, layout: Layout, spell: Callable[[str], str]) -> Iterator[Layer]:
    """The layers with each flag where all the sides that it concerns will read it. `draft` is what they make now."""
    deals = draft.deals() if draft.dataset or "system" in draft.swift else None
    games = deals != []
    # A server that another command runs has its own settings. Stock ms-swift reads the rest in its own way.
    stay = {*(() if layout.serve else SERVER_ADDRESS), *(() if games else FOR_GAMES)}
    if layout.mode == "server" and not layout.serve:
        stay.update(filter(ENGINE.fullmatch, FLAG_KEYS))
    if not (draft.swift.get("system") and takes_system_prompt(deals or [])) or "system" in draft.server.swift:
        stay.add("system")
    # Per-device flags size a step only where nobody has said how large it is. The first layer is the defaults.
    is_sized = any(
        "groups_per_step" in each or "generation_batch_size" in (each.get("swift") or {}) for each in layers[1:]
    )
    for layer in layers:
        values = merge(layer, {"swift": {}, "server": {"swift": {}}, "wandb": {}})
        flags = values["swift"]
        flags |= pinned(flags)
        if "vllm_server_base_url" in flags:
            flags |= addresses(flags.pop("vllm_server_base_url"))
        if "system" not in stay and flags.get("system"):
            flags["system"] = _system_text(flags["system"])
        if layout.serve:
            engine = {name: flags.pop(name) for name in list(flags) if ENGINE.fullmatch(name)}
            values["server"]["swift"] = engine | values["server"]["swift"]
        elif layout.mode == "colocate":
            served = values["server"]["swift"]
            moved = [name for name in served if ENGINE.fullmatch(name) and name not in _OF_A_SERVER_ALONE]
            values["swift"] = flags = {name: served.pop(name) for name in moved} | flags
        # The games' figures reach W&B from a process of our own, so that an outage cannot stop the trainer.
        if "wandb" in (reporters := listed(flags.get("report_to"))):
            values["wandb"]["project"] = draft.wandb.project or os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT
            flags["report_to"] = [name for name in reporters if name != "wandb" or not games] or ["none"]
        episodes = count(flags, "generation_batch_size")
        flags.pop("generation_batch_size", None)
        if not is_sized and flags.keys() & BATCH_FLAGS:
            at_once, passes, accumulated = (count(draft.swift, name) for name in BATCH_FLAGS)
            episodes = (at_once or 1) * layout.ranks * (passes or accumulated or 1)
        if episodes:
            setting = spell("swift.generation_batch_size").replace("swift.", "--")
            check_batch(episodes, draft.group_size, layout.ranks, setting, per_group=False)
            values["groups_per_step"] = episodes // draft.group_size
        yield as_keys(values, but=stay)


def addresses(base_urls: Any) -> dict[str, Any]:
    try:
        urls = TypeAdapter(list[HttpUrl]).validate_python(listed(base_urls))
    except ValidationError:
        raise InputError("--vllm_server_base_url takes addresses such as http://127.0.0.1:8000") from None
    return {"vllm_server_host": [str(url.host).strip("[]") for url in urls], "vllm_server_port": [u.port for u in urls]}


def refuse_other_batches(recipe: Recipe, ranks: int, *, games: bool) -> None:
    """The per-device batch flags must agree with the episodes of a step."""
    at_once, passes, accumulated = (count(recipe.swift, name) for name in BATCH_FLAGS)
    episodes, a_pass = recipe.group_size * recipe.groups_per_step, (at_once or 1) * ranks
    if episodes % a_pass or (passes and passes * a_pass != episodes):
        raise InputError(
            f"the per-device batch flags do not make a step of {episodes} episodes on {ranks} processes; leave them out"
        )
    if games and accumulated and accumulated * a_pass != episodes:
        raise InputError(
            f"--gradient_accumulation_steps {accumulated} makes an optimiser step of {accumulated * a_pass} episodes,"
            f" but games take one for each batch of {episodes}; leave it out"
        )


def _system_text(value: Any) -> str:
    """As ms-swift reads `--system`: the text of a .txt file, or else the value with each `\\n` as a new line."""
    if not isinstance(value, str):
        raise InputError("--system takes one value: text in quotes, or the name of a .txt file")
    if not value.endswith(".txt"):
        return value.replace("\\n", "\n")
    try:
        with Path(value).open(encoding="utf-8") as file:
            return file.read(MAX_RECIPE_BYTES)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
        raise InputError(f"--system {value[-80:]}: {cause}; a value that ends in .txt names a file") from None


def refuse_misplaced(recipe: Recipe, layout: Layout) -> None:
    """Flags can choose how to sample, but not move GPUs."""
    flags, gpus = recipe.swift, f"--gpus {'cpu:' * layout.cpu}{len(layout.devices)}"
    gpus = f"--nodes {layout.nodes.count} {gpus}" if layout.nodes.servers else gpus
    hosts = [str(host) for host in listed(flags.get("vllm_server_host"))]
    if layout.mode != "server" and layout.serve:
        flag = "--vllm_mode colocate" if layout.mode == "colocate" else "--use_vllm false"
        raise InputError(f"{flag} leaves the serving GPUs idle; use {gpus} with it")
    for name in (name for name in flags if name in SERVER_ADDRESS and layout.mode != "server"):
        raise InputError(f"--{name} needs a rollout server; use --gpus 1+1, or --vllm_mode server and an address")
    if layout.mode == "server" and not (layout.serve or hosts):
        raise InputError("--vllm_mode server needs GPUs to serve on, as with --gpus 1+1, or --vllm_server_host")
    for host in (host for host in hosts if layout.serve and not is_loopback(host) and host != recipe.server.host):
        raise InputError(f"this run starts its own server; to use that at {host[:80]}, train on all with {gpus}")
    for name in filter(ENGINE.fullmatch, flags) if layout.mode == "server" else ():
        raise InputError(f"--{name} sets up vLLM, which the rollout server runs; give it to that launcher")
    copies = count(recipe.server.swift, "vllm_data_parallel_size")
    if layout.serve and copies and copies * recipe.server.tensor_parallel != len(layout.serve):
        raise InputError(f"--vllm_data_parallel_size {copies} does not share out {len(layout.serve)} serving GPUs")


def refuse_unshared(recipe: Recipe, layout: Layout, *, games: bool, takes_adapters: bool) -> None:
    """Refuse the flags that the trainer would get, but the sampler or the evaluations would not."""
    flags, evaluates = recipe.flags, bool(recipe.evaluation.episodes)
    limits = {**({} if recipe.dataset else NO_EPOCHS), **(NO_PIPELINE if layout.serve or evaluates else {})}
    if layout.mode == "transformers" and games:
        limits |= {name: (fine, "only vLLM samples that way; leave it out") for name, fine in SAMPLER_ONLY.items()}
    elif layout.mode != "transformers" and recipe.tuner == "lora" and (evaluates or takes_adapters):
        cure = "leave it out, or give vLLM --vllm_enable_lora false" + " and set evaluation.episodes=0" * evaluates
        limits |= dict.fromkeys(NOT_AN_ADAPTER_TO_VLLM, ((False,), f"vLLM cannot load such an adapter; {cure}"))
    refuse_flags(flags, limits)
    if evaluates:
        unread = dict(NOT_FOR_EVALUATIONS)
        unread |= {} if os.path.isdir(os.path.expanduser(recipe.model)) else {"use_hf": (True,)}
        if recipe.model == SMALL_MODEL:  # its tokenizer is not there yet, to try another way of writing prompts on
            unread |= dict.fromkeys(PROMPT_FLAGS, ())
            unread |= {"template": ("chatml",), "template_backend": ("swift", "jinja")}
        cure = "the evaluations would not get it; leave it out, or set evaluation.episodes=0 and use trainer.eval_every"
        refuse_flags(flags, {name: (fine, cure) for name, fine in unread.items()})


def refuse_idle(recipe: Recipe, layout: Layout) -> None:
    """Refuse flags that have no effect. The trainer would notice only after the warm start and an evaluation."""
    if recipe.tuner == "lora" and recipe.beta:
        refuse_flags(recipe.swift, FIXED_REFERENCE)
    if layout.mode != "colocate":
        refuse_flags(recipe.swift, NEVER_ASLEEP)


def serve_flags(flags: Mapping[str, Any]) -> list[str]:
    """The flags for vLLM in training that `vllm serve` needs too, in its own spelling."""
    settings = {name: flags.get(f"vllm_{name}") for name in FOR_VLLM_SERVE} | {"dtype": flags.get("torch_dtype")}
    settings |= engine_settings(flags)
    if settings.get("load_format") == "dummy":  # random weights, which in training the first sync replaces
        del settings["load_format"]
    words = []
    for name, value in settings.items():
        if isinstance(value, bool) or str(value).lower() in ("true", "false"):
            words.append(f"--{'' if meaning(value) else 'no-'}{name.replace('_', '-')}")
        elif isinstance(value, list):
            words += [f"--{name.replace('_', '-')}", *map(str, value)]
        elif value is not None:
            words.append(f"--{name.replace('_', '-')}={json.dumps(value) if isinstance(value, dict) else value}")
    return words
