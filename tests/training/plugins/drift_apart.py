"""Makes the ranks stop sharing gradients as merging an adapter does: by giving its weights another type."""

import torch

from mindgames.swift.sync import SyncTrainer

sync = SyncTrainer._move_model_to_vllm


def sync_and_recast(self, **kwargs):
    sync(self, **kwargs)
    for name, module in self.model.named_modules():
        if name.endswith(("lora_A", "lora_B")):
            module.to(torch.bfloat16)


SyncTrainer._move_model_to_vllm = sync_and_recast
