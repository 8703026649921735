# A short run of a pretrained model that two CPU cores can pay for. See docs/results.md.
game: addition
model: HuggingFaceTB/SmolLM2-135M-Instruct
tuner: lora
steps: 12
group_size: 6
groups_per_step: 4
learning_rate: 5e-4
schedule: linear
max_length: 128
sampling: {max_tokens: 12}
evaluation: {episodes: 160}
