"""An MCP server's tools and results, as a model reads them."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from mcp import types

from mindgames.core import InputError
from mindgames.core.calls import TOOL_NAME
from mindgames.core.errors import unknown
from mindgames.core.tools import Schema, result_text

MAX_TOOLS = 128  # OpenAI's API takes no more
MAX_SCHEMA_CHARS = 200_000  # of all tools, which every prompt holds
_NAME_CHARS, _NAMES_SHOWN = 64, 20


class Offer(NamedTuple):
    own_name: str  # the server's
    schema: Schema
    only_reads: bool


def offers(
    listed: Sequence[types.Tool], wanted: Sequence[str] | None, taken: Collection[str], clean: Callable[[str], str]
) -> dict[str, Offer]:
    """The tools to offer, by the name that the model calls. They are sorted, since a server's order may vary."""
    tools = {tool.name: tool for tool in sorted(listed, key=lambda tool: tool.name)}
    if not tools:
        raise InputError("the MCP server lists no tools")
    names = _callable_names(tools, taken)
    own_names = {name: own for own, name in names.items()} | {own: own for own in tools}
    for name in wanted or ():
        if name not in own_names:
            raise InputError(clean(f"mcp_tools: {unknown('tool', name, tools)}")[:500])
    chosen = sorted({own_names[name] for name in wanted}) if wanted else list(tools)
    texts = [clean(json.dumps(_schema(names[own], tools[own]), ensure_ascii=False)) for own in chosen]
    if len(chosen) + len(taken) > MAX_TOOLS or sum(map(len, texts)) > MAX_SCHEMA_CHARS:
        size = f"{len(chosen):,} tools of {sum(map(len, texts)):,} characters"
        some = clean(", ".join(names[own] for own in chosen[:_NAMES_SHOWN]))
        limits = f"a prompt takes {MAX_TOOLS} tools and {MAX_SCHEMA_CHARS:,} characters at most"
        raise InputError(f"the MCP server offers {size}, and {limits}; choose with mcp_tools, among such as {some}")
    return {
        names[own]: Offer(own, json.loads(result_text(text, len(text))), _only_reads(tools[own]))
        for own, text in zip(chosen, texts, strict=True)
    }


def _callable_names(own_names: Collection[str], taken: Collection[str]) -> dict[str, str]:
    """The name that the model calls, for each of the server's. One that APIs accept, and that is free, stays."""
    names = {own: own for own in own_names if TOOL_NAME.fullmatch(own) and own not in taken}
    used = {*names, *taken}
    for own in (own for own in own_names if own not in names):
        plain = re.sub(r"[^\w-]", "_", own, flags=re.ASCII) or "tool"
        endings = (f"_{number}" if number > 1 else "" for number in count(1))
        names[own] = next(name for end in endings if (name := plain[: _NAME_CHARS - len(end)] + end) not in used)
        used.add(names[own])
    return names


def _schema(name: str, tool: types.Tool) -> Schema:
    """APIs and templates want `properties` even of a tool that takes none."""
    given = {key: value for key, value in tool.input_schema.items() if key not in ("title", "$schema")}
    parameters = {"type": "object", "properties": {}} | given
    description = (tool.description or tool.title or "").strip()
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def _only_reads(tool: types.Tool) -> bool:
    return bool(tool.annotations and tool.annotations.read_only_hint)


def text_of(result: types.CallToolResult) -> str:
    parts, data = list(map(_block_text, result.content)), result.structured_content
    if data is not None and not _is_told(data, parts):
        parts.append(json.dumps(data, ensure_ascii=False))
    return "\n".join(parts)


def _is_told(data: Any, parts: Sequence[str]) -> bool:
    """Whether the text parts already hold the data. Python's `mcp` wraps data that is no object as `result`."""
    if parts and isinstance(data, dict) and data.keys() == {"result"}:
        return True
    for part in parts:
        with suppress(ValueError, RecursionError):
            if json.loads(part) == data:
                return True
    return isinstance(data, dict) and len(data) == 1 and list(data.values()) == list(parts)


def _block_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[a link to {block.uri}]"
        case types.EmbeddedResource():
            return "[a binary file, which is not shown]"
    return f"[{block.type}, which is not shown]"
