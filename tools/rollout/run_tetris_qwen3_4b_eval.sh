#!/usr/bin/env bash
# Starts vLLM, plays Tetris by tool calls, writes the reward analysis. docs/settings.md lists the variables.
set -euo pipefail
# shellcheck source=tools/_python.sh
source "$(dirname "${BASH_SOURCE[0]}")/../_python.sh"
exec "$PYTHON" -m mindgames.launchers evaluations tetris "$@"
