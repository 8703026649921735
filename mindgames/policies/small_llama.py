"""The forward pass of a small Llama on a CPU, where transformers' own spends much of its time between the products.

It only samples. Training uses transformers' pass, so each step's log-prob gap compares the two.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import linear, silu

_WIDEST = 256  # beyond this the products take nearly all of the time

Attend = Callable[[int, torch.Tensor, torch.Tensor, torch.Tensor, float], torch.Tensor]
"""From a layer's number, its queries, keys and values as [tokens, heads, size], and the scale of their products."""


def is_small_llama(model: Any) -> bool:
    """Whether it is a narrow Llama on the CPU, with no adapter, bias, or other change to the arithmetic."""
    config = model.config
    if type(model).__name__ != "LlamaForCausalLM" or config.hidden_size > _WIDEST:
        return False
    is_plain = config.hidden_act == "silu" and config.rope_parameters["rope_type"] == "default"
    projections = [model.lm_head, *(each for layer in model.model.layers for each in _projections(layer))]
    return is_plain and all(map(_is_plain, projections))


def _is_plain(projection: Any) -> bool:
    if type(projection) is not torch.nn.Linear or projection.bias is not None:
        return False
    return projection.weight.is_cpu and projection.weight.dtype == torch.float32


def _projections(layer: Any) -> list[Any]:
    own, mlp = layer.self_attn, layer.mlp
    return [own.q_proj, own.k_proj, own.v_proj, own.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj]


class SmallLlama:
    """A model's weights, laid out for sampling. It is valid until they change."""

    def __init__(self, model: Any) -> None:
        config, self._decoder, self._head = model.config, model.model, model.lm_head.weight
        self._size, self._epsilon = config.head_dim, config.rms_norm_eps
        self._heads = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]
        self._layers = list(map(self._weights, self._decoder.layers))

    def _weights(self, layer: Any) -> tuple[torch.Tensor, ...]:
        query, key, value, out, gate, up, down = (each.weight for each in _projections(layer))
        # The two numbers that turn together become neighbours, so that one complex product turns them.
        paired = torch.cat([query, key]).view(-1, 2, self._size // 2, query.shape[1]).transpose(1, 2).flatten(0, 2)
        first_norm, second_norm = layer.input_layernorm.weight, layer.post_attention_layernorm.weight
        return first_norm, torch.cat([paired, value]), out.T, second_norm, gate, up, down.T

    def logits(self, ids: Any, positions: Any, lasts: list[int] | None, attend: Attend) -> torch.Tensor:
        """The logits of the tokens at `lasts`, or of all. The last layer hands `attend` only those tokens' queries."""
        states = self._decoder.embed_tokens(ids)
        angles = torch.outer(positions, self._decoder.rotary_emb.inv_freq).unsqueeze(1)
        turns = torch.complex(angles.cos(), angles.sin())
        for number, (first_norm, qkv, out, second_norm, gate, up, down) in enumerate(self._layers):
            heads = linear(self._normed(states, first_norm), qkv).view(-1, sum(self._heads), self._size)
            heads.view(torch.complex64).narrow(1, 0, sum(self._heads[:2])).mul_(turns)
            query, key, value = heads.split_with_sizes(self._heads, 1)
            if lasts is not None and number == len(self._layers) - 1:
                index = torch.tensor(lasts)
                states, query = states.index_select(0, index), query.index_select(0, index)
            states.addmm_(attend(number, query, key, value, self._size**-0.5).reshape(-1, out.shape[0]), out)
            normed = self._normed(states, second_norm)
            states.addmm_(silu(linear(normed, gate), inplace=True).mul_(linear(normed, up)), down)
        return linear(self._normed(states, self._decoder.norm.weight), self._head)

    def _normed(self, states: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return torch.rms_norm(states, weight.shape, weight, self._epsilon)
