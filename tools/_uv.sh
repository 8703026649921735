# shellcheck shell=bash
# Sets UV: the one on PATH, or else one that pip puts in a folder of the checkout.
checkout="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
if ! UV="$(command -v uv)"; then
  UV="$checkout/.uv/bin/uv"
  [[ -x "$UV" ]] || python3 -m pip install --quiet --target "$checkout/.uv" uv
fi
