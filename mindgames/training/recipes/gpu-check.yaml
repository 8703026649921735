# For tools/train/gpu_check.sh. The learning rate is high, so that a sampler with stale weights soon stands out.
game: tetris
options: {max_steps: 6}
model: Qwen/Qwen3-0.6B
warm_start: {episodes: 16, steps: 4, batch_size: 8}
steps: 4
group_size: 8
groups_per_step: 2 # for each trainer process
learning_rate: 1e-3
max_length: 1024
sampling: {max_tokens: 64}
evaluation: {episodes: 16}
stall_minutes: 15
