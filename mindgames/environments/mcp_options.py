"""The options of a task that takes tools from an MCP server. This module does not need the `mcp` package."""

import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from mindgames.core import InputError, TaskOptions
from mindgames.core.errors import AnyCase
from mindgames.core.reach import Adjustable
from mindgames.core.yaml_text import split_list
from mindgames.environments.base import REPLAYS_OPTION, TIMEOUT_OPTION
from mindgames.environments.session import KeyVariable, checked_address

_VALUE = r"""["']?[^\s$"'-]\S{7}"""  # `$NAME` is for a shell that the command itself starts
_A_KEY = re.compile(
    rf"(?i:(api|access|secret)[_-]?key|token|secret|password)={_VALUE}|(_KEY|[?&]key)={_VALUE}"
    rf"|(?i:\s--?[\w-]*((api|access|secret)[_-]?key|token|secret|password)|\bbearer)\s+{_VALUE}"
    r"|://[^\s/:@]*:[^\s/@$][^\s/@]*@"
)


def is_address(server: str) -> bool:
    return bool(re.match(r"\w+://", server))


def _checked(given: str | None) -> str | None:
    """Check the option `mcp`. Each error begins with that name, so that `validate` does not repeat the value."""
    if not (server := (given or "").strip()):
        return None
    try:
        if is_address(server):
            return checked_address(server)
        if re.fullmatch(r"[\w.-]+:\d+(/\S*)?", server):
            raise InputError("an address begins with http:// or https://")
        if _A_KEY.search(server):
            cure = "put that in a variable, and name it with the option api_key_env"
            raise InputError(f"the command seems to hold a key or a password, and it goes into every record; {cure}")
        shlex.split(server)
    except ValueError as error:
        raise InputError(f"mcp takes an address or a command: {error}") from None
    return server


def _names(given: Any) -> Any:
    return split_list(given) or None


class McpOptions(TaskOptions):
    typed_only = ("mcp", "api_key_env")

    mcp: Annotated[str | None, AfterValidator(_checked)] = Field(
        None, description="An MCP server whose tools the model may call: its address, or the command that starts it"
    )
    mcp_tools: Annotated[tuple[str, ...] | None, BeforeValidator(_names)] = Field(
        None, description="With mcp: the tools to offer, as in search,read. Unless set: all"
    )
    mcp_shared: bool | None = Field(
        None, description="With mcp: episodes share one session. Unless set: only a command's, if all tools only read"
    )
    max_processes: Adjustable[int] = Field(
        32, ge=1, le=4096, description="With an mcp command that is not shared: the most episodes in play at once"
    )
    timeout: Adjustable[float] = TIMEOUT_OPTION
    replays: Adjustable[int] = REPLAYS_OPTION
    errors: Adjustable[Annotated[Literal["outage", "invalid"], AnyCase]] = Field(
        "outage", description="With mcp: what an internal error in place of a result means. `invalid` blames the call"
    )
    api_key_env: KeyVariable = Field(
        None, description="With mcp: the variable that holds its key. An address gets a bearer token, a command this"
    )
