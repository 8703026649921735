"""`mindgames view`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer


def command(
    runs: Annotated[list[Path], typer.Argument(help="Runs' folders, episode files or NeMo Gym's rollouts")],
    out: Annotated[
        Path | None, typer.Option(help="The page to write. Default: view.html, inside the run's folder if there is one")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the first so many episodes of each run")] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Serve the page on 127.0.0.1 and follow the runs as they grow, until Ctrl-C")
    ] = False,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="With --watch: the port, as for an ssh tunnel. Default: a free one"),
    ] = None,
    show: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in a browser")] = True,
) -> None:
    """Replay episodes in a browser, or watch a run as it trains."""
    from mindgames.core import InputError

    if watch and (out or limit):
        raise InputError(f"--watch serves every episode and writes no page; leave out {'--out' if out else '--limit'}")
    if port and not watch:
        raise InputError("--port goes with --watch")
    if watch:
        with suppress(KeyboardInterrupt):
            _serve(runs, port or 0, show)
    else:
        _write(runs, out, limit, show)


def _write(runs: list[Path], out: Path | None, limit: int | None, show: bool) -> None:
    import webbrowser

    from mindgames.reports.sources import home_of
    from mindgames.reports.viewer import write_page

    page = out or home_of(runs) / "view.html"
    for note in write_page(runs, page, limit=limit):
        typer.echo(f"note: {note}", err=True)
    print(f"Wrote {page}")
    if show:
        webbrowser.open(page.resolve().as_uri())


def _serve(runs: list[Path], port: int, show: bool) -> None:
    import threading
    import webbrowser

    from mindgames.reports.viewer.server import PageServer

    with PageServer(runs, port) as server:
        print(f"Watching at {server.url} (Ctrl-C stops)", flush=True)
        if show:  # `open` waits for some browsers to end, and they would wait for the page
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()
