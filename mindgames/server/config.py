"""The folder from which NeMo Gym starts our server."""

import json
import os
import sys
from importlib.resources import files
from pathlib import Path

from mindgames.core.files import write_whole
from mindgames.core.registry import game_file
from mindgames.server.settings import ServerSettings

_SHIPPED_COMMAND = "[mindgames, serve, tetris]"


def write_config(settings: ServerSettings, root: Path) -> Path:
    """Write the launcher under `root`, set to serve with these settings from this Python. Returns its config file."""
    folder, shipped = root / "resources_servers" / "mindgames", files("mindgames.server") / "launcher"
    for name in ("app.py", "requirements.txt"):
        write_whole(folder / name, (shipped / name).read_text(encoding="utf-8"))
    config = (shipped / "config.yaml").read_text(encoding="utf-8")
    write_whole(folder / "config.yaml", config.replace(_SHIPPED_COMMAND, json.dumps(_command(settings))))
    return folder / "config.yaml"


def _command(settings: ServerSettings) -> list[str]:
    """The `mindgames serve` command, with whole paths, since NeMo Gym runs it from another folder."""
    file, name = game_file(settings.game)
    command = [sys.executable, "-m", "mindgames", "serve", f"{file.resolve()}:{name}" if file else name]
    for key, value in settings.options.items():
        if key == "file" and os.path.isfile(str(value)):
            value = os.path.abspath(value)
        command += ["--set", f"{key}={json.dumps(value)}"]
    for key, value in settings.model_dump(exclude={"game", "options"}, exclude_unset=True).items():
        command += [f"--{key.replace('_', '-')}", str(value)]
    return command
