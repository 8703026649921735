"""`mindgames push`."""

import os
from pathlib import Path
from typing import Annotated

import typer


def command(
    paths: Annotated[list[Path], typer.Argument(help="A training folder, or .jsonl files and folders of them")],
    repo: Annotated[
        str | None,
        typer.Option(metavar="USER/NAME", help="The repository  [default for a model: its last one, or $HF_REPO_ID]"),
    ] = None,
    private: Annotated[
        bool | None, typer.Option("--private/--public", help="[default: private; a retried push keeps its choice]")
    ] = None,
) -> None:
    """Publish a model or datasets on the Hugging Face Hub."""
    from mindgames.core.errors import InputError
    from mindgames.publishing import hub
    from mindgames.runs.folder import TrainingFolder

    trained = [each for each in map(TrainingFolder, paths) if each.recipe.is_file() or each.model.is_dir()]
    if trained and len(paths) > 1:
        raise InputError(f"{trained[0].path} is a training folder; push it alone")
    last = hub.last_destination(trained[0]) if trained else None
    if last:
        repo = repo or last.repo or os.environ.get("HF_REPO_ID")
    if not repo:
        raise InputError("name the repository with --repo USER/NAME")
    if private is None:
        private = not last or last.private or repo != last.repo
    address = hub.push_model(paths[0], repo, private) if trained else hub.push_dataset(paths, repo, private)
    print(f"Pushed to {address}")
