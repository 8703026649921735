"""The ms-swift flags that users add. Each reaches every side that it concerns, or is refused before any work."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mindgames.core import Deal, InputError
from mindgames.core.errors import validate
from mindgames.publishing.settings import DEFAULT_PROJECT
from mindgames.runtime.layout import Layout
from mindgames.swift.flags import PROMPT_FLAGS, meaning
from mindgames.swift.limits import refuse_flags
from mindgames.training.choice import nested
from mindgames.training.ms_swift.plan import ENGINE, SERVER_ADDRESS, count, is_loopback, listed
from mindgames.training.recipe import SMALL_MODEL, Recipe, merge

# These become recipe keys as a run starts. The stored recipe keeps them as they were typed.
_KEYS = {
    "vllm_server_port": "server.port",
    "vllm_server_group_port": "server.sync_port",
    "vllm_tensor_parallel_size": "server.tensor_parallel",
    "vllm_max_num_seqs": "server.max_num_seqs",
    "vllm_gpu_memory_utilization": "server.gpu_memory_utilization",
    "max_new_tokens": "sampling.max_tokens",
    "response_length": "sampling.max_tokens",
    "enable_thinking": "sampling.thinking",
    "eval_steps": "trainer.eval_every",
    "run_name": "wandb.name",
}
_OF_OTHER_ALGORITHMS = """
    num_ppo_epochs whiten_rewards kl_coef cliprange vf_coef cliprange_value gamma lam num_mini_batches
    local_rollout_forward_batch_size num_sample_generations missing_eos_penalty label_smoothing rpo_alpha ld_alpha
    discopop_tau loss_weights cpo_alpha simpo_gamma desirable_weight undesirable_weight center_rewards_coefficient
    sft_alpha lmbda seq_kd gkd_logits_topk
