# The recipe of this training folder. To change it, edit a copy.
version: 1
pool:
  members:
    past: 1.0
  draw: weights
  snapshot_every: 1
  snapshots: 2
game: null
options: {}
seats: []
mix: []
dataset: WORKING_FOLDER/rows.jsonl
model: start
small_model:
  width: null
  layers: null
  words: null
tuner: lora
lora_rank: 8
warm_start:
  source: expert
  episodes: 1000
  steps: 0
  batch_size: 64
  learning_rate: 0.0001
steps: 2
group_size: 4
groups_per_step: 4
learning_rate: 0.01
schedule: constant
beta: 0.0
seed: 0
max_length: 4096
sampling:
  temperature: 1.0
  top_p: 1.0
  top_k: -1
  max_tokens: 4
  stop: []
  thinking: false
  extra_body: {}
trainer:
  credit: episode
  discount: 0.95
  token_budget: 8192
  max_logprob_gap: 0.1
  curriculum: null
  eval_every: 0
  eval_episodes: 64
  sample_episodes: 2
  run_dir: null
evaluation:
  episodes: 0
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
gpus: cpu:1
deepspeed: null
server:
  host: 127.0.0.1
  port: null
  sync_port: null
  tensor_parallel: null
  max_num_seqs: 256
  gpu_memory_utilization: null
  swift: {}
save_every: 1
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
swift:
  generation_batch_size: 16
  use_vllm: false
  scale_rewards: none
  report_to:
  - none
