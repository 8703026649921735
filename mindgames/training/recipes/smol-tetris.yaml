game: tetris
options: {dim_board: [4, 4], box_type: 2, max_steps: 40}
model: HuggingFaceTB/SmolLM2-135M-Instruct
lora_rank: 32
warm_start: {episodes: 1000, steps: 200, batch_size: 16, learning_rate: 1e-3}
steps: 3
group_size: 4
groups_per_step: 8
learning_rate: 1e-4
schedule: linear
warmup_steps: 3
max_length: 384
sampling: {max_tokens: 24}
trainer: {credit: turn, scale_rewards: none}
evaluation: {episodes: 0}
swift: {torch_dtype: bfloat16}
