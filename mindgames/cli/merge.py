"""`mindgames merge`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    adapter: Annotated[str, typer.Argument(help="A training folder, an adapter's folder, or its id on the Hub")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the whole model")],
) -> None:
    """Merge a LoRA adapter into its base model.

    The result keeps the base model's dtype, and the update is not rounded away.
    """
    from mindgames.core.errors import InputError, require
    from mindgames.core.files import drafting

    out = out.expanduser().absolute()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is already there; name a new folder")
    require("peft", "train")
    from mindgames.policies.hf import find_model
    from mindgames.training.ms_swift.export import merge

    base, found, _ = find_model(adapter)
    if not found:
        raise InputError(f"{adapter} is a whole model already, and not an adapter")
    with drafting(out) as draft:
        merge(found, base, draft)
    print(f"Model: {out}")
