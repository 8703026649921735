"""Dataset files: one JSON object a line."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from mindgames.core import MODEL_SEAT, Deal, Game, InputError, Message, Seat, game_names
from mindgames.core.calls import CLOSER, OPENER, assistant_message, read_calls
from mindgames.core.deal import POOL_SEAT
from mindgames.core.errors import GameError, unknown
from mindgames.core.files import drafting, read_jsonl
from mindgames.datasets.rows import deal_from_row, with_typed_only
from mindgames.environments.rows import env_config
from mindgames.policies.bot import bot_names

MAX_ROW_CHARS = 1_000_000
_read: dict[Path, tuple[object, list[Deal]]] = {}
_ROLES = ("system", "user", "assistant", "tool")


def read_deals(path: Path | str, given: Deal | None = None, *, is_ours: bool = False) -> list[Deal]:
    """The deal of every row. Each game is dealt once here, so that a wrong option fails before any work.

    `given` is the game and the options that were typed beside the file. `is_ours` trusts a file that a run wrote.
    """
    path = Path(path)
    deals = []
    checked = set()
    for number, row in read_jsonl(path, MAX_ROW_CHARS):
        try:
            deal = deal_from_row(row, given)
            if deal is None:
                raise InputError(_why_foreign(row))
            if not is_ours:
                deal = with_typed_only(deal, given.options if given else {})
            kind = replace(deal, options=deal.options | {"row": None}).kind if given else deal.kind
            if kind not in checked:
                with suppress(GameError):  # one bad seed fails its own episode
                    check_seats(deal.seats, deal.make())
                    checked.add(kind)
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        deals.append(deal)
    if not deals:
        raise InputError(f"{path}: no rows; `mindgames data GAME` writes some")
    return deals


def read_again(path: Path, given: Deal | None) -> list[Deal]:
    """`read_deals`, for a file that a run consults many times. It is read anew only once it has changed."""
    stat = path.stat() if path.is_file() else None
    key = stat and (stat.st_ino, stat.st_ctime_ns, stat.st_size, given and given.kind)
    if not key or _read.get(path, (None,))[0] != key:
        _read[path] = key, read_deals(path, given)
    return _read[path][1]


def first_games(path: Path) -> list[dict[str, Any]]:
    """The first rows, if this is a file of games. ms-swift takes other files too, and names on a hub."""
    try:
        rows = [row for _, row in islice(read_jsonl(path, MAX_ROW_CHARS), 100)]
    except InputError:
        if is_jsonl(str(path)):
            raise
        return []
    return rows if any(map(deal_from_row, rows)) else []


def read_sft_rows(path: Path) -> Iterator[dict[str, Any]]:
    """Chats in OpenAI's form, with every content and every call's arguments as text."""
    for number, row in read_jsonl(path, MAX_ROW_CHARS):
        try:
            tools = json.loads(row["tools"]) if isinstance(row.get("tools"), str) else row.get("tools") or []
            tools = [tool if "function" in tool else {"type": "function", "function": {**tool}} for tool in tools]
            messages = list(map(_as_text, row["messages"]))
        except (AttributeError, LookupError, TypeError, ValueError):
            wanted = f"text in OpenAI's form, with the roles {', '.join(_ROLES)}"
            raise InputError(f"{path}, line {number}: a warm start takes chats of {wanted}") from None
        yield {"messages": messages} | ({"tools": tools} if tools else {})


def _as_text(message: Message) -> Message:
    """The message with its content and its calls as text, and without the None values that HF `datasets` adds."""
    content, plain = message.get("content") or "", {key: value for key, value in message.items() if value is not None}
    plain["content"] = content if isinstance(content, str) else "".join(part["text"] for part in content)
    if message["role"] not in _ROLES:
        raise ValueError
    if calls := plain.pop("tool_calls", None):
        blocks = "".join(f"{OPENER}{json.dumps(call['function'])}{CLOSER}" for call in calls)
        ids = [{"id": call["id"]} if call.get("id") else {} for call in calls]
        if any(call.fault for call in read_calls(blocks)):
            raise ValueError
        plain["tool_calls"] = assistant_message(blocks, 0, True, {"tool_calls": ids})["tool_calls"]
    return plain


def with_count(name: str) -> tuple[str, int | None]:
    """The two parts of ms-swift's `FILE#COUNT`."""
    file, _, count = name.rpartition("#")
    return (file, int(count)) if file and re.fullmatch(r"[1-9]\d{0,6}", count) else (name, None)


def is_jsonl(name: str) -> bool:
    return name.lower().endswith(".jsonl") and "::" not in name


def write_rows(path: Path | str, rows: Iterable[Mapping[str, Any]]) -> int:
    """Stream rows to a file and count them. The old file stays until the last row is written."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / 'rows.jsonl'}")
    with drafting(path) as draft:
        with draft.open("w", encoding="utf-8", newline="\n") as file:
            count = sum(file.write(json.dumps(row) + "\n") > 0 for row in rows)
        if not count:
            raise InputError(f"{path}: there are no rows to write")
    return count


def _why_foreign(row: Mapping[str, Any]) -> str:
    if name := env_config(row).get("name"):
        return unknown("game", str(name), game_names())
    return 'the row names no game; give it a key such as "env_config": {"name": "tetris"}, or name its environment'


def check_seats(seats: tuple[Seat, ...], game: Game) -> None:
    if not seats:
        return
    known = [MODEL_SEAT, POOL_SEAT, *(f"bot:{name}" for name in bot_names(game))]
    if len(seats) != game.seats:
        raise InputError(f"seats lists {len(seats)}, but {game.name} has {game.seats} here")
    for seat in seats:
        if seat not in known and not seat.is_guest:
            raise InputError(unknown("seat", seat, [*known, "hf:MODEL", "openai:MODEL"]))
    if not any(seat.learns for seat in seats):
        raise InputError(f"seats holds only bots and others that do not learn; give at least one to {MODEL_SEAT!r}")
