"""The page's HTML, and the form in which its script gets data."""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Template

from mindgames.reports.sources import short_names
from mindgames.reports.viewer.index import Index
from mindgames.terminal import plain

# They make one module.
_SCRIPTS = "elements data boards values drawings filter changes curve list messages side replay keys page"
_STYLES = "page replay drawings values"
_BEYOND_JAVASCRIPT = re.compile(r"[:,\[]-?(NaN|Infinity|\d{16})")
_UNUSUAL_CHARACTER = re.compile(r"\\[bfru]")


def render(paths: Sequence[Path], replays: Iterable[str] = (), index: Index | None = None) -> Iterator[str]:
    """A page without an index asks its server for one, and for each replay."""
    script = "".join(_asset(f"{name}.js") for name in _SCRIPTS.split())
    return Template(_asset("page.html"), autoescape=True).generate(
        title=plain(", ".join(short_names(paths))),
        style="".join(_asset(f"{name}.css") for name in _STYLES.split()),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        replays=replays,
        index=index and (lambda: pack(index.since())),
    )


def pack(data: dict[str, Any]) -> str:
    """Base64 has no character that means anything in HTML, so no text of a model's can end its element."""
    text = json.dumps(data, separators=(",", ":"))
    if _UNUSUAL_CHARACTER.search(text):
        text = json.dumps(_plain(data), separators=(",", ":"))
    if _BEYOND_JAVASCRIPT.search(text):  # it cannot parse NaN, and would round a long integer
        text = json.dumps(json.loads(text, parse_constant=str, parse_int=lambda n: n if len(n) > 15 else int(n)))
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {plain(key): _plain(inner) for key, inner in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else plain(value) if isinstance(value, str) else value


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
