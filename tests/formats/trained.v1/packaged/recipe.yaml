# The recipe of this training folder. To change it, edit a copy.
version: 1
game: tetris
options:
  dim_board:
  - 4
  - 4
  box_type: 2
  max_steps: 40
  style: terse
seats: []
mix: []
dataset: null
model: small
small_model:
  width: 32
  layers: 1
  words: 64
tuner: full
lora_rank: 8
warm_start:
  source: expert
  episodes: 40
  steps: 20
  batch_size: 64
  learning_rate: 0.003
steps: 2
group_size: 8
groups_per_step: 2
learning_rate: 0.0002
schedule: linear
beta: 0.0
seed: 0
max_length: 256
sampling:
  temperature: 1.0
  top_p: 1.0
  top_k: -1
  max_tokens: 12
  stop: []
  thinking: false
  extra_body: {}
trainer:
  credit: episode
  discount: 0.95
  token_budget: 8192
  overlap: false
  max_logprob_gap: 0.1
  curriculum: null
  eval_every: 0
  eval_episodes: 64
  sample_episodes: 2
  run_dir: null
evaluation:
  episodes: 4
  dataset: null
  workers: 256
  sampling:
    temperature: null
    top_p: null
    top_k: null
    max_tokens: null
    stop: []
    thinking: null
    extra_body: {}
gpus: auto
deepspeed: null
server:
  host: 127.0.0.1
  port: null
  sync_port: null
  tensor_parallel: null
  max_num_seqs: 256
  gpu_memory_utilization: null
  swift: {}
save_every: 50
stall_minutes: 60.0
wandb:
  project: null
  entity: null
  name: null
  artifact: true
  artifact_name: null
  artifact_aliases:
  - latest
  - end
hub:
  repo: null
  private: true
swift: {}
