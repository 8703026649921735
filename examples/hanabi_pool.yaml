# Hanabi `small` beside a pool of partners, measured beside one that the model never meets in training.
game: hanabi
options: {variant: small, deduction: counting, style: terse}
seats: [model, pool]
pool:
  members: [model, past, bot:expert, bot:literal, bot:indirect]
  snapshot_every: 10
  snapshots: 4
evaluation:
  seats: [model, bot:by_rank]
model: small
tuner: full
warm_start: {episodes: 1200, steps: 1000, learning_rate: 3e-3}
steps: 60
group_size: 8
groups_per_step: 8
learning_rate: 1e-3
schedule: linear
save_every: 50
max_length: 512
sampling: {max_tokens: 4}
trainer: {token_budget: 2048}
