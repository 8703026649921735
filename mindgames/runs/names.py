"""The one table of what else a recipe's keys are called, and the layers of changes that are spelt with those names."""

from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from typing import Any, Literal, NamedTuple, get_args

from mindgames.core import InputError
from mindgames.rl.settings import with_staleness
from mindgames.swift.flags import listed, meaning
from mindgames.swift.settings import AS_FLAGS, PREFIX

Layer = Mapping[str, Any]
"""Changes to a recipe, nested as in its YAML."""


class Names(NamedTuple):
    """A key's other names, as lists parted by spaces. The later variable wins; ms-swift is sent the first flag."""

    flag: str = ""  # ms-swift's
    launcher: str = ""  # a variable of the launchers that train
    rollout: str = ""  # of those that serve
    mint: str = ""  # of the MinT back end
    service: str = ""  # of every way in


NAMES = {
    "model": Names("model", "MODEL", "MODEL", "MINT_BASE_MODEL"),
    "tuner": Names("tuner_type", "TRAIN_TYPE TUNER_TYPE"),
    "lora_rank": Names("lora_rank", "LORA_RANK", "VLLM_MAX_LORA_RANK", "MINT_LORA_RANK"),
    "system_prompt": Names("system"),
    "steps": Names("max_steps", "MAX_STEPS", mint="MINT_RL_STEPS"),
    "group_size": Names("num_generations", "NUM_GENERATIONS", mint="MINT_RL_GROUP"),
    "groups_per_step": Names(mint="MINT_RL_BATCH"),
    "swift.generation_batch_size": Names(launcher="GENERATION_BATCH_SIZE"),
    "learning_rate": Names("learning_rate", "LEARNING_RATE", mint="MINT_RL_LR"),
    "schedule": Names("lr_scheduler_type"),
    "warmup_steps": Names("warmup_steps warmup_ratio"),
    "beta": Names("beta", "BETA"),
    "seed": Names("seed", "SEED", "SEED"),
    "max_length": Names("max_length", "MAX_PROMPT_LENGTH MAX_LENGTH"),
    "sampling.max_tokens": Names(
        "max_completion_length max_new_tokens response_length", "MAX_COMPLETION_LENGTH", mint="MINT_RL_MAX_TOKENS"
    ),
    "sampling.temperature": Names("temperature", "TEMPERATURE", mint="MINT_RL_TEMPERATURE"),
    "sampling.top_p": Names("top_p"),
    "sampling.top_k": Names("top_k"),
    "sampling.stop": Names("stop_words"),
    "sampling.thinking": Names("enable_thinking", "ENABLE_THINKING", "ENABLE_THINKING"),
    **{f"trainer.{name}": Names(name) for name in AS_FLAGS},
    "trainer.overlap": Names("async_generate"),
    "trainer.eval_every": Names("eval_steps"),
    "evaluation.episodes": Names(launcher="EVAL_EPISODES"),
    "deepspeed": Names("deepspeed", "DEEPSPEED"),
    "save_every": Names("save_steps", "SAVE_STEPS"),
    "stall_minutes": Names(launcher="STALL_MINUTES"),
    "server.host": Names(rollout="HOST"),
    "server.port": Names("vllm_server_port", rollout="PORT"),
    "server.sync_port": Names("vllm_server_group_port"),
    "server.tensor_parallel": Names("vllm_tensor_parallel_size", *["VLLM_TENSOR_PARALLEL_SIZE"] * 2),
    "server.max_num_seqs": Names("vllm_max_num_seqs", *["VLLM_MAX_NUM_SEQS"] * 2),
    "server.gpu_memory_utilization": Names("vllm_gpu_memory_utilization", *["VLLM_GPU_MEMORY_UTILIZATION"] * 2),
    "wandb.project": Names(service="WANDB_PROJECT"),
    "wandb.entity": Names(service="WANDB_ENTITY"),
    "wandb.name": Names("run_name", service="RUN_NAME WANDB_NAME"),
    "wandb.artifact": Names(service="UPLOAD_CKPT_TO_WANDB"),
    "wandb.artifact_name": Names(service="CKPT_ARTIFACT_NAME"),
    "hub.private": Names(service="HUB_PRIVATE_REPO"),
}
Schedule = Literal["constant", "linear", "cosine"]


def keys_by(column: str) -> dict[str, str]:
    """The recipe's key for each name in a column."""
    return {name: key for key, names in NAMES.items() for name in getattr(names, column).split()}


FLAG_KEYS = keys_by("flag")
# Whether these stand for a key depends on the run: on its dataset being of games, or on who starts its server.
FOR_GAMES = ("system", "eval_steps", "async_generate")
_DEPENDING = (*FOR_GAMES, *(name for name in FLAG_KEYS if name.startswith("vllm_")))


def as_variable(key: str) -> str:
    """A key as a launcher's user sets it."""
    if key.startswith("trainer."):
        return PREFIX + key.partition(".")[2].upper()
    return (NAMES[key].launcher or NAMES[key].rollout).split()[-1]


def as_keys(layer: Layer, but: Collection[str] = _DEPENDING) -> dict[str, Any]:
    """The layer with ms-swift's flags turned into the keys that they spell. A flag beats a key of its own layer."""
    values, keys = merge(layer), dict[str, Any]()
    for name in ("options", "wandb"):
        _section(values, name)
    for section, spelt in ((values, ("",)), (_section(values, "server"), ("server.", "sampling.thinking"))):
        flags = _section(section, "swift")
        for name, value in list(flags.items()):
            key = FLAG_KEYS.get(name)
            is_unknown_schedule = key == "schedule" and meaning(value) not in get_args(Schedule)
            if not key or not key.startswith(spelt) or name in but or is_unknown_schedule:
                continue
            if name == "warmup_ratio" and isinstance(ratio := meaning(value), float) and ratio >= 1:
                raise InputError("--warmup_ratio is a share of the steps, below 1")
            if keys.setdefault(key, _as_value(key, value)) != _as_value(key, value):
                raise InputError(f"--{name} and another flag both set `{key}`; give one of them")
            del flags[name]
    layers = [values, nested(keys)]
    for each in (each for each in layers if isinstance(each.get("trainer"), dict)):
        each["trainer"] = with_staleness(each["trainer"])
    return merge(*layers)


def _section(values: Layer, name: str) -> dict[str, Any]:
    """A section of a layer. It is checked now, since a later layer would hide what is wrong with it."""
    if not isinstance(section := values.get(name) or {}, dict):
        raise InputError(f"{name}={str(section)[:80]}: expected keys with their values, as in {name}: {{KEY: VALUE}}")
    return section


def _as_value(key: str, value: Any) -> Any:
    if key == "sampling.stop":
        return listed(value)
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    return str(value) if key == "wandb.name" and type(value) in (int, float) else value  # `run_name: 20250131`


def merge(*layers: Layer) -> dict[str, Any]:
    """A later layer wins, key by key. The result shares no section with any of them."""
    merged: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in layer.items()):
        earlier = merged[key] if isinstance(merged.get(key), dict) else {}
        merged[key] = merge(earlier, value) if isinstance(value, Mapping) else value
    return merged


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`."""
    return merge(*(reduce(lambda v, part: {part: v}, key.split(".")[::-1], value) for key, value in values.items()))


def dotted(layer: Layer, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The opposite of `nested`."""
    for name, value in layer.items():
        yield from dotted(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [(f"{prefix}{name}", value)]
