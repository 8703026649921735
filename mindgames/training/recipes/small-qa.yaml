game: qa
options: {style: terse}
model: small
tuner: full
warm_start: {episodes: 1000, steps: 400, learning_rate: 3e-3}
steps: 100
group_size: 8
groups_per_step: 8
learning_rate: 1e-4
save_every: 50
max_length: 2048
sampling: {max_tokens: 16}
