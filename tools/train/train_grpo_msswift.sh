#!/usr/bin/env bash
# Trains with GRPO, on Hanabi unless DATASET names another file.
# docs/settings.md lists the variables; arguments go to ms-swift.
set -euo pipefail
# shellcheck source=tools/_python.sh
source "$(dirname "${BASH_SOURCE[0]}")/../_python.sh"
exec "$PYTHON" -m mindgames.launchers trainer base "$@"
