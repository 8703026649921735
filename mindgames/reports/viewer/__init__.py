"""One HTML page that replays episodes. Each is compressed apart, and the browser inflates only the one on show."""

import base64
import hashlib
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Template

from mindgames.core import InputError
from mindgames.core.files import drafting
from mindgames.reports.sources import Source, find_sources, short_names
from mindgames.reports.viewer.records import record_of
from mindgames.terminal import plain

MAX_PAGE_BYTES = 256_000_000  # shared equally among the runs; a browser holds the whole page in memory
# They make one module.
_SCRIPTS = ("elements.js", "drawings.js", "filter.js", "list.js", "messages.js", "side.js", "replay.js", "page.js")
_STYLES = ("page.css", "replay.css", "drawings.css")
_BEYOND_JAVASCRIPT = re.compile(r"[:,\[]-?(NaN|Infinity|\d{16})")
_UNUSUAL_CHARACTER = re.compile(r"\\[bfru]")


def write_page(paths: Sequence[Path], page: Path, *, limit: int | None = None) -> list[str]:
    """Write the viewer for files of episodes or rollouts, and runs' folders. Returns what it left out."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page}: the page's name must end in .html")
    contents = _Contents(find_sources(paths, rollouts=True), limit)
    script = "".join(map(_asset, _SCRIPTS))
    template = Template(_asset("page.html"), autoescape=True)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    title, style = plain(", ".join(short_names(paths))), "".join(map(_asset, _STYLES))
    stream = template.generate(title=title, style=style, script=script, script_hash=digest, contents=contents)
    with drafting(page) as draft:
        with draft.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
            file.writelines(stream)
        if not contents.rows:
            raise InputError(f"{', '.join(map(str, paths))}: no finished episode to show")
    return contents.notes


class _Contents:
    """The template draws the episodes one at a time, and then the index that has built up meanwhile."""

    def __init__(self, sources: list[Source], limit: int | None) -> None:
        self._sources = sources
        self._limit = limit
        self._copies = Counter[str]()  # two runs may have played a deal alike
        self.rows: list[dict[str, Any]] = []
        self.notes: list[str] = []

    def episodes(self) -> Iterator[str]:
        for number, source in enumerate(self._sources):
            room = MAX_PAGE_BYTES // len(self._sources)
            for count, episode in enumerate(source.episodes()):
                if count == self._limit or room <= 0:
                    cause = "as asked" if room > 0 else f"to keep the page near {MAX_PAGE_BYTES // 10**6} MB"
                    shown = "episodes of each seating" if source.seating else f"{count:,} episodes"
                    if (note := f"{source.name}: only the first {shown} are shown, {cause}") not in self.notes:
                        self.notes.append(note)
                    break
                entry, replay = record_of(episode, source.seating)
                self._copies[name := entry["id"]] += 1
                name += f"-{self._copies[name]}" * (self._copies[name] > 1)
                self.rows.append(entry | {"id": name, "run": source.name, "source": number})
                packed = _pack(replay)
                room -= len(packed)
                yield packed
            if source.unscored:
                self.notes.append(f"{source.name}: {source.unscored:,} failed or masked rollouts are left out")

    def index(self) -> str:
        return _pack({"rows": self.rows, "notes": self.notes})


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {plain(key): _plain(inner) for key, inner in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else plain(value) if isinstance(value, str) else value


def _pack(data: dict[str, Any]) -> str:
    """Base64 has no character that means anything in HTML, so no text of a model's can end its element."""
    text = json.dumps(data, separators=(",", ":"))
    if _UNUSUAL_CHARACTER.search(text):
        text = json.dumps(_plain(data), separators=(",", ":"))
    if _BEYOND_JAVASCRIPT.search(text):  # it cannot parse NaN, and would round a long integer
        text = json.dumps(json.loads(text, parse_constant=str, parse_int=lambda n: n if len(n) > 15 else int(n)))
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
