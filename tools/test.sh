#!/usr/bin/env bash
# Installs all that the tests need into .venv, from uv.lock, and runs them. Arguments go to pytest.
set -euo pipefail
# shellcheck source=tools/_uv.sh
source "$(dirname "$0")/_uv.sh"
cd "$checkout"
exec "$UV" run --locked --extra train --extra agents --extra code --extra gym --extra mint --group cpu-vllm pytest "$@"
