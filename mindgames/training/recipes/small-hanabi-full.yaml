# Two players under the standard rules. docs/results.md has the results.
game: hanabi
options:
  players: 2
  deduction: counting
  loss_penalty: 1  # a lost game pays back all of its points, as in the strict score
  style: terse
model: small
small_model:
  words: 8192  # the game has about 5,000; with 1,024 a prompt is more than twice as long
  quick_start: true  # on one seed, 600 steps of warm start scored 15.8 with it and 11.5 without
tuner: full
warm_start:
  bot: forgetful  # the expert decides from old hints that the prompt does not show
  episodes: 2000
  steps: 2000
  learning_rate: 3e-3
steps: 280
group_size: 4  # small groups give more deals for the same number of games
groups_per_step: 8
learning_rate: 3e-4
schedule: linear
warmup_steps: 10
save_every: 40
max_length: 512
sampling: {max_tokens: 4}
trainer:
  token_budget: 2048
  credit: turn  # a game has about 65 moves
  discount: 0.9  # a move's effect shows within a few turns
  scale_rewards: none  # unscaled, a point counts alike in every deal
evaluation:
  sampling: {temperature: 0}
