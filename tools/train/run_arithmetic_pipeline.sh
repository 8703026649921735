#!/usr/bin/env bash
# The arithmetic experiment, from data to report. See --help, and docs/games/tasks.md.
set -euo pipefail
# shellcheck source=tools/_python.sh
source "$(dirname "${BASH_SOURCE[0]}")/../_python.sh"
exec "$PYTHON" -m mindgames.launchers arithmetic.experiment base "$@"
