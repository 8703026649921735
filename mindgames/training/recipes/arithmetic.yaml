# docs/gpus.md names the sources.
game: arithmetic
model: Qwen/Qwen3-4B  # the size that MARSHAL and SPIRAL train
lora_rank: 32  # verl advises no less
steps: 200  # as in MARSHAL and UnstableBaselines
group_size: 8
groups_per_step: 32  # an answer is one turn, so many questions do more than large groups
sampling: {max_tokens: 2048}  # room to work a sum out aloud
trainer:
  eval_every: 25
  dynamic_sample: true  # answers are right or wrong, so many groups tie; replacing them gained 2 points in DAPO
warmup_steps: 10  # Adam's first steps are its largest
