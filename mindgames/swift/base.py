"""ms-swift's GRPO trainer with what 16-bit training on several ranks needs, for games and for any other dataset."""

from pathlib import Path
from typing import Any

from mindgames.swift.checkpoints import CheckpointMixin
from mindgames.swift.ranks import RanksDiffer, weight_versions
from mindgames.swift.reference import MovingReference
from mindgames.swift.settings import PluginSettings
from mindgames.swift.sync import SyncTrainer


class BaseTrainer(CheckpointMixin, SyncTrainer):
    def __init__(self, **kwargs: Any) -> None:
        self.settings = PluginSettings.read()
        args = kwargs["args"]
        # vLLM's kernels round otherwise than the trainer's, so its samples are a little off policy even when fresh.
        if args.use_vllm and self.settings.correct_sampler:
            args.rollout_importance_sampling_mode = args.rollout_importance_sampling_mode or "token_truncate"
        # A step of 1e-6 vanishes in a 16-bit weight. DeepSpeed and FSDP keep float32 copies by themselves.
        if args.tuner_type == "full" and not (args.deepspeed or args.fsdp):
            for weight in kwargs["model"].parameters():
                weight.data = weight.data.float() if weight.requires_grad else weight.data
        if getattr(args, "ref_adapter_name", None):  # ms-swift loads it as trainable, so the optimiser would hold it
            kwargs["model"].set_adapter("default")
        # At every sync PEFT would ask the Hub about a base that an adapter names by its id.
        for adapter in getattr(kwargs["model"], "peft_config", {}).values():
            adapter.base_model_name_or_path = kwargs["model"].model_info.model_dir
        super().__init__(**kwargs)
        self._reference = MovingReference(self) if args.sync_ref_model and self.ref_model is not None else None
        if self._reference:
            self.add_callback(self._reference)

    def _maybe_log_save_evaluate(self, tr_loss: Any, grad_norm: Any, *args: Any, **kwargs: Any) -> None:
        versions = weight_versions(self.model)
        self._record_step(grad_norm, versions)
        if versions and versions > 1:
            self.accelerator.wait_for_everyone()  # or the first rank to leave would end the one that keeps the record
            raise RanksDiffer(
                f"the trainer's ranks hold different weights after step {self.state.global_step}, so they have stopped"
                " sharing gradients; that step was not saved. Look for a plugin that changes the weights or their"
                " type, or for GPUs of different models"
            )
        super()._maybe_log_save_evaluate(tr_loss, grad_norm, *args, **kwargs)

    def save_more(self, checkpoint: Path) -> dict[str, Any]:
        if self._reference:
            self._reference.save(checkpoint)
        return {}

    def _record_step(self, grad_norm: Any, versions: int | None) -> None:
        """ms-swift's own log is the only record of a dataset that is not of games."""
