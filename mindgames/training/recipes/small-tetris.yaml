game: tetris
options: {dim_board: [4, 4], box_type: 2, style: terse}
model: small
tuner: full
warm_start: {episodes: 600, steps: 150, learning_rate: 3e-3}
steps: 150
group_size: 8
groups_per_step: 8
learning_rate: 1e-4
save_every: 50
max_length: 256
sampling: {max_tokens: 12}
