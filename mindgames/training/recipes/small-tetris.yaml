# The warm start stops early on purpose, to leave GRPO something to show. docs/results.md has the results.
game: tetris
options: {dim_board: [4, 4], box_type: 2, max_steps: 40, style: terse}
model: small
tuner: full
warm_start: {episodes: 1000, steps: 155, learning_rate: 3e-3}  # after 300 steps, one won 92% with no GRPO
steps: 360
group_size: 4  # small groups give more deals for the same number of games
groups_per_step: 32
learning_rate: 3e-4  # at 8e-4 the model settled on always pressing Down
schedule: linear
warmup_steps: 10
save_every: 50
max_length: 256
sampling: {max_tokens: 12}
trainer: {credit: turn, scale_rewards: none}  # unscaled, a point counts alike in every deal
