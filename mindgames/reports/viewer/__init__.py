"""One HTML page that replays episodes. Each is compressed apart, and the browser inflates only the one on show."""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Template

from mindgames.core import Episode, InputError, Turn
from mindgames.core.files import drafting
from mindgames.datasets.rollouts import Rollout
from mindgames.evaluation.tournament.scorebook import forfeiting_seats
from mindgames.reports.sources import Seating, Source, find_sources, short_names
from mindgames.terminal import plain

MAX_PAGE_BYTES = 256_000_000  # shared equally among the runs; a browser holds the whole page in memory
_MAX_OPTION_CHARS = 24  # longer values, such as a fixed deck, get no column in the list
_BEYOND_JAVASCRIPT = re.compile(r"[:,\[]-?(NaN|Infinity|\d{16})")
_UNUSUAL_CHARACTER = re.compile(r"\\[bfru]")


def write_page(paths: Sequence[Path], page: Path, *, limit: int | None = None) -> list[str]:
    """Write the viewer for files of episodes or rollouts, and runs' folders. Returns what it left out."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page}: the page's name must end in .html")
    contents = _Contents(find_sources(paths, rollouts=True), limit)
    script = _asset("drawings.js") + _asset("page.js")
    template = Template(_asset("page.html"), autoescape=True)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    title, style = plain(", ".join(short_names(paths))), _asset("page.css")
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
        self.rows: list[dict[str, Any]] = []
        self.notes: list[str] = []

    def episodes(self) -> Iterator[str]:
        for source in self._sources:
            room = MAX_PAGE_BYTES // len(self._sources)
            for count, episode in enumerate(source.episodes()):
                if count == self._limit or room <= 0:
                    cause = "as asked" if room > 0 else f"to keep the page near {MAX_PAGE_BYTES // 10**6} MB"
                    shown = "episodes of each seating" if source.seating else f"{count:,} episodes"
                    if (note := f"{source.name}: only the first {shown} are shown, {cause}") not in self.notes:
                        self.notes.append(note)
                    break
                entry, replay = _rollout(episode) if isinstance(episode, Rollout) else _episode(episode, source.seating)
                options = {
                    name: value for name, value in episode.options.items() if len(str(value)) <= _MAX_OPTION_CHARS
                }
                self.rows.append(entry | {"run": source.name, "turns": len(episode.turns), "options": options})
                packed = _pack(replay)
                room -= len(packed)
                yield packed
            if source.unscored:
                self.notes.append(f"{source.name}: {source.unscored:,} failed or masked rollouts are left out")

    def index(self) -> str:
        return _pack({"rows": self.rows, "notes": self.notes})


def _episode(episode: Episode, seating: Seating | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its entry and its replay. No player of a tournament is the model, so the figures there are seat 0's."""
    if not seating:
        seats = episode.policies if len(set(episode.policies)) > 1 else []
        return _entry(episode) | {"seats": seats}, _replay(episode)
    episode = replace(episode, policies=seating.labels, model_seats=[0])
    entry = _entry(episode) | {"seats": seating.labels}
    if seating.competitive:
        won = [label for label, success in zip(seating.labels, episode.successes or [], strict=False) if success]
        entry["winner"] = ", ".join(dict.fromkeys(won)) if 0 < len(won) < len(seating.labels) else "draw"
        if not episode.truncated:
            entry["outcome"] = "forfeit" if forfeiting_seats(episode) else "ended"
    return entry, _replay(episode)


def _entry(episode: Episode) -> dict[str, Any]:
    counts = [turn.reply.usage.completion_tokens for turn in episode.turns if turn.reply.usage]
    return {
        **{name: getattr(episode, name) for name in ("game", "seed", "repeat", "step", "metrics")},
        "score": episode.own.score,
        "reward": episode.own.reward,
        "policy": " + ".join(dict.fromkeys(episode.policies)),
        "outcome": episode.ending.value.replace("_", " ")
        if episode.truncated
        else "won"
        if episode.own.success
        else "ended",
        "invalid": episode.invalid,
        "tokens": sum(filter(None, counts)) or None,
    }


def _replay(episode: Episode) -> dict[str, Any]:
    """Turns refer to messages by number, since most prompts repeat the rules or the conversation so far."""
    numbers: dict[str, int] = {}
    turns = [
        _turn(turn, [numbers.setdefault(json.dumps(message), len(numbers)) for message in turn.messages])
        for turn in episode.turns
    ]
    kept = {name: getattr(episode, name) for name in ("options", "policies", "rewards", "scores", "state")}
    return {**kept, "turns": turns, "messages": list(map(json.loads, numbers))}


def _turn(turn: Turn, messages: list[int]) -> dict[str, Any]:
    reply = turn.reply
    return {
        **{name: getattr(turn, name) for name in ("seat", "state", "move", "error", "rewards", "note")},
        **{name: getattr(reply, name) for name in ("text", "reasoning", "finish_reason", "provider")},
        "usage": asdict(reply.usage) if reply.usage else {},
        "messages": messages,
    }


def _rollout(rollout: Rollout) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its entry and its replay. It has no state, no invalid replies and no reward for a turn."""
    outcome = "won" if rollout.success else "truncated" if rollout.truncated else "ended"
    entry = {
        **{name: getattr(rollout, name) for name in ("game", "seed", "task", "repeat", "score", "reward", "tokens")},
        "policy": rollout.model,
        "outcome": None if rollout.success is None and not rollout.truncated else outcome,
        "metrics": {},
    }
    turns: list[dict[str, Any]] = [
        {
            "seat": 0,
            "rewards": [],
            "usage": {},
            "seen": turn.seen,
            "move": " ".join(turn.calls or turn.said)[:200],
            "text": turn.text,
            "reasoning": "\n".join(turn.reasoning) or None,
        }
        for turn in rollout.turns
    ]
    kept = {"options": rollout.options, "policies": [rollout.model], "rewards": [rollout.reward]}
    return entry, {**kept, "isRollout": True, "turns": turns, "messages": rollout.messages}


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
