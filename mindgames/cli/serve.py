"""`mindgames serve`."""

from pathlib import Path
from typing import Annotated

import typer

from mindgames.cli._shared import GameName, GameOptions, parse_options, typed


def command(
    context: typer.Context,
    game: GameName,
    options: GameOptions = None,
    host: Annotated[str | None, typer.Option(help="Where to listen. No key is asked for  [default: loopback]")] = None,
    port: Annotated[int | None, typer.Option(help="The port; 0 takes a free one")] = None,
    reward: Annotated[
        str | None,
        typer.Option(
            metavar="strict|success|score",
            help="strict pays an unfinished game as one given up, success pays only wins, and score pays as"
            " NeMo Gym does  [default: strict]",
        ),
    ] = None,
    max_sessions: Annotated[int | None, typer.Option(help="The most games open at once")] = None,
    session_seconds: Annotated[float | None, typer.Option(help="How long a game may stay idle")] = None,
    max_body_mb: Annotated[float | None, typer.Option(help="The largest request, in MB")] = None,
    config_root: Annotated[
        Path | None,
        typer.Option("--write-config", metavar="DIR", help="Write the config for `gym env start`, and do not serve"),
    ] = None,
) -> None:
    """Serve a single-seat game to NeMo Gym."""
    from mindgames.core.errors import require, validate
    from mindgames.core.registry import canonical_name

    require("fastapi", "gym")
    require("uvicorn", "gym")
    from mindgames.server.app import build_app, listen, run
    from mindgames.server.config import write_config
    from mindgames.server.settings import ServerSettings

    if config_root and (host or port is not None):
        raise typer.BadParameter("NeMo Gym chooses the host and the port; leave them out", param_hint="--write-config")
    flags = {name: value for name, value in typed(context).items() if name in ServerSettings.model_fields}
    flags |= {"game": canonical_name(game), "options": parse_options(options)}
    settings = validate(ServerSettings, flags, "serve")
    server = build_app(settings)
    if config_root:
        print(f"Wrote {write_config(settings, config_root)}")
        return
    listener = listen(settings)
    address = f"[{settings.host}]" if ":" in settings.host else settings.host
    print(f"Serving {settings.game} at http://{address}:{listener.getsockname()[1]}", flush=True)
    run(server, listener)
