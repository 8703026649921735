"""The `.env` file of the working directory."""

import os
from io import StringIO
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from mindgames.core import InputError

ENV_FILE = Path(".env")
MAX_ENV_BYTES = 1_000_000


def read_env_file() -> dict[str, str]:
    """Its variables, with their names in upper case. An empty one counts as unset."""
    if not ENV_FILE.is_file():
        return {}
    if ENV_FILE.stat().st_size > MAX_ENV_BYTES:
        raise InputError(f"{ENV_FILE}: larger than the limit of {MAX_ENV_BYTES:,} bytes")
    try:
        text = ENV_FILE.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{ENV_FILE}: not UTF-8 text; save it as UTF-8") from None
    for binding in parse_stream(StringIO(text)):
        # dotenv skips a line that it cannot read. Skipping an address would send the key to the default host.
        source, first_line = binding.original
        if binding.error or "\0" in source or (binding.key and (binding.value is None or "=" in binding.key)):
            line = first_line + source.count("\n", 0, len(source) - len(source.lstrip()))
            raise InputError(f"{ENV_FILE}, line {line}: write it as NAME=VALUE, or start it with #")
    return {name.upper(): value for name, value in dotenv_values(stream=StringIO(text)).items() if value}


def load_env_file() -> None:
    """Add its variables to the environment, which keeps the values that it already has."""
    for name, value in read_env_file().items():
        if not os.environ.get(name):
            os.environ[name] = value
