"""Variables, and the `.env` file of the working directory."""

import os
from collections.abc import Mapping
from io import StringIO
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from mindgames.core import InputError
from mindgames.core.errors import validate

T = TypeVar("T")

ENV_FILE = Path(".env")
MAX_ENV_BYTES = 1_000_000


def words(value: Any) -> Any:
    """A list, parted by commas or spaces. The name of a file that exists may hold either."""
    if not isinstance(value, str):
        return value
    return [value] if os.path.isfile(value) else value.replace(",", " ").split()


Listed = Annotated[list[T], NoDecode, BeforeValidator(words)]
Port = Annotated[int, Field(ge=1, le=65535)]


def given(variables: Mapping[str, Any]) -> dict[str, str]:
    """An empty variable counts as unset, as in `${NAME:-default}`."""
    return {name: value.strip() for name, value in variables.items() if value and value.strip()}


class Variables(BaseSettings):
    """Each field is a variable."""

    model_config = SettingsConfigDict(case_sensitive=True, frozen=True, allow_inf_nan=False)

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, _: Any, init_settings: Any, env_settings: Any, **others: Any
    ) -> tuple[Any, ...]:
        env_settings.env_vars = given(env_settings.env_vars)
        return init_settings, env_settings

    @classmethod
    def read(cls, **flags: Any) -> Self:
        """`flags` beat the environment."""
        try:
            return validate(cls, flags, f"{cls.model_config['env_prefix']}* variables".removeprefix("* "))
        except SettingsError as error:
            raise InputError(f"{error}; write it as JSON") from None


def read_env_file() -> dict[str, str]:
    """The variables of `.env`, with their names in upper case. An empty one counts as unset."""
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


def load_env_file(*prefixes: str) -> None:
    """Add the variables of `.env`, or those with these prefixes, to the environment. One that is set stays."""
    for name, value in read_env_file().items():
        if name.startswith(prefixes or "") and not os.environ.get(name):
            os.environ[name] = value
