# docs/gpus.md names the sources. A warm start would teach the model to stop reasoning.
game: tetris
model: Qwen/Qwen3-4B  # the size that MARSHAL and SPIRAL train
lora_rank: 32  # as in UnstableBaselines; verl advises no less
steps: 200  # as in MARSHAL and UnstableBaselines
groups_per_step: 16  # 256 short games, between their batches of 128 and 384
trainer:
  eval_every: 25
  scale_rewards: none  # scaling would make a wasted action count as much as a lost game
warmup_steps: 10  # Adam's first steps are its largest
