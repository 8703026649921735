"""Lets ms-swift 4.6's vLLM modes and ZeRO-3 run on a CPU. Where there is an accelerator, nothing here acts."""

import os
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

_ACTIVE = "MINDGAMES_VLLM_ON_CPU"  # tells vLLM's own processes that they serve a trainer
_LORA_SHRINKERS = ("ops.torch_ops.lora_ops", "punica_wrapper.punica_cpu")
_PIECE_BYTES = 4 << 20  # the store refuses a value past 8 MB


class StoreCommunicator:
    """Stands in for NCCL, by passing bytes through the key-value store that both sides already share."""

    def __init__(self, group: Any, device: Any = None) -> None:
        self.group, self.rank, self.device = group, group.rank, "cpu"

    def broadcast(self, tensor: Any, src: int, stream: Any = None) -> None:
        import torch

        sending = self.rank == src
        data = (tensor.detach().contiguous() if sending else tensor).view(-1).view(torch.uint8)
        for piece in data.split(_PIECE_BYTES):
            received = self.group.broadcast_obj(piece.numpy() if sending else None, src)
            if not sending:
                piece.copy_(torch.from_numpy(received))

    def send(self, tensors: Iterable[Any]) -> None:
        # The sync before this one ended in a barrier, so its pieces have been read. The store would keep them an hour.
        while self.group.entries:
            self.group.store.delete_key(self.group.entries.popleft()[0])
        for tensor in tensors:
            self.broadcast(tensor, self.rank)


@cache
def _vllm_is_on_cpu() -> bool:
    import torch

    if torch.accelerator.is_available() or find_spec("vllm") is None:
        return False
    return import_module("vllm.platforms").current_platform.is_cpu()


@cache
def adapt_swift() -> None:
    """Adapt this process, be it the server or the trainer."""
    import torch

    # transformers loads each rank's optimiser onto `cpu:0`, a name that torch does not know.
    torch.serialization.register_package(11, lambda _: None, lambda data, place: data if place[:4] == "cpu:" else None)
    if not _vllm_is_on_cpu():
        return
    os.environ[_ACTIVE] = "1"
    import_module("swift.arguments").RolloutArguments._check_device_count = lambda self: None
    client: Any = import_module("swift.rlhf_trainers.vllm_client")
    client.PyNcclCommunicator = StoreCommunicator
    client._broadcast_tensors_for_vllm_weight_sync = StoreCommunicator.send


def adapt_deepspeed() -> None:
    """On the CPU, accelerate leaves DeepSpeed's own view of the ranks unset, and ZeRO-3 needs it to load a model."""
    import torch

    if "RANK" in os.environ and not torch.accelerator.is_available():
        import_module("deepspeed").init_distributed("gloo", auto_mpi_discovery=False)


def adapt_vllm() -> None:
    """Adapt one of vLLM's processes. vLLM calls this in each, through the entry point `vllm.general_plugins`."""
    if import_module("vllm.platforms").current_platform.is_cpu():
        # Serving an adapter pins memory, which needs a GPU driver. The evaluation after training serves one too.
        import_module("vllm.utils.torch_utils").async_tensor_h2d.__defaults__ = (False,)
        _spare_the_base_model()
        _honour_seeds()
        _draw_only_after_whole_prompts()
    if not os.environ.get(_ACTIVE):
        return
    layers: Any = import_module("vllm.model_executor.layers.utils")
    pack = layers.dispatch_cpu_unquantized_gemm
    # The CPU layers drop their weights once packed, and a sync would have nothing to write into.
    layers.dispatch_cpu_unquantized_gemm = lambda layer, remove_weight: pack(layer, remove_weight=False)
    # vLLM scales an adapter in place, and with no device to copy to, a colocated engine would scale the trainer's.
    adapters: Any = import_module("vllm.lora.lora_model").LoRAModel
    load = adapters.from_lora_tensors
    adapters.from_lora_tensors = lambda tensors, **kw: load(tensors={n: t.clone() for n, t in tensors.items()}, **kw)
    server: Any = import_module("swift.pipelines.infer.rollout")
    server.PyNcclCommunicator = StoreCommunicator
    server.synchronize = lambda: None
    server.broadcast_tensor_for_vllm_weight_sync = StoreCommunicator.broadcast


@cache
def _spare_the_base_model() -> None:
    """A token with no adapter has the index -1. GPU kernels skip it, and vLLM 0.23's CPU code gives it the last one."""
    users: list[Any] = [import_module(f"vllm.lora.{name}") for name in _LORA_SHRINKERS]
    shrink = users[0].bgmv_shrink

    def shrink_adapted(inputs: Any, weights: Any, output: Any, indices: Any, scaling: float = 1.0) -> None:
        shrink(inputs, weights, output, indices, scaling)
        output.masked_fill_(indices[:, None] < 0, 0)

    for module in users:
        module.bgmv_shrink = shrink_adapted


@cache
def _honour_seeds() -> None:
    """vLLM 0.23's CPU sampler drops every seed of a batch in which one request has none. A GPU's does not."""
    sampler: Any = import_module("vllm.v1.sample.ops.topk_topp_sampler").TopKTopPSampler
    unseeded = sampler.forward_cpu

    def forward(self: Any, logits: Any, generators: dict[int, Any], *cut_offs: Any) -> Any:
        is_mixed = 0 < len(generators) < len(logits)
        return (sampler.forward_native if is_mixed else unseeded)(self, logits, generators, *cut_offs)

    sampler.forward_cpu = forward


@cache
def _draw_only_after_whole_prompts() -> None:
    """vLLM 0.23 samples after each piece of a prompt and then rewinds the generator, which only a GPU's can do."""
    runner: Any = import_module("vllm.v1.worker.cpu_model_runner").CPUModelRunner
    sample = runner.sample_tokens

    def sample_tokens(self: Any, grammar_output: Any) -> Any:
        generators, is_partly_read = self.input_batch.generators, self.discard_request_mask.np
        aside = {row: generators.pop(row) for row in list(generators) if is_partly_read[row]}
        output = sample(self, grammar_output)
        generators.update(aside)
        return output

    runner.sample_tokens = sample_tokens
