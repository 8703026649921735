"""The ms-swift flags that users add. Each reaches every side that it concerns, or is refused before any work."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import HttpUrl, TypeAdapter, ValidationError

from mindgames.core import Deal, InputError, each_kind
from mindgames.core.errors import validate
from mindgames.datasets.rows import takes_system_prompt
from mindgames.publishing.settings import DEFAULT_PROJECT
from mindgames.runtime.layout import Layout, Mode
from mindgames.runtime.ports import is_loopback
from mindgames.swift.flags import PROMPT_FLAGS, listed, meaning
from mindgames.swift.limits import Limits, refuse_flags
from mindgames.training.ms_swift.commands import ENGINE, SERVER_ADDRESS, count, engine_settings, tensor_parallel
from mindgames.training.names import keys_by
from mindgames.training.recipe import MAX_RECIPE_BYTES, SMALL_MODEL, Recipe, merge
from mindgames.training.resolver import nested

_RESERVED = {
    "train_type": "--tuner_type, which is its name since ms-swift 4",
    "dataset": "the recipe's `dataset` (DATASET)",
    "output_dir": "--out (OUTPUT_DIR)",
    "add_version": "--out (OUTPUT_DIR)",
    "resume_from_checkpoint": "the same command again, which resumes",
    "push_to_hub": "the recipe's `hub.repo` (HF_REPO_ID)",
    "hub_token": "the variable HF_TOKEN, since any user can read a command line",
    "swanlab_token": "the variable SWANLAB_API_KEY, since any user can read a command line",
    "api_key": "a firewall, since ms-swift's trainer sends no key",
}
_OF_OTHER_ALGORITHMS = """
    num_ppo_epochs whiten_rewards kl_coef cliprange vf_coef cliprange_value gamma lam num_mini_batches
    local_rollout_forward_batch_size num_sample_generations missing_eos_penalty label_smoothing rpo_alpha ld_alpha
    discopop_tau loss_weights cpo_alpha simpo_gamma desirable_weight undesirable_weight center_rewards_coefficient
    sft_alpha lmbda seq_kd gkd_logits_topk
""".split()  # noqa: SIM905
_RESUMES = "leave it out; a run resumes from its checkpoints, and its result is the last"
_FOR_ANY_DATASET: Limits = {
    "rlhf_type": (("grpo",), "these commands train with grpo"),
    "ignore_args_error": ((False,), "leave it out; a flag that ms-swift does not know is always refused"),
    "hub_model_id": ((), "use the recipe's `hub.repo` (HF_REPO_ID)"),
    "hub_private_repo": ((), "use the recipe's `hub.private` (HUB_PRIVATE_REPO)"),
    "save_strategy": (("steps", "epoch"), _RESUMES),
    **dict.fromkeys(_OF_OTHER_ALGORITHMS, ((), "leave it out; GRPO does not read it")),
}
_FOR_GAMES: Limits = {
    "load_best_model_at_end": ((False,), _RESUMES),
    "eval_strategy": ((False, "steps"), "use --eval_steps, which plays held-out deals"),
}
_NO_EPOCHS: Limits = {"num_train_epochs": ((), "leave it out, and count --steps; every step plays new deals")}
_NO_PIPELINE: Limits = {"vllm_pipeline_parallel_size": ((1,), "use --vllm_tensor_parallel_size")}
MODE_FLAGS = ("use_vllm", "vllm_mode")
# Only vLLM's sampler in training reads the first of these, and only ms-swift's loader the second.
_SAMPLER_ONLY = {"repetition_penalty": (1,), "min_p": (0,), "structured_outputs_regex": ()}
_LOADER_ONLY = dict.fromkeys(("rope_scaling", "new_special_tokens", "init_strategy", "quant_bits"), ())
_NOT_AN_ADAPTER_TO_VLLM = ("use_dora", "modules_to_save", "lora_bias", "target_parameters", "trainable_parameters")
_FOR_VLLM_SERVE = ("enforce_eager", "enable_prefix_caching", "enable_expert_parallel", "quantization")


def check_extra_flags(flags: Mapping[str, Any], keys: Mapping[str, str]) -> None:
    for name in flags:
        if name in _RESERVED or name in keys:
            advice = _RESERVED.get(name) or f"`{keys[name]}`"
            raise InputError(f"--{name} cannot be passed on to ms-swift; use {advice}")


def refuse_everywhere(flags: Mapping[str, Any], deals: Sequence[Deal]) -> None:
    """What no way in can honour. A dataset that is not of games has no `deals`."""
    refuse_flags(flags, _FOR_ANY_DATASET)
    if deals:
        refuse_flags(flags)
        refuse_flags(flags, _FOR_GAMES)
        rewards = len(listed(flags.get("reward_funcs")) + listed(flags.get("reward_model"))) + 1
        if len(listed(flags.get("reward_weights"))) not in (0, rewards):
            raise InputError(f"--reward_weights takes {rewards} here: one for each reward function, then the game's")
    # A settled recipe has taken the trainer's, unless a game has a `system_prompt` of its own.
    if flags.get("system") and any(deal.make().prompt()[0]["role"] == "system" for deal in each_kind(deals)):
        cure = "give it to the trainer alone" if takes_system_prompt(deals) else "use the game's own system_prompt"
        raise InputError(f"--system would not reach the model here, as a game's rules are its system message; {cure}")


def _step_episodes(flags: Mapping[str, Any], ranks: int, *, games: bool) -> int | None:
    """The episodes of a step as ms-swift counts them from its batch flags, if any is given."""
    given = count(flags, "generation_batch_size")
    at_once, passes, accumulated = (
        count(flags, name)
        for name in ("per_device_train_batch_size", "steps_per_generation", "gradient_accumulation_steps")
    )
    if not (at_once or passes or accumulated):
        return given
    a_pass = (at_once or 1) * ranks
    episodes = given or a_pass * (passes or accumulated or 1)
    if episodes % a_pass or (passes and passes * a_pass != episodes):
        raise InputError(
            f"the per-device batch flags do not make a step of {episodes} episodes on {ranks} processes; leave them out"
        )
    if games and accumulated and accumulated * a_pass != episodes:
        raise InputError(
            f"--gradient_accumulation_steps {accumulated} makes an optimiser step of {accumulated * a_pass} episodes,"
            f" but games take one for each batch of {episodes}; leave it out"
        )
    return episodes


def sampler_mode(flags: Mapping[str, Any], default: Mode) -> Mode:
    """What `--use_vllm`, `--vllm_mode` and a server's address choose."""
    uses_vllm, named = map(meaning, map(flags.get, MODE_FLAGS))
    if uses_vllm not in (None, True, False) or named not in (None, "server", "colocate"):
        raise InputError("--use_vllm takes true or false, and --vllm_mode server or colocate")
    if uses_vllm is not None and not uses_vllm:
        return "transformers"
    if flags.keys() & {"vllm_server_host", "vllm_server_base_url"}:
        return named or "server"
    return named or ("colocate" if uses_vllm and default == "transformers" else default)


