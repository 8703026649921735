# For any OpenEnv server. Random play teaches the form of an action, and a call needs more tokens than a move.
model: small
tuner: full
warm_start: {episodes: 200, steps: 400, learning_rate: 3e-3}
steps: 100
group_size: 8
groups_per_step: 8
learning_rate: 1e-4
save_every: 50
max_length: 2048
sampling: {max_tokens: 48}
evaluation: {episodes: 200}
