"""The `vllm serve` on which a run plays its held-out deals, before GRPO or after it."""

import json
import os
from functools import cached_property

from mindgames.core import Seat
from mindgames.policies.adapters import is_adapter, lies_on, same_model
from mindgames.runtime.vllm_server import START_SECONDS, VllmServer, vllm_lora_rank
from mindgames.training.guests import guest_tables
from mindgames.training.ms_swift import commands
from mindgames.training.ms_swift.flags import serve_flags
from mindgames.training.ms_swift.machine import MEMORY_BESIDE_COPIES
from mindgames.training.ms_swift.memory import evaluation_share
from mindgames.training.ms_swift.plan import Plan

OTHER_SERVERS = "MINDGAMES_EVALUATION_SERVERS"  # for a stage: the host and port of each other node's, in JSON


class EvaluationServer:
    def __init__(self, run: Plan) -> None:
        self.run, self.recipe, self.folder = run, run.recipe, run.folder

    def model_of(self, stage: str) -> str:
        return (self.run.start_adapter or self.run.base_model) if stage == "before" else str(self.folder.model)

    def _base_of(self, model: str) -> str:
        return self.run.base_model if is_adapter(model) else model

    def served(self, model: str) -> dict[Seat, str]:
        """The frozen seats that the server of `model` can play too, each with the name that it serves it by."""
        base = self._base_of(model)
        shared = [seat for seat in self._frozen if lies_on(seat.name, base, self.recipe.lora_rank)]
        return {seat: base if same_model(seat.name, base) else os.path.expanduser(seat.name) for seat in shared}

    @cached_property
    def _frozen(self) -> list[Seat]:
        return [seat for seat in guest_tables(self.run.measured_deals, ()) if seat.kind == "hf"]

    def vllm_server(self, model: str) -> VllmServer:
        """`vllm serve` on all of a node's GPUs, which stand idle otherwise."""
        recipe, layout = self.recipe, self.run.layout
        size = recipe.server.tensor_parallel
        copies = 1 if layout.cpu else len(layout.devices) // size  # on a CPU they would only share its cores
        base, served = self._base_of(model), self.served(model)
        flags = [f"--tensor-parallel-size={size}", f"--data-parallel-size={copies}"]
        flags += [f"--max-model-len={self.run.evaluation_context}", f"--max-num-seqs={recipe.server.max_num_seqs}"]
        flags += ["--generation-config=vllm", f"--seed={recipe.seed}"]  # a trainer rewrites the model's own settings
        share = evaluation_share(recipe, layout)
        share = min(share, MEMORY_BESIDE_COPIES) if len(self._frozen) > len(served) else share
        flags += [f"--gpu-memory-utilization={share}"]
        flags += serve_flags({"torch_dtype": "auto"} | recipe.flags)
        if adapters := sorted({model, *served.values()} - {base}):
            flags += ["--enable-lora", f"--max-lora-rank={vllm_lora_rank(recipe.lora_rank)}"]
            flags += [f"--max-loras={commands.adapter_slots(len(adapters) - 1)}"] * (len(adapters) > 1)
            flags += ["--lora-modules", *(json.dumps({"name": path, "path": path}) for path in adapters)]
        timeout = max(START_SECONDS, recipe.stall_minutes * 60)
        return VllmServer(base, self.folder.logs / "evaluation_server.log", flags=flags, timeout=timeout)
