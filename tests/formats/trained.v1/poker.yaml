game: kuhn_poker.py:KuhnPoker
seats: ["bot:expert", model]
model: small
small_model: {width: 32, layers: 1, words: 64}
tuner: full
warm_start: {episodes: 200, steps: 40, batch_size: 32, learning_rate: 3e-3}
steps: 2
group_size: 4
groups_per_step: 4
learning_rate: 1e-3
sampling: {max_tokens: 4}
evaluation: {episodes: 12}
gpus: cpu