""".split()  # noqa: SIM905
_RESUMES = "leave it out; a run resumes from its checkpoints, and its result is the last"
# As in swift/limits.py: the values that are fine, and what to do about any other.
_FOR_ANY_DATASET: dict[str, tuple[tuple[Any, ...], str]] = {
    "rlhf_type": (("grpo",), "these commands train with grpo"),
    "ignore_args_error": ((False,), "leave it out; a flag that ms-swift does not know is always refused"),
    "hub_model_id": ((), "use the recipe's `hub.repo` (HF_REPO_ID)"),
    "hub_private_repo": ((), "use the recipe's `hub.private` (HUB_PRIVATE_REPO)"),
    "save_strategy": (("steps", "epoch"), _RESUMES),
    **dict.fromkeys(_OF_OTHER_ALGORITHMS, ((), "leave it out; GRPO does not read it")),
}
_FOR_GAMES = {
    "load_best_model_at_end": ((False,), _RESUMES),
    "eval_strategy": ((False, "steps"), "use --eval_steps, which plays held-out deals"),
}
_ONE_MACHINE = "this command starts its own server; train_grpo_msswift.sh with VLLM_SERVER_HOST uses another's"
_FOR_ONE_COMMAND = {
    "num_train_epochs": ((), "leave it out, and count --steps; every step plays new deals"),
    "vllm_server_base_url": ((), _ONE_MACHINE),
    "vllm_pipeline_parallel_size": ((1,), "use --vllm_tensor_parallel_size"),
}
# Only vLLM's sampler in training reads the first of these, and only ms-swift's loader the second.
_SAMPLER_ONLY = {"repetition_penalty": (1,), "min_p": (0,), "structured_outputs_regex": ()}
_LOADER_ONLY = dict.fromkeys(("rope_scaling", "new_special_tokens", "init_strategy", "quant_bits"), ())
_NOT_AN_ADAPTER_TO_VLLM = ("use_dora", "modules_to_save", "lora_bias", "target_parameters", "trainable_parameters")
_FOR_VLLM_SERVE = ("enforce_eager", "enable_prefix_caching", "enable_expert_parallel", "quantization")


def _refuse(flags: Mapping[str, Any], limits: Mapping[str, tuple[tuple[Any, ...], str]]) -> None:
    for name, (allowed, cure) in limits.items():
        if meaning(flags.get(name)) not in (None, *allowed):
            raise InputError(f"--{name} {str(flags[name])[:80]} cannot be used here: {cure}")


def refuse_everywhere(flags: Mapping[str, Any], deals: Sequence[Deal]) -> None:
    """What no way in can honour. A dataset that is not of games has no `deals`."""
    _refuse(flags, _FOR_ANY_DATASET)
    if deals:
        refuse_flags(flags)
        _refuse(flags, _FOR_GAMES)
        rewards = len(listed(flags.get("reward_funcs")) + listed(flags.get("reward_model"))) + 1
        if len(listed(flags.get("reward_weights"))) not in (0, rewards):
            raise InputError(f"--reward_weights takes {rewards} here: one for each reward function, then the game's")
    games = {deal.game: deal for deal in deals}.values()
    if "system" in flags and any(deal.make().prompt()[0]["role"] == "system" for deal in games):
        raise InputError("--system would never reach the model, since a game's rules are its system message; drop it")


def refuse_unservable_adapter(flags: Mapping[str, Any], cure: str) -> None:
    _refuse(flags, dict.fromkeys(_NOT_AN_ADAPTER_TO_VLLM, ((False,), f"vLLM cannot load such an adapter; {cure}")))


def refuse_unsampled(flags: Mapping[str, Any]) -> None:
    _refuse(flags, {name: (fine, "only vLLM samples that way; leave it out") for name, fine in _SAMPLER_ONLY.items()})


def step_episodes(flags: Mapping[str, Any], ranks: int, given: int | None, *, games: bool) -> int | None:
    """The episodes of a step as ms-swift counts them from its batch flags, unless their number is `given`."""
    at_once, passes, accumulated = (
        count(flags, name)
        for name in ("per_device_train_batch_size", "steps_per_generation", "gradient_accumulation_steps")
    )
    if not (at_once or passes or accumulated):
        return given
    row = (at_once or 1) * ranks
    episodes = given or row * (passes or accumulated or 1)
    if episodes % row or (passes and passes * row != episodes):
        raise InputError(
            f"the per-device batch flags do not make a step of {episodes} episodes on {ranks} processes; leave them out"
        )
    if games and accumulated and accumulated * row != episodes:
        raise InputError(
            f"--gradient_accumulation_steps {accumulated} would make an optimiser step of {accumulated * row} episodes,"
            f" but games take one for each batch of {episodes}; leave it out"
        )
    return episodes


def honoured(recipe: Recipe, layout: Layout) -> tuple[Recipe, Layout]:
    """For `mindgames train`: the recipe with each flag moved to where all the sides that it concerns will read it."""
    flags, for_server = dict(recipe.swift), dict(recipe.server.swift)
    layout = _with_mode(layout, flags)
    _refuse(flags | for_server, _FOR_ONE_COMMAND)
    if layout.mode == "server":
        if not is_loopback(host := str(flags.pop("vllm_server_host", "127.0.0.1"))) and host != recipe.server.host:
            raise InputError(f"--vllm_server_host {host[:80]} cannot be used here: {_ONE_MACHINE}")
        for_server = {name: flags.pop(name) for name in list(flags) if ENGINE.fullmatch(name)} | for_server
    elif addressed := [name for name in flags if name in SERVER_ADDRESS]:
        raise InputError(f"--{addressed[0]} needs a rollout server, and this run has none; use --gpus 1+1 or more")

    keys = {key: side.pop(name) for side in (flags, for_server) for name, key in _KEYS.items() if name in side}
    if copies := count(for_server, "vllm_data_parallel_size") if layout.serve else None:
        size = count(keys, "server.tensor_parallel") or recipe.server.tensor_parallel or len(layout.serve) // copies
        if size * copies != len(layout.serve):
            raise InputError(f"--vllm_data_parallel_size {copies} does not share out {len(layout.serve)} serving GPUs")
        keys["server.tensor_parallel"] = size
    if "stop_words" in flags:
        keys["sampling.stop"] = listed(flags.pop("stop_words"))
    reporters = listed(flags.pop("report_to", None))
    if "wandb" in reporters:  # which has a process of its own, so that an outage cannot stop the trainer
        keys["wandb.project"] = recipe.wandb.project or os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT
    if others := [name for name in reporters if name != "wandb"]:
        flags["report_to"] = others
    if episodes := step_episodes(flags, len(layout.train), count(flags, "generation_batch_size"), games=True):
        flags["generation_batch_size"] = episodes

    values = merge(recipe.chosen(), nested(keys))
    values["swift"], values["server"]["swift"] = flags, for_server
    recipe = validate(Recipe, values, "the flags for ms-swift")
    _refuse_unevaluated(recipe, layout)
    return recipe, layout


def _with_mode(layout: Layout, flags: dict[str, Any]) -> Layout:
    """Take `--use_vllm` and `--vllm_mode` out of the flags. They can choose how to sample, but not move GPUs."""
    uses_vllm, named = meaning(flags.pop("use_vllm", None)), meaning(flags.pop("vllm_mode", None))
    if uses_vllm not in (None, True, False) or named not in (None, "server", "colocate"):
        raise InputError("--use_vllm takes true or false, and --vllm_mode server or colocate")
    if uses_vllm is not None and not uses_vllm:
        mode = "transformers"
    else:
        mode = named or ("colocate" if uses_vllm and layout.mode == "transformers" else layout.mode)
    if mode == "server" and not layout.serve:
        raise InputError("--vllm_mode server needs GPUs to serve on; use --gpus SERVE+TRAIN, such as 1+1")
    if mode != "server" and layout.serve:
        flag = "--vllm_mode colocate" if mode == "colocate" else "--use_vllm false"
        gpus = f"{'cpu:' * layout.cpu}{len(layout.devices)}"
        raise InputError(f"{flag} leaves the serving GPUs idle; use --gpus {gpus} with it")
    return replace(layout, mode=mode)  # type: ignore[arg-type]


def _refuse_unevaluated(recipe: Recipe, layout: Layout) -> None:
    flags, evaluates = recipe.swift | recipe.server.swift, recipe.evaluation.episodes
    cure = "leave it out, or set evaluation.episodes=0 and use trainer.eval_every"
    if layout.mode == "transformers":
        refuse_unsampled(flags)
    elif recipe.tuner == "lora" and (evaluates or meaning(flags.get("vllm_enable_lora", True))):
        refuse_unservable_adapter(flags, "leave it out, or add --vllm_enable_lora false and set evaluation.episodes=0")
    if not evaluates:
        return
    unread: dict[str, tuple[Any, ...]] = {**_SAMPLER_ONLY, **_LOADER_ONLY, "use_hf": (True,)}
    if recipe.model == SMALL_MODEL:  # its tokenizer is not there yet, to try another way of writing prompts on
        unread |= dict.fromkeys(PROMPT_FLAGS, ()) | {"template": ("chatml",), "template_backend": ("swift", "jinja")}
    _refuse(flags, {n: (fine, f"the evaluations would not get it; {cure}") for n, fine in unread.items()})


def serve_flags(flags: Mapping[str, Any]) -> list[str]:
    """The flags for vLLM in training that `vllm serve` needs too, in its own spelling."""
    extra = flags.get("vllm_engine_kwargs") or {}
    try:
        settings = {name: flags.get(f"vllm_{name}") for name in _FOR_VLLM_SERVE} | {"dtype": flags.get("torch_dtype")}
        settings |= json.loads(extra) if isinstance(extra, str) else extra
    except (TypeError, ValueError):
        raise InputError("--vllm_engine_kwargs takes a JSON object") from None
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
