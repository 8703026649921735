# The game of small-tetris, played by calls of a tool in one conversation. See docs/learning.md.
game: tetris
options: {dim_board: [4, 4], box_type: 2, max_steps: 40, style: terse, tool_calls: 10}
model: small
tuner: full
warm_start: {episodes: 1000, steps: 165, learning_rate: 3e-3}
steps: 240
group_size: 4
groups_per_step: 32
learning_rate: 3e-4
schedule: linear
warmup_steps: 10
save_every: 50
max_length: 256
sampling: {max_tokens: 14}
trainer: {credit: turn, scale_rewards: none}
