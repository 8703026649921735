"""The one table of what else a recipe's keys are called."""

from typing import NamedTuple

from mindgames.rl.settings import PREFIX


class Names(NamedTuple):
    """Each is a list parted by spaces, in which the later name wins."""

    flag: str = ""  # ms-swift's
    late_flag: str = ""  # likewise, but only as a run starts: a folder of the first release passes these on as typed
    launcher: str = ""  # a variable of the launchers that train
    rollout: str = ""  # of those that serve
    mint: str = ""  # of the MinT back end
    service: str = ""  # of every way in


NAMES = {
    "model": Names("model", launcher="MODEL", rollout="MODEL", mint="MINT_BASE_MODEL"),
    "tuner": Names("tuner_type", launcher="TRAIN_TYPE TUNER_TYPE"),
    "lora_rank": Names("lora_rank", launcher="LORA_RANK", rollout="VLLM_MAX_LORA_RANK", mint="MINT_LORA_RANK"),
    "system_prompt": Names(late_flag="system"),
    "steps": Names("max_steps", launcher="MAX_STEPS", mint="MINT_RL_STEPS"),
    "group_size": Names("num_generations", launcher="NUM_GENERATIONS", mint="MINT_RL_GROUP"),
    "groups_per_step": Names(mint="MINT_RL_BATCH"),
    "learning_rate": Names("learning_rate", launcher="LEARNING_RATE", mint="MINT_RL_LR"),
    "beta": Names("beta", launcher="BETA"),
    "seed": Names("seed", launcher="SEED", rollout="SEED"),
    "max_length": Names("max_length", launcher="MAX_PROMPT_LENGTH MAX_LENGTH"),
    "sampling.max_tokens": Names(
        "max_completion_length", "max_new_tokens response_length", "MAX_COMPLETION_LENGTH", mint="MINT_RL_MAX_TOKENS"
    ),
    "sampling.temperature": Names("temperature", launcher="TEMPERATURE", mint="MINT_RL_TEMPERATURE"),
    "sampling.top_p": Names("top_p"),
    "sampling.top_k": Names("top_k"),
    "sampling.stop": Names(late_flag="stop_words"),
    "sampling.thinking": Names("enable_thinking", "enable_thinking", "ENABLE_THINKING", "ENABLE_THINKING"),
    "trainer.overlap": Names(late_flag="async_generate"),
    "trainer.eval_every": Names(late_flag="eval_steps"),
    "evaluation.episodes": Names(launcher="EVAL_EPISODES"),
    "deepspeed": Names("deepspeed", launcher="DEEPSPEED"),
    "save_every": Names("save_steps", launcher="SAVE_STEPS"),
    "stall_minutes": Names(launcher="STALL_MINUTES"),
    "server.host": Names(rollout="HOST"),
    "server.port": Names(late_flag="vllm_server_port", rollout="PORT"),
    "server.sync_port": Names(late_flag="vllm_server_group_port"),
    "server.tensor_parallel": Names("", "vllm_tensor_parallel_size", *["VLLM_TENSOR_PARALLEL_SIZE"] * 2),
    "server.max_num_seqs": Names("", "vllm_max_num_seqs", *["VLLM_MAX_NUM_SEQS"] * 2),
    "server.gpu_memory_utilization": Names("", "vllm_gpu_memory_utilization", *["VLLM_GPU_MEMORY_UTILIZATION"] * 2),
    "wandb.project": Names(service="WANDB_PROJECT"),
    "wandb.entity": Names(service="WANDB_ENTITY"),
    "wandb.name": Names(late_flag="run_name", service="RUN_NAME WANDB_NAME"),
    "wandb.artifact": Names(service="UPLOAD_CKPT_TO_WANDB"),
    "wandb.artifact_name": Names(service="CKPT_ARTIFACT_NAME"),
    "hub.private": Names(service="HUB_PRIVATE_REPO"),
}


def keys_by(column: str) -> dict[str, str]:
    """The recipe's key for each name in a column."""
    return {name: key for key, names in NAMES.items() for name in getattr(names, column).split()}


def as_variable(key: str) -> str:
    """A key as a launcher's user sets it."""
    if key.startswith("trainer."):
        return PREFIX + key.partition(".")[2].upper()
    return (NAMES[key].launcher or NAMES[key].rollout).split()[-1]
