"""Things that answer a prompt. `mindgames.make_policy` builds them by name."""
