"""Stores the weights that a run's first step starts from, as first.safetensors in its folder."""

from peft import PeftModel, get_peft_model_state_dict
from safetensors.torch import save_file

from mindgames.swift.trainer import GameTrainer


def stored(self, model, *args, **kwargs):
    if not self.state.global_step and self.accelerator.is_main_process:
        weights = (
            get_peft_model_state_dict(self.model) if isinstance(self.model, PeftModel) else self.model.state_dict()
        )
        save_file({name: each.clone() for name, each in weights.items()}, self.settings.run_dir / "first.safetensors")
    return step(self, model, *args, **kwargs)


step, GameTrainer.training_step = GameTrainer.training_step, stored
