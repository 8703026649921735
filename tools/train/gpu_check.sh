#!/usr/bin/env bash
# Proves this machine's GPUs: the weight sync, a few steps, a resume.
# docs/settings.md lists the variables; arguments go to ms-swift.
set -euo pipefail
# shellcheck source=tools/_python.sh
source "$(dirname "${BASH_SOURCE[0]}")/../_python.sh"
exec "$PYTHON" -m mindgames.launchers gpu_check base "$@"
