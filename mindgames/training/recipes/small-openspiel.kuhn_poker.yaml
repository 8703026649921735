# Self-play from uniform play. Left alone it circles the equilibrium, between bluffing too much and calling too much.
game: openspiel:kuhn_poker
model: small
tuner: full
small_model: {layers: 2}
warm_start: {bot: random, episodes: 4000, steps: 150, batch_size: 128, learning_rate: 3e-3}
steps: 500
group_size: 4
groups_per_step: 64
learning_rate: 5e-4
schedule: linear
beta: 0.25  # a pull toward the reference, which damps the circling
save_every: 100
max_length: 128
sampling: {max_tokens: 3}
trainer:
  eval_every: 50
  exploitability: 256
  scale_rewards: none  # scaling would make a pot of 2 chips count as one of 1, which is another game
swift:
  adam_beta1: 0.0  # momentum answers an opponent that has moved on, and widens the circles
  # The reference follows the model, or uniform play would hold it away from the equilibrium.
  sync_ref_model: true
  ref_model_sync_steps: 100
  ref_model_mixup_alpha: 1.0
