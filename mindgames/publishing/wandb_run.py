"""The one way that a W&B run is opened, and the client's rules for its settings."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import AnyHttpUrl, TypeAdapter

from mindgames.core.errors import InputError, require
from mindgames.runs.sections import DEFAULT_PROJECT

_MODES = ("online", "offline", "disabled", "shared", "dryrun", "run")
_PROXY_HOST = r"(qa\.)?forge\.coreweave\.com"
_API_HOST = rf"api\.({_PROXY_HOST}|(qa\.)?wandb\.ai)"


def check_project(name: str, setting: str) -> None:
    if len(name) > 128 or set(name) & set("/\\#?%:"):
        raise InputError(f"{setting}={name[:80]!r}: a W&B project has at most 128 characters, and none of / \\ # ? % :")


def check_variables(variables: Mapping[str, str]) -> None:
    """Refuse the names that wandb 0.32 would. It takes any entity and any run name."""
    check_project(variables.get("WANDB_PROJECT", ""), "WANDB_PROJECT")
    if (mode := variables.get("WANDB_MODE", "online")) not in _MODES:
        raise InputError(f"WANDB_MODE={mode[:20]}: choose from online, offline, disabled")
    run = variables.get("WANDB_RUN_ID")
    if run is not None and (not run or run != run.strip() or set(run) & set(":;,#?/'")):
        raise InputError(f"WANDB_RUN_ID={run[:80]!r}: write an id with no space at its ends and none of : ; , # ? / '")
    tags = variables.get("WANDB_TAGS")
    if tags is not None and not all(1 <= len(tag) <= 64 for tag in tags.split(",")):
        raise InputError(f"WANDB_TAGS={tags[:80]!r}: each tag between commas has 1 to 64 characters")
    url = variables.get("WANDB_BASE_URL")
    if url is not None and not _is_api_address(url):
        # Not quoted, since an address may hold a password.
        raise InputError("WANDB_BASE_URL: write the address of the server's API, as https://HOST, or unset it")


def check_with_client(variables: Mapping[str, str]) -> None:
    """The client reads any `WANDB_*` variable as a setting, and one that it cannot read keeps a run from opening."""
    require("wandb", "train")
    import wandb

    for name in sorted(name for name in variables if name.startswith("WANDB_")):
        try:
            wandb.Settings().update_from_env_vars({name: variables[name]})
        except (ValueError, wandb.Error):
            raise InputError(f"{name}: W&B's client refuses its value; correct it, or unset it") from None


def _is_api_address(url: str) -> bool:
    try:
        TypeAdapter(AnyHttpUrl).validate_python(url, strict=True)
        parts = urlsplit(url)
    except ValueError:
        return False
    if re.fullmatch(_PROXY_HOST, parts.hostname or ""):
        return (parts.scheme, parts.port, parts.path.rstrip("/")) == ("https", None, "/api/wandb")
    if re.fullmatch(_API_HOST, parts.hostname or "") and parts.scheme != "https":
        return False
    return "api." in url or not re.search(r"wandb\.ai[^.]*$", url)


def start_run(folder: Path, job: str, **arguments: Any) -> Any:
    """Open a run whose files live under `folder`. The `WANDB_*` variables choose its mode, project, entity and name."""
    check_variables(os.environ)
    check_with_client(os.environ)
    import wandb

    # Nothing of the machine goes up by itself: not the console, the command line, the code or the git remote.
    settings = wandb.Settings(
        console="off", save_code=False, disable_git=True, x_disable_meta=True, x_save_requirements=False
    )
    project = os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT
    return wandb.init(dir=folder, job_type=job, project=project, settings=settings, **arguments)
