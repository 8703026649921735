# A pretrained model learns from the ordinary English prompt. docs/results.md has the results.
game: tetris
options: {dim_board: [4, 4], box_type: 2, max_steps: 40}
model: HuggingFaceTB/SmolLM2-135M-Instruct
lora_rank: 32
warm_start:
  episodes: 1400
  steps: 280  # after 200, one model won under half of its games
  batch_size: 16
  learning_rate: 1e-3  # at 1e-4, 140 steps taught only the form of a reply
steps: 80
group_size: 4
groups_per_step: 16
learning_rate: 5e-5  # at 1e-4, from a shorter warm start, success fell before it rose
schedule: linear
warmup_steps: 5
save_every: 20
max_length: 384
sampling: {max_tokens: 24}
trainer: {credit: turn, scale_rewards: none}
swift: {torch_dtype: bfloat16}
