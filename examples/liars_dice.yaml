# Self-play from a short warm start. Every checkpoint is kept, for `mindgames tournament` to rate.
game: examples/liars_dice.py:LiarsDice
model: small
tuner: full
warm_start: {episodes: 400, steps: 100, learning_rate: 3e-3}
steps: 100
group_size: 8
groups_per_step: 16
learning_rate: 5e-4
schedule: linear
save_every: 20
keep_checkpoints: 5
max_length: 128
sampling: {max_tokens: 3}
trainer: {token_budget: 2048}
