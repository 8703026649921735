# The published recipe of the arithmetic experiment. tools/train/run_arithmetic_pipeline.sh adds its data.
game: arithmetic
model: Qwen/Qwen2.5-1.5B-Instruct
tuner: lora
lora_rank: 16
steps: 800
group_size: 4
groups_per_step: 4
learning_rate: 5e-6
max_length: 448
sampling: {max_tokens: 64}
evaluation:
  sampling: {temperature: 0, max_tokens: 96}
swift:
  lora_alpha: 32
  overlong_filter: true  # a reply that is cut off gets no gradient
