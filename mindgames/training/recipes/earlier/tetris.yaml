game: tetris
model: Qwen/Qwen3-4B
steps: 200
groups_per_step: 16
trainer: {eval_every: 25}
