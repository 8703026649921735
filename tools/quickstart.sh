#!/usr/bin/env bash
# Installs the trainer into .venv, from uv.lock, and runs `mindgames train`. Arguments go to that command.
set -euo pipefail
# shellcheck source=tools/_uv.sh
source "$(dirname "$0")/_uv.sh"
install=(--extra train --extra agents)
# --exact removes the tests' CPU build of vLLM, which has the same files.
if nvidia-smi -L >/dev/null 2>&1; then install=(--exact --extra serve); fi
exec "$UV" run --project "$checkout" --python "$python_request" --locked "${install[@]}" mindgames train "$@"
