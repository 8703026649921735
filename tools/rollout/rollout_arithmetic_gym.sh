#!/usr/bin/env bash
# Serves a model that plays arithmetic for a trainer in another terminal.
# docs/settings.md lists the variables; arguments go to ms-swift.
set -euo pipefail
# shellcheck source=tools/_python.sh
source "$(dirname "${BASH_SOURCE[0]}")/../_python.sh"
exec "$PYTHON" -m mindgames.launchers rollout arithmetic "$@"
