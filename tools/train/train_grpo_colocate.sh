#!/usr/bin/env bash
# Trains GAME on one GPU, which vLLM shares.
# docs/settings.md lists the variables; arguments go to ms-swift.
set -euo pipefail
# shellcheck source=tools/_python.sh
source "$(dirname "${BASH_SOURCE[0]}")/../_python.sh"
exec "$PYTHON" -m mindgames.launchers split 1 "$@"
