# A trial of a few steps, for a pretrained --model on a machine with no GPU. The game's small recipe gives the options.
tuner: lora
warm_start: {steps: 0, batch_size: 8, learning_rate: 1e-4}
steps: 4
group_size: 4
groups_per_step: 2
max_length: 2048
sampling: {max_tokens: 48}
trainer: {token_budget: 2048, eval_every: 0}
evaluation: {episodes: 8}
