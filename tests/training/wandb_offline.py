"""Runs the real W&B client offline, and reads back the files that it would upload."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

_BLOCK, _HEADER = 32768, 7


def environment(home):
    """Variables that keep the client offline, and its files under `home`."""
    folders = {f"WANDB_{name}_DIR": str(home / "wandb-home" / name.lower()) for name in ("DATA", "CACHE", "CONFIG")}
    return folders | {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_API_KEY": "",
        "NETRC": str(home / "no-netrc"),
    }


@dataclass
class Run:
    files: Path
    id: str = ""
    name: str = ""
    project: str = ""
    exit_code: int | None = None
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    artifacts: list = field(default_factory=list)

    def table(self, row, key):
        """The rows of the table that a row of history holds under `key`."""
        table = json.loads((self.files / row[f"{key}.path"]).read_text())
        return [dict(zip(table["columns"], cells, strict=True)) for cells in table["data"]]


def read_runs(folder):
    """One `Run` for each time that the client was started in `folder`, oldest first."""
    return [_read(file) for file in sorted(folder.glob("wandb/offline-run-*/*.wandb"))]


def _read(file):
    from wandb.proto.wandb_internal_pb2 import Record

    run = Run(file.parent / "files")
    for record in map(Record.FromString, _payloads(file.read_bytes())):
        match record.WhichOneof("record_type"):
            case "run":
                run.id, run.name, run.project = record.run.run_id, record.run.display_name, record.run.project
                run.config |= _values(record.run.config.update)
            case "config":
                run.config |= _values(record.config.update)
            case "summary":
                run.summary |= _values(record.summary.update)
            case "history":
                run.history.append(_values(record.history.item))
            case "artifact":
                run.artifacts.append(record.artifact)
            case "exit":
                run.exit_code = record.exit.exit_code
    return run


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def _payloads(data):
    """The file is a LevelDB log: blocks of chunks, where chunk types 1 and 4 end a record."""
    at, payload = _HEADER, b""
    while at + _HEADER <= len(data):
        if (left := -at % _BLOCK) < _HEADER:
            at += left
        _, length, kind = struct.unpack_from("<IHB", data, at)
        payload += data[at + _HEADER : at + _HEADER + length]
        at += _HEADER + length
        if kind in (1, 4):
            yield payload
            payload = b""
