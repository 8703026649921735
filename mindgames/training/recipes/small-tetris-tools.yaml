# The game of small-tetris, played by calls of a tool in one conversation. docs/results.md has the results.
game: tetris
options: {dim_board: [4, 4], box_type: 2, max_steps: 40, style: terse, tool_calls: 10}
model: small
tuner: full
warm_start: {episodes: 1000, steps: 165, learning_rate: 3e-3}  # it stops early, to leave GRPO room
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
