# Built on the published runs that worked. docs/gpus.md names the sources.
game: hanabi
options: {players: 2}  # as in both successes of a 4B model
lora_rank: 32  # as in Sparks; verl advises no less
warm_start:  # SFT came first at nphard.io; with none, a small Qwen3 learnt only to play blind
  bot: forgetful  # the prompt holds all that it decides from, which is not so for the expert
  episodes: 400  # about 26,000 turns, so that none is read twice
  steps: 400
  batch_size: 64
  learning_rate: 5e-4  # Tinker's rule for this model; at 1e-4, SmolLM2 had only the form of a reply after 140 steps
steps: 500  # nphard.io's 4B model still gained at step 220, and its largest ran for 500
group_size: 16  # as in Sparks
groups_per_step: 8  # about 8,000 turns; LoRA gains little from larger batches
sampling: {max_tokens: 1024}  # a bare move is a few tokens; this leaves room to reason aloud
trainer:
  credit: turn  # Sparks and MARSHAL credit each move; one score for 60 moves says little about any
  discount: 0.9  # a hint pays within a few turns; the small model's value
  eval_every: 50
  scale_rewards: none  # as in prime-rl; scaling would make a point count most where games differ least
warmup_steps: 10  # Adam's first steps are its largest
evaluation: {episodes: 200}
# The rate is the tuner's: 1e-5 for LoRA, as in prime-rl and UnstableBaselines, and 1e-6 for all weights, as in MARSHAL.
