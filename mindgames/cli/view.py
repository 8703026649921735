"""`mindgames view`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    runs: Annotated[list[Path], typer.Argument(help="Runs' folders, episode files or NeMo Gym's rollouts")],
    out: Annotated[
        Path | None, typer.Option(help="The page to write. Default: view.html, inside the run's folder if there is one")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the first so many episodes of each run")] = None,
    show: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in a browser")] = True,
) -> None:
    """Replay episodes turn by turn, in one self-contained HTML page."""
    import webbrowser

    from mindgames.reports.viewer import write_page

    page = out or (runs[0] if len(runs) == 1 and runs[0].is_dir() else Path()) / "view.html"
    for note in write_page(runs, page, limit=limit):
        typer.echo(f"note: {note}", err=True)
    print(f"Wrote {page}")
    if show:
        webbrowser.open(page.resolve().as_uri())
