game: hanabi
options: {variant: mini, deduction: counting, style: terse}
model: small
tuner: full
warm_start: {episodes: 600, steps: 120, learning_rate: 3e-3}
steps: 50
group_size: 8
groups_per_step: 12
learning_rate: 3e-4
schedule: linear
save_every: 50
max_length: 512
sampling: {max_tokens: 8}
trainer: {token_budget: 2048}
