"""Lets ms-swift 4.6's vLLM modes and ZeRO-3 run on a CPU. Where there is an accelerator, nothing here acts."""

import os
from collections.abc import Iterable
from typing import Any

from mindgames.runtime.vllm_server import ADAPT_TO_CPU, is_cpu_build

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


def adapt_swift(uses_deepspeed: bool) -> None:
    """Adapt this process, be it the server or the trainer."""
    import torch

    # transformers loads each rank's optimiser onto `cpu:0`, a name that torch does not know.
    torch.serialization.register_package(11, lambda _: None, lambda data, place: data if place[:4] == "cpu:" else None)
    if torch.accelerator.is_available():
        return
    if is_cpu_build():
        from swift.arguments import RolloutArguments
        from swift.rlhf_trainers import vllm_client

        os.environ[ADAPT_TO_CPU] = "train"
        RolloutArguments._check_device_count = lambda self: None
        vllm_client.PyNcclCommunicator = StoreCommunicator
        vllm_client._broadcast_tensors_for_vllm_weight_sync = StoreCommunicator.send
    if uses_deepspeed and "RANK" in os.environ:
        import deepspeed

        # accelerate leaves DeepSpeed's own view of the ranks unset, and ZeRO-3 needs it to load a model.
        deepspeed.init_distributed("gloo", auto_mpi_discovery=False)


def adapt_vllm() -> None:
    """Every vLLM, ours or not, calls this once in each process, through the entry point `vllm.general_plugins`."""
    if not (purpose := os.environ.get(ADAPT_TO_CPU)):
        return
    from vllm.utils.torch_utils import async_tensor_h2d

    async_tensor_h2d.__defaults__ = (False,)  # serving an adapter would pin memory, which needs a GPU driver
    _spare_the_base_model()
    _leave_experts_unadapted()
    _honour_seeds()
    _draw_only_after_whole_prompts()
    if purpose == "train":
        _accept_weight_syncs()


def _accept_weight_syncs() -> None:
    from swift.pipelines.infer import rollout
    from vllm.lora.lora_model import LoRAModel
    from vllm.model_executor.layers import utils as layers
    from vllm.model_executor.layers.fused_moe import cpu_fused_moe as moe

    pack, load = layers.dispatch_cpu_unquantized_gemm, LoRAModel.from_lora_tensors
    # The CPU layers drop their weights once packed, and a sync would have nothing to write into.
    layers.dispatch_cpu_unquantized_gemm = lambda layer, remove_weight: pack(layer, remove_weight=False)
    # Experts are packed in place, and a sync would scramble them by packing them again.
    moe.CPUFusedMOE.check_grouped_gemm = lambda self, layer: (False, "none")
    # The code for unpacked experts builds a layer at each call, which vLLM allows only while a model loads.
    moe._CPU_MOE_ACT_FN[moe.MoEActivation.SILU] = moe.SiluAndMul.forward_native
    # vLLM scales an adapter in place, and with no device to copy to, a colocated engine would scale the trainer's.
    LoRAModel.from_lora_tensors = lambda tensors, **kw: load(tensors={n: t.clone() for n, t in tensors.items()}, **kw)
    rollout.PyNcclCommunicator = StoreCommunicator
    rollout.synchronize = lambda: None
    rollout.broadcast_tensor_for_vllm_weight_sync = StoreCommunicator.broadcast


def _spare_the_base_model() -> None:
    """A token with no adapter has the index -1. GPU kernels skip it, and vLLM 0.23's CPU code gives it the last one."""
    from vllm.lora.ops.torch_ops import lora_ops
    from vllm.lora.punica_wrapper import punica_cpu

    shrink = lora_ops.bgmv_shrink

    def shrink_adapted(inputs: Any, weights: Any, output: Any, indices: Any, scaling: float = 1.0) -> None:
        shrink(inputs, weights, output, indices, scaling)
        output.masked_fill_(indices[:, None] < 0, 0)

    lora_ops.bgmv_shrink = punica_cpu.bgmv_shrink = shrink_adapted


def _leave_experts_unadapted() -> None:
    """vLLM 0.23 readies a mixture's experts for adapters even if none has weights for them, which takes a GPU."""
    from vllm.lora.model_manager import LoRAModelManager as Manager

    matches, pack = Manager._match_target_modules, Manager._create_merged_loras_inplace

    def pack_or_refuse(self: Any, adapter: Any) -> None:
        if any("experts" in name.split(".") for name in adapter.loras):
            raise ValueError("on a CPU, vLLM cannot play an adapter that changes a mixture's experts; merge it first")
        pack(self, adapter)

    Manager._match_target_modules = lambda self, name: not name.endswith(".experts") and matches(self, name)
    Manager._create_merged_loras_inplace = pack_or_refuse


def _honour_seeds() -> None:
    """vLLM 0.23's CPU sampler drops every seed of a batch in which one request has none. A GPU's does not."""
    from vllm.v1.sample.ops.topk_topp_sampler import TopKTopPSampler

    unseeded = TopKTopPSampler.forward_cpu

    def forward(self: Any, logits: Any, generators: dict[int, Any], *cut_offs: Any) -> Any:
        is_mixed = 0 < len(generators) < len(logits)
        return (TopKTopPSampler.forward_native if is_mixed else unseeded)(self, logits, generators, *cut_offs)

    TopKTopPSampler.forward_cpu = forward


def _draw_only_after_whole_prompts() -> None:
    """vLLM 0.23 samples after each piece of a prompt and then rewinds the generator, which only a GPU's can do."""
    from vllm.v1.worker.cpu_model_runner import CPUModelRunner

    sample = CPUModelRunner.sample_tokens

    def sample_tokens(self: Any, grammar_output: Any) -> Any:
        generators, is_partly_read = self.input_batch.generators, self.discard_request_mask.np
        aside = {row: generators.pop(row) for row in list(generators) if is_partly_read[row]}
        output = sample(self, grammar_output)
        generators.update(aside)
        return output

    CPUModelRunner.sample_tokens = sample_tokens
