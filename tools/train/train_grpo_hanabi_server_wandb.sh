#!/usr/bin/env bash
# Trains Hanabi beside rollout_hanabi_gym.sh, with W&B and the Hub.
# docs/settings.md lists the variables; arguments go to ms-swift.
set -euo pipefail
# shellcheck source=tools/_python.sh
source "$(dirname "${BASH_SOURCE[0]}")/../_python.sh"
exec "$PYTHON" -m mindgames.launchers trainer hanabi "$@"
