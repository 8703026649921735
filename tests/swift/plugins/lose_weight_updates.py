"""Breaks the weight sync silently after its first use, as a failure inside the server does."""

from swift.rlhf_trainers import GRPOTrainer

sync = GRPOTrainer._move_model_to_vllm
GRPOTrainer._move_model_to_vllm = lambda self, **kwargs: None if self.state.global_step else sync(self, **kwargs)
