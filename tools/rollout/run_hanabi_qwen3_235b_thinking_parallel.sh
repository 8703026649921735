#!/usr/bin/env bash
# Evaluates a model behind an API on Hanabi. docs/settings.md lists the variables; arguments go to `mindgames eval`.
set -euo pipefail
# shellcheck source=tools/_python.sh
source "$(dirname "${BASH_SOURCE[0]}")/../_python.sh"
exec "$PYTHON" -m mindgames.launchers evaluations api "$@"
