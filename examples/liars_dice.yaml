game: examples/liars_dice.py:LiarsDice
model: small
tuner: full
warm_start: {episodes: 400, steps: 30, learning_rate: 3e-3}
steps: 100
group_size: 8
groups_per_step: 16
learning_rate: 5e-4
schedule: linear
save_every: 20
max_length: 128
sampling: {max_tokens: 3}
trainer: {token_budget: 2048}