def settled(recipe: Recipe, layout: Layout, *, games: bool, as_typed: bool = False) -> Recipe:
    """The recipe with each flag where all the sides that it concerns will read it. Doing this again changes nothing.

    `as_typed` leaves the flags where they are, and only counts the groups that they make.
    """
    flags, for_server, keys = dict(recipe.swift), dict(recipe.server.swift), dict[str, Any]()
    episodes = count(flags, "generation_batch_size") if as_typed else _step_episodes(flags, layout.ranks, games=games)
    if episodes:
        flags["generation_batch_size"], keys["groups_per_step"] = episodes, max(episodes // recipe.group_size, 1)
    if not as_typed:
        keys |= _take_keys(recipe, layout, flags, for_server, games)
    values = merge(recipe.chosen(), nested(keys))
    values["swift"], values["server"]["swift"] = flags, for_server
    return validate(Recipe, values, "the flags for ms-swift")


def _take_keys(
    recipe: Recipe, layout: Layout, flags: dict[str, Any], for_server: dict[str, Any], games: bool
) -> dict[str, Any]:
    if "vllm_server_base_url" in flags:
        try:
            urls = TypeAdapter(list[HttpUrl]).validate_python(listed(flags.pop("vllm_server_base_url")))
        except ValidationError:
            raise InputError("--vllm_server_base_url takes addresses such as http://127.0.0.1:8000") from None
        flags["vllm_server_host"] = [str(url.host).strip("[]") for url in urls]
        flags["vllm_server_port"] = [url.port for url in urls]
    # A server that another command runs has its own settings. Stock ms-swift reads the rest in its own way.
    stay = {*([] if layout.serve else SERVER_ADDRESS), *([] if games else ["eval_steps", "async_generate"])}
    if not (flags.get("system") and "system" not in for_server and takes_system_prompt(recipe.deals())):
        stay.add("system")
    if layout.serve:
        for_server |= {name: flags.pop(name) for name in list(flags) if ENGINE.fullmatch(name)} | for_server
    elif layout.mode == "server":
        stay.update(filter(ENGINE.fullmatch, flags))
    late = {name: key for name, key in keys_by("late_flag").items() if name not in stay}
    keys = {key: side.pop(name) for side in (flags, for_server) for name, key in late.items() if name in side}
    keys |= {key: value[0] for key, value in keys.items() if isinstance(value, list) and len(value) == 1}
    if recipe.trainer.overlap:  # which `--async_generate false` leaves on
        keys.pop("trainer.overlap", None)
    if "system_prompt" in keys:
        keys["system_prompt"] = _system_text(keys["system_prompt"])
    if "sampling.stop" in keys:
        keys["sampling.stop"] = listed(keys["sampling.stop"])
    if type(keys.get("wandb.name")) in (int, float):  # a file's `run_name: 20250131`
        keys["wandb.name"] = str(keys["wandb.name"])
    if copies := count(for_server, "vllm_data_parallel_size") if layout.serve else None:
        size = count(keys, "server.tensor_parallel") or recipe.server.tensor_parallel or len(layout.serve) // copies
        keys["server.tensor_parallel"] = size or 1
    # The games' figures reach W&B from a process of our own, so that an outage cannot stop the trainer.
    if "wandb" in (reporters := listed(flags.pop("report_to", None))):
        keys["wandb.project"] = recipe.wandb.project or os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT
    if others := [name for name in reporters if name != "wandb" or not games]:
        flags["report_to"] = others
    return keys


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
    """The flags of a settled recipe can choose how to sample, but not move GPUs."""
    flags, gpus = recipe.swift, f"{'cpu:' * layout.cpu}{len(layout.devices)}"
    hosts = [str(host) for host in listed(flags.get("vllm_server_host"))]
    if layout.mode != "server" and layout.serve:
        flag = "--vllm_mode colocate" if layout.mode == "colocate" else "--use_vllm false"
        raise InputError(f"{flag} leaves the serving GPUs idle; use --gpus {gpus} with it")
    for name in (name for name in flags if name in SERVER_ADDRESS and layout.mode != "server"):
        raise InputError(f"--{name} needs a rollout server; use --gpus 1+1, or --vllm_mode server and an address")
    if layout.mode == "server" and not (layout.serve or hosts):
        raise InputError("--vllm_mode server needs GPUs to serve on, as with --gpus 1+1, or --vllm_server_host")
    for host in (host for host in hosts if layout.serve and not is_loopback(host) and host != recipe.server.host):
        raise InputError(f"this run starts its own server; to use that at {host[:80]}, train on all with --gpus {gpus}")
    for name in filter(ENGINE.fullmatch, flags) if layout.mode == "server" else ():
        raise InputError(f"--{name} sets up vLLM, which the rollout server runs; give it to that launcher")
    copies = count(recipe.server.swift, "vllm_data_parallel_size")
    if layout.serve and copies and copies * tensor_parallel(recipe, layout) != len(layout.serve):
        raise InputError(f"--vllm_data_parallel_size {copies} does not share out {len(layout.serve)} serving GPUs")


def refuse_unshared(recipe: Recipe, layout: Layout, *, games: bool, takes_adapters: bool) -> None:
    """What the trainer would get, but the sampler or the evaluations would not."""
    flags, evaluates = recipe.flags, bool(recipe.evaluation.episodes)
    limits = {**({} if recipe.dataset else _NO_EPOCHS), **(_NO_PIPELINE if layout.serve or evaluates else {})}
    if layout.mode == "transformers" and games:
        limits |= {name: (fine, "only vLLM samples that way; leave it out") for name, fine in _SAMPLER_ONLY.items()}
    elif layout.mode != "transformers" and recipe.tuner == "lora" and (evaluates or takes_adapters):
        cure = "leave it out, or give vLLM --vllm_enable_lora false" + " and set evaluation.episodes=0" * evaluates
        limits |= dict.fromkeys(_NOT_AN_ADAPTER_TO_VLLM, ((False,), f"vLLM cannot load such an adapter; {cure}"))
    refuse_flags(flags, limits)
    if evaluates:
        unread: dict[str, tuple[Any, ...]] = {**_SAMPLER_ONLY, **_LOADER_ONLY, "use_hf": (True,)}
        if recipe.model == SMALL_MODEL:  # its tokenizer is not there yet, to try another way of writing prompts on
            unread |= dict.fromkeys(PROMPT_FLAGS, ())
            unread |= {"template": ("chatml",), "template_backend": ("swift", "jinja")}
        cure = "the evaluations would not get it; leave it out, or set evaluation.episodes=0 and use trainer.eval_every"
        refuse_flags(flags, {name: (fine, cure) for name, fine in unread.items()})


def refuse_idle(recipe: Recipe, layout: Layout) -> None:
    """What the trainer is sure to find not in force, which would be only after the warm start and an evaluation."""
    if recipe.tuner == "lora" and recipe.beta:
        cure = "an adapter's reference cannot move; leave it out, or tune all weights"
        refuse_flags(recipe.swift, {"sync_ref_model": ((False,), cure)})
    if layout.mode != "colocate":
        refuse_flags(recipe.swift, {"sleep_level": ((0,), "only a colocated vLLM sleeps; leave it out")})


def serve_flags(flags: Mapping[str, Any]) -> list[str]:
    """The flags for vLLM in training that `vllm serve` needs too, in its own spelling."""
    settings = {name: flags.get(f"vllm_{name}") for name in _FOR_VLLM_SERVE} | {"dtype": flags.get("torch_dtype")}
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
