# Two players under the standard rules. docs/learning.md has the results, and the reason for each value.
game: hanabi
options: {players: 2, deduction: counting, loss_penalty: 1, style: terse}
model: small
small_model: {words: 8192, quick_start: true}
tuner: full
warm_start: {bot: forgetful, episodes: 2000, steps: 2000, learning_rate: 3e-3}
steps: 280
group_size: 4
groups_per_step: 8
learning_rate: 3e-4
schedule: linear
warmup_steps: 10
save_every: 40
max_length: 512
sampling: {max_tokens: 4}
trainer: {token_budget: 2048, credit: turn, discount: 0.9, scale_rewards: none}
evaluation:
  sampling: {temperature: 0}
