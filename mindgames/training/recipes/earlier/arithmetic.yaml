game: arithmetic
model: Qwen/Qwen3-4B
steps: 200
group_size: 8
groups_per_step: 32
sampling: {max_tokens: 2048}
trainer: {eval_every: 25}
