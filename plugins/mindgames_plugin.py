"""Pass this file to `swift rollout` and `swift rlhf` as `--external_plugins`."""

from mindgames.swift.hooks import install

install()
