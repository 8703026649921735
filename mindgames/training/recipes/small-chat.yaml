game: chat
model: small
tuner: full
warm_start: {episodes: 1000, steps: 60, learning_rate: 3e-3}  # more would leave GRPO nothing to learn
steps: 100
group_size: 8
groups_per_step: 8
learning_rate: 1e-4
save_every: 50
max_length: 2048
sampling: {max_tokens: 96, temperature: 0.4}  # at 1 it strays into salad, which GRPO does not mend in 100 steps
evaluation: {episodes: 200}
