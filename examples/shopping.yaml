# The warm start stops early on purpose, to leave GRPO something to show. See docs/learning.md.
game: examples/shopping.py:Shopping
options: {max_calls: 5}
model: small
tuner: full
warm_start: {episodes: 2000, steps: 170, learning_rate: 3e-3}
steps: 160
group_size: 8
groups_per_step: 16
learning_rate: 5e-4
schedule: linear
warmup_steps: 10
save_every: 50
max_length: 256
sampling: {max_tokens: 16}
