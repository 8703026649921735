#!/usr/bin/env bash
# Trains on one GPU beside a rollout server on port 8001, and logs to W&B.
# docs/settings.md lists the variables; arguments go to ms-swift.
set -euo pipefail
# shellcheck source=tools/_python.sh
source "$(dirname "${BASH_SOURCE[0]}")/../_python.sh"
exec "$PYTHON" -m mindgames.launchers trainer server_wandb "$@"
