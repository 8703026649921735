# Self-play from uniform play. The KL term pulls back toward that start, which damps the circling of bluff and call.
game: openspiel:kuhn_poker
model: small
tuner: full
small_model: {layers: 2}
warm_start: {bot: random, episodes: 4000, steps: 150, batch_size: 128, learning_rate: 3e-3}
steps: 150
group_size: 8
groups_per_step: 32
learning_rate: 1e-3
schedule: linear
beta: 0.05
save_every: 50
max_length: 128
sampling: {max_tokens: 3}
trainer: {eval_every: 25, exploitability: 256}
evaluation: {episodes: 400}
swift: {scale_rewards: none}
