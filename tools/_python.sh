# shellcheck shell=bash
# Sets PYTHON for the launchers: the one given, else the checkout's environment, else the one on PATH.
checkout="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
if [[ -z "${PYTHON:-}" ]]; then
  PYTHON="$checkout/.venv/bin/python"
  [[ -x "$PYTHON" ]] || PYTHON=python3
fi
export PYTHONPATH="$checkout${PYTHONPATH:+:$PYTHONPATH}"
