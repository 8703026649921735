"""Adding up the gradient of one optimiser step over its micro-batches, whatever the loss is."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Protocol

import torch
from peft.helpers import disable_input_dtype_casting
from transformers.integrations import is_deepspeed_zero3_enabled

from mindgames.swift.activations import free_bytes, is_plain, keeping, layers_with_room
from mindgames.swift.batches import MicroBatch
from mindgames.swift.logprobs import LogprobReader, pass_size


class Trainer(Protocol):
    """What this needs of the trainer."""

    accelerator: Any
    template: Any
    model: Any
    reader: LogprobReader
    is_deepspeed_enabled: bool
    is_fsdp_enabled: bool


def base_of(trainer: Trainer, model: Any) -> Any:
    return trainer.template.get_base_model(trainer.accelerator.unwrap_model(model))


class Gradient:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._sums: dict[Any, torch.Tensor] = {}  # by weight: the gradient so far, where DeepSpeed's would be 16 bits

    @contextmanager
    def sparing(self, passes: Sequence[MicroBatch], spare_memory: float) -> Iterator[None]:
        """Leave out work that these passes do not need. That share of the free memory may hold activations."""
        trainer, accelerator = self._trainer, self._trainer.accelerator
        with ExitStack() as stack:
            if accelerator.native_amp:  # PEFT would make a float32 copy of each input, for autocast to turn back
                stack.enter_context(disable_input_dtype_casting(trainer.model))
            sharded = trainer.is_fsdp_enabled or is_deepspeed_zero3_enabled()  # then memory is short as it is
            base = base_of(trainer, trainer.model)
            is_estimated = trainer.reader.shares and is_plain(trainer.model)
            if spare_memory and is_estimated and base.is_gradient_checkpointing and not sharded:
                free = free_bytes(accelerator.device, accelerator.num_processes)
                room = layers_with_room(base, [pass_size(batch.samples) for batch in passes], free, spare_memory)
                # ZeRO-2 needs the gradients in one order on every rank.
                rooms = accelerator.gather(torch.tensor([room], device=accelerator.device))
                stack.enter_context(keeping(base, int(rooms.min())))
            yield

    @contextmanager
    def one_pass(self, model: Any, last: bool) -> Iterator[None]:
        """Enclose one forward pass and its `add`. The ranks share their gradients in the `last`."""
        trainer, accelerator = self._trainer, self._trainer.accelerator
        # DeepSpeed takes its optimiser step inside the backward pass that syncs, and has its own way of waiting.
        accelerator.gradient_state._set_sync_gradients(last)
        waiting = nullcontext() if last or trainer.is_deepspeed_enabled else accelerator.no_sync(model)
        with waiting, trainer.reader.active(), self._summing(model, last):
            yield

    def add(self, loss: torch.Tensor) -> None:
        unscaled = {"scale_wrt_gas": False} if self._trainer.is_deepspeed_enabled else {}
        self._trainer.accelerator.backward(loss, **unscaled)

    @contextmanager
    def _summing(self, model: Any, last: bool) -> Iterator[None]:
        """Below ZeRO-2, DeepSpeed adds each pass to a 16-bit gradient, where the later ones would hardly count."""
        if last:
            for weight, total in self._sums.items():
                weight.grad = total.to(weight.dtype)
            self._sums.clear()
        yield
        if not last and self._trainer.is_deepspeed_enabled and model.zero_optimization_stage() < 2:
            for weight in (weight for weight in model.parameters() if weight.grad is not None):
                self._sums[weight] = self._sums.get(weight, 0) + weight.grad.float()
                weight.grad = None
