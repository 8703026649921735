#!/usr/bin/env bash
# Installs all that the tests need into .venv, from uv.lock, and runs them. Arguments go to pytest.
# Three files run at a time, so that two cores stay busy while a test waits; `-n 0` runs one.
set -euo pipefail
# shellcheck source=tools/_uv.sh
source "$(dirname "$0")/_uv.sh"
cd "$checkout"
# --exact removes the GPU build of vLLM, which has the same files as the tests' CPU build.
install=(--exact --extra train --extra agents --extra code --extra gym --extra mint --group cpu-vllm)
install+=(--extra mcp --extra openspiel --extra qa --extra textarena)
exec "$UV" run --python "$python_request" --locked "${install[@]}" pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder "$@"
