"""ms-swift 4.6's weight sync, made to read the trainer's weights and never to write them.

ms-swift merges a LoRA adapter in place at every sync. That casts a float32 adapter to the base's bfloat16 behind DDP's
back, so that the ranks stop sharing gradients, and unmerging leaves rounding errors in the frozen weights.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from peft import PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from swift.rlhf_trainers import GRPOTrainer
from transformers.integrations import is_deepspeed_zero3_enabled

from mindgames.core import InputError


class SyncTrainer(GRPOTrainer):
    parameter_groups: list[list[str]]

    @property
    def _sends_merged(self) -> bool:
        """Whether vLLM takes no adapters, and so needs each layer with its adapter added in."""
        merges = isinstance(self.model, PeftModel) and self.args.use_vllm and not self.rollout_enable_lora
        return merges and not self._is_fsdp2  # under FSDP ms-swift adds them up in copies by itself

    @property
    def samples_by_adapter(self) -> bool:
        """Whether the sampler holds the learner's adapter apart from the model, and so can play others on it."""
        is_lora = isinstance(self.model, PeftModel) and self.args.tuner_type == "lora"
        return is_lora and (self.rollout_enable_lora if self.args.use_vllm else not self._is_fsdp2)

    def split_batches(self) -> Any:
        """Where a sync holds a copy of what it sends, it sends a layer at a time and not the whole model."""
        if self._sends_merged and self.model.model_info.quant_method:
            raise InputError("an adapter cannot be merged into quantised weights; give vLLM --vllm_enable_lora true")
        if self._sends_merged or (self.args.use_vllm and is_deepspeed_zero3_enabled()):
            layers = self.model.config.get_text_config().num_hidden_layers
            self.args.move_model_batches = self.args.move_model_batches or layers
        return super().split_batches()

    def _move_model_to_vllm(self, *args: Any, **kwargs: Any) -> None:
        self.model.merge_adapter = self.model.unmerge_adapter = lambda: None
        try:
            super()._move_model_to_vllm(*args, **kwargs)
        finally:
            del self.model.merge_adapter, self.model.unmerge_adapter

    def _move_adapter_to_vllm(self) -> None:
        """ZeRO-3 gathers whatever the groups name, and this sync needs none of the frozen weights."""
        config, groups = self.model.peft_config["default"], self.parameter_groups
        if isinstance(config.target_parameters, set):  # PEFT leaves one for a mixture, and ms-swift sends it as JSON
            config.target_parameters = sorted(config.target_parameters)
        self.parameter_groups = [[n for n, p in self.model.named_parameters() if p.requires_grad or "lora_" in n]]
        try:
            super()._move_adapter_to_vllm()
        finally:
            self.parameter_groups = groups

    def _collect_state_dict_for_vllm(self, group: Sequence[str], *args: Any) -> Any:
        with _merged_copies(self.model, group if self._sends_merged else ()):
            return super()._collect_state_dict_for_vllm(group, *args)


@contextmanager
def _merged_copies(model: Any, names: Sequence[str]) -> Iterator[None]:
    """For the block, the layers of these weights hold merged copies in the place of their own tensors."""
    owners = {name.partition(".base_layer.")[0] for name in names}
    layers = [layer for name, layer in model.named_modules() if name in owners and isinstance(layer, BaseTunerLayer)]
    own = {weight: weight.data for layer in layers for weight in layer.parameters()}
    # Adapters on a block's several weights lie one inside another.
    tuners = [each for layer in layers for each in layer.modules() if isinstance(each, BaseTunerLayer)]
    try:
        for weight, data in own.items():
            weight.data = data.clone()
        for tuner in tuners:
            tuner.merge()
        yield
    finally:
        for weight, data in own.items():
            weight.data = data
        for tuner in tuners:
            tuner.merged_adapters.clear()
