"""What the scripts in `tools/rollout/` and `tools/train/` run. Their settings are variables; see docs/settings.md."""
