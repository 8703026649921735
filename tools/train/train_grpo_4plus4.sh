#!/usr/bin/env bash
# Trains GAME on 8 GPUs, of which half serve.
# docs/settings.md lists the variables; arguments go to ms-swift.
set -euo pipefail
# shellcheck source=tools/_python.sh
source "$(dirname "${BASH_SOURCE[0]}")/../_python.sh"
exec "$PYTHON" -m mindgames.launchers split 4+4 "$@"
