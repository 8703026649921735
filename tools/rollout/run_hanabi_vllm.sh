#!/usr/bin/env bash
# Starts vLLM, evaluates Hanabi, stops vLLM. docs/settings.md lists the variables; arguments go to `mindgames eval`.
set -euo pipefail
# shellcheck source=tools/_python.sh
source "$(dirname "${BASH_SOURCE[0]}")/../_python.sh"
exec "$PYTHON" -m mindgames.launchers evaluations vllm "$@"
