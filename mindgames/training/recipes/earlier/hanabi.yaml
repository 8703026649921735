game: hanabi
options: {players: 2}
sampling: {max_tokens: 1024}
trainer: {eval_every: 50}
evaluation: {episodes: 200}
