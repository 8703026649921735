# The warm start imitates a bot that often skips the calculator, and GRPO has to correct that. See docs/results.md.
game: examples/shopping.py:Shopping
options: {max_calls: 5}
model: small
tuner: full
warm_start: {bot: hasty, episodes: 1600, steps: 700, batch_size: 24, learning_rate: 3e-3}
steps: 80
group_size: 8
groups_per_step: 16
learning_rate: 3e-4
schedule: linear
warmup_steps: 10
save_every: 40
max_length: 256
sampling: {max_tokens: 16}
