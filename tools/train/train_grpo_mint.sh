#!/usr/bin/env bash
# Trains a game (addition unless one is named) on a MinT server. See docs/mint.md.
set -euo pipefail
# shellcheck source=tools/_python.sh
source "$(dirname "${BASH_SOURCE[0]}")/../_python.sh"
shopt -s nocasematch
[[ "${DRY_RUN:-}" =~ ^(0|false|no|off)?$ ]] || set -- --dry-run "$@"
exec "$PYTHON" -m mindgames train --backend mint "$@"
