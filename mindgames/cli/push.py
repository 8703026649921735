"""`mindgames push`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    paths: Annotated[list[Path], typer.Argument(help="A training folder, or .jsonl files and folders of them")],
    repo: Annotated[
        str | None,
        typer.Option(metavar="USER/NAME", help="Default for a model: where it was last pushed, or HF_REPO_ID"),
    ] = None,
    private: Annotated[
        bool | None, typer.Option("--private/--public", help="Default: private, or as the push being retried")
    ] = None,
) -> None:
    """Publish a trained model, or datasets, on the Hugging Face Hub."""
    import os

    from mindgames.core.errors import InputError
    from mindgames.publishing import card, hub

    trained = [path for path in paths if (path / card.RECIPE_FILE).is_file() or (path / card.MODEL_FOLDER).is_dir()]
    if trained and len(paths) > 1:
        raise InputError(f"{trained[0]} is a training folder; push it alone")
    last_repo, was_private = hub.last_destination(trained[0]) if trained else (None, True)
    repo = repo or last_repo or (os.environ.get("HF_REPO_ID") if trained else None)
    if not repo:
        raise InputError("name the repository with --repo USER/NAME")
    if private is None:
        private = was_private or repo != last_repo
    address = hub.push_model(trained[0], repo, private) if trained else hub.push_dataset(paths, repo, private)
    print(f"Pushed to {address}")
