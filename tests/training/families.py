"""Tiny models of newer architectures, in the files and the layout that Qwen publishes them in."""

from mindgames.runs.sections import WarmStart

HYBRID, MIXTURE = "Qwen3.5-0.8B", "Qwen3-30B-A3B"  # ms-swift knows a model by its folder's name
_SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "max_position_embeddings": 4096}
_SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
_PICTURE_TOKENS = {
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
}


def _hybrid(tokenizer, folder):
    """The wrapper with a vision tower, around a layer of linear attention and one of full attention."""
    import transformers

    tokenizer.add_tokens(list(_PICTURE_TOKENS.values()), special_tokens=True)
    text = _SIZES | {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "tie_word_embeddings": True}
    text |= {"layer_types": ["linear_attention", "full_attention"], "mamba_ssm_dtype": "float32"}
    text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    text |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32}
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
    text["rope_parameters"] |= {"mrope_interleaved": True, "mrope_section": [2, 1, 1]}
    vision = {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64}
    ids = {name: tokenizer.convert_tokens_to_ids(token) for name, token in _PICTURE_TOKENS.items()}
    config = transformers.Qwen3_5Config(text_config=text, vision_config=vision, tie_word_embeddings=True, **ids)
    # vLLM tries the largest picture as it starts.
    pictures = {"patch_size": 16, "size": {"shortest_edge": 32 * 32, "longest_edge": 128 * 128}}
    transformers.Qwen2VLImageProcessor(**pictures).save_pretrained(folder)
    transformers.Qwen3VLVideoProcessor(**pictures).save_pretrained(folder)
    return transformers.Qwen3_5ForConditionalGeneration(config)


def _mixture(tokenizer, folder):
    from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "norm_topk_prob": True}
    vocabulary = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    return Qwen3MoeForCausalLM(Qwen3MoeConfig(**_SIZES, **experts, **vocabulary))


def build(name, qwen, parent, deals=()):
    """With the tokenizer of the tiny Qwen3 in `qwen`. It half knows any `deals`, so that a group's episodes differ."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from mindgames.training.small.warm_start import warm_start

    folder, tokenizer = parent / name, AutoTokenizer.from_pretrained(qwen)
    torch.manual_seed(0)
    model = {HYBRID: _hybrid, MIXTURE: _mixture}[name](tokenizer, folder)
    if deals:
        template = tokenizer.chat_template
        tokenizer.chat_template = "{%- set enable_thinking = false %}" + template
        for each in (model, tokenizer):
            each.save_pretrained(parent / "untrained")
        settings = WarmStart(episodes=100, steps=120, batch_size=16, learning_rate=5e-3)
        warm = AutoModelForCausalLM.from_pretrained(warm_start(parent / "untrained", deals, parent / "warm", settings))
        model.get_decoder().load_state_dict(warm.model.state_dict())
        model.lm_head.load_state_dict(warm.lm_head.state_dict())
        tokenizer.chat_template = template
    model.bfloat16()
    for key, weight in model.named_parameters():
        if key.endswith(("linear_attn.A_log", "linear_attn.norm.weight")):
            weight.data = weight.data.float()
    for each in (model, tokenizer):
        each.save_pretrained(folder)
    return folder
