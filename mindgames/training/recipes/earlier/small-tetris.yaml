game: tetris
options: {dim_board: [4, 4], box_type: 2, max_steps: 40, style: terse}
model: small
tuner: full
warm_start: {episodes: 1000, steps: 200, learning_rate: 3e-3}
steps: 100
group_size: 8
groups_per_step: 16
learning_rate: 2e-4
schedule: linear
save_every: 50
max_length: 256
sampling: {max_tokens: 12}
