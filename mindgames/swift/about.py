"""What a rollout server says of itself, so that a trainer that does not fit it is refused before any weights load."""

import os
import socket
from typing import Any, Self

from pydantic import BaseModel

from mindgames.runtime.environment import Variables
from mindgames.runtime.layout import device_list
from mindgames.swift.flags import PROMPT_FLAGS
from mindgames.swift.gym import Gym

ABOUT_ROUTE = "/mindgames/about"


class Nccl(Variables):
    """The weight sync needs the same on both sides."""

    NCCL_P2P_DISABLE: bool | None = None
    NCCL_IB_DISABLE: bool | None = None

    def variables(self, default: bool | None = None) -> dict[str, str]:
        values = {name: default if value is None else value for name, value in self}
        return {name: str(int(value)) for name, value in values.items() if value is not None}


class AboutServer(BaseModel):
    model: str
    machine: str
    gpus: list[str]
    nccl: dict[str, str]
    lora_rank: int | None  # the largest that it takes; None if it takes no adapters
    context: int | None
    thinking: bool | None
    prompt_flags: dict[str, Any]
    gym: Gym = Gym()

    @classmethod
    def of(cls, args: Any) -> Self:
        """`args` is what ms-swift has made of the server's command line."""
        return cls(
            model=args.model,
            machine=socket.gethostname(),
            gpus=list(device_list(os.environ.get("CUDA_VISIBLE_DEVICES", ""))),
            nccl=Nccl.read().variables(default=False),
            lora_rank=args.vllm_max_lora_rank if args.vllm_enable_lora else None,
            context=args.vllm_max_model_len,
            thinking=args.enable_thinking,
            prompt_flags={name: getattr(args, name) for name in PROMPT_FLAGS},
            # A server fills `use_gym_env` in by itself, and reads no `gym_env` without it.
            gym=Gym.of(vars(args) | ({} if args.use_gym_env else {"use_gym_env": None, "gym_env": None})),
        )
