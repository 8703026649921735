game: hanabi
options: {variant: small, deduction: counting, style: terse}
model: small
tuner: full
warm_start: {episodes: 1200, steps: 1000, learning_rate: 3e-3}
steps: 40
group_size: 8
groups_per_step: 8
learning_rate: 2e-4
schedule: linear
save_every: 50
max_length: 512
sampling: {max_tokens: 4}
trainer: {token_budget: 2048}
