# shellcheck shell=bash
# Sets UV: the one on PATH, or else one that pip puts in a folder of the checkout.
# Sets python_request: what to give uv as --python, once it is known that uv has such a Python.
checkout="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"

install_uv() {
  if python3 -m pip --version >/dev/null 2>&1; then
    python3 -m pip install --quiet --target "$checkout/.uv" uv
  else  # a new environment may have a pip even so
    python3 -m venv "$checkout/.uv" >/dev/null 2>&1 && "$checkout/.uv/bin/python" -m pip install --quiet uv
  fi
}

if ! UV="$(command -v uv)"; then
  UV="$checkout/.uv/bin/uv"
  if [[ ! -x "$UV" ]] && ! install_uv; then
    echo "error: this needs uv, and python3 has no pip that can install it." >&2
    echo "Install uv, or pip (apt install python3-pip), and run this again." >&2
    exit 1
  fi
fi

# The versions with wheels for all of uv.lock: cuda-tile, which vLLM needs, has none for 3.14, nor torch for 3.15.
python_request="${UV_PYTHON:-cpython>=3.11,<3.14}"
# Finds or downloads it apart from the install, so that this failure gets its own advice, and without long retries.
if ! UV_HTTP_RETRIES="${UV_HTTP_RETRIES:-0}" \
  "$UV" run --directory "$checkout" --no-project --python "$python_request" python -c ''; then
  echo "error: this needs Python 3.11, 3.12 or 3.13, and uv could neither find nor download $python_request." >&2
  echo "Install one (conda create -n mindgames python=3.12, or with apt or pyenv), then run this again" >&2
  echo "with it on PATH, or with UV_PYTHON=/path/to/python." >&2
  exit 1
fi
