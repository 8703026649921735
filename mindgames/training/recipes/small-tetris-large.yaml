mix:
  - {game: tetris, options: {dim_board: [5, 5], box_type: 2, max_steps: 64, style: terse}}
  - {game: tetris, options: {dim_board: [5, 5], box_type: 3, max_steps: 64, style: terse}}
  - {game: tetris, options: {dim_board: [6, 6], box_type: 2, max_steps: 64, style: terse}}
  - {game: tetris, options: {dim_board: [6, 6], box_type: 3, max_steps: 64, style: terse}}
model: small
tuner: full
warm_start: {episodes: 2000, steps: 500, learning_rate: 3e-3}
steps: 240
group_size: 4  # small groups give more deals for the same number of games
groups_per_step: 32
learning_rate: 3e-4
schedule: linear
warmup_steps: 10
save_every: 50
max_length: 256
sampling: {max_tokens: 14}
trainer: {credit: turn, scale_rewards: none}  # unscaled, a point counts alike in every deal
