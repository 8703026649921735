"""Publishing models and datasets on the Hugging Face Hub. The token is `HF_TOKEN`, or that of `hf auth login`."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

from mindgames.core.errors import InputError, MindgamesError, require
from mindgames.core.files import read_json, write_whole
from mindgames.policies.adapters import ADAPTER_CONFIG, BASE_KEY
from mindgames.publishing import card
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import RECIPE_FILE
from mindgames.runs.sections import Hub
from mindgames.runtime.waiting import in_thread, retried

if TYPE_CHECKING:
    from huggingface_hub import HfApi

DESTINATION_FILE = "hub.json"
CHECK_SECONDS = 30.0
RETRY_WAITS = (2.0, 15.0, 60.0)
_STALE = (*card.WEIGHTS, "*.index.json", ADAPTER_CONFIG)


class HubError(MindgamesError):
    """The Hub could not be reached, or failed. The same request may work later."""


def check_write_access(repo: str, private: bool = True, kind: str = "model") -> str:
    """Prove that the token can write to `repo`, and return its full id.

    A repository that does not exist is created, empty: nothing short of that tests a fine-grained token's rights.
    """
    require("huggingface_hub", "train")
    from huggingface_hub import HfApi

    with _explained(repo):
        try:  # the client sets no timeout on these requests, and a preflight must answer
            return in_thread(lambda: _open_repo(HfApi(), repo.strip(), private, kind)).result(CHECK_SECONDS)
        except TimeoutError:
            raise HubError(f"the Hub did not answer within {CHECK_SECONDS:g} seconds") from None


def _open_repo(api: "HfApi", repo: str, private: bool, kind: str) -> str:
    from huggingface_hub.utils import validate_repo_id

    validate_repo_id(repo)
    user = api.whoami()["name"]
    repo = repo if "/" in repo else f"{user}/{repo}"
    api.create_repo(repo, repo_type=kind, private=private, exist_ok=True)
    api.auth_check(repo, repo_type=kind, write=True)
    if private and not api.repo_info(repo, repo_type=kind).private:
        raise InputError(
            f"{repo} exists and is public, but this push is private; name another repository,"
            " or allow it with HUB_PRIVATE_REPO=false (`mindgames push --public`)"
        )
    return repo


def push_model(path: Path, repo: str, private: bool = True) -> str:
    """Publish a training folder's model with its card, recipe and figures in one commit, and return the address."""
    folder = TrainingFolder(path)
    files: dict[str, Path | bytes] = {file.name: file for file in card.model_files(folder.model)}
    write_whole(path / DESTINATION_FILE, json.dumps({"version": 1, "repo": repo, "private": private}) + "\n")
    if ADAPTER_CONFIG in files and (base := card.base_model(card.public_recipe(folder))):
        # The trainer records the base model's path in this machine's cache, which nobody else has.
        config = read_json(folder.model / ADAPTER_CONFIG)
        files[ADAPTER_CONFIG] = json.dumps(config | {BASE_KEY: base}, indent=2).encode()
    if recipe := card.recipe_text(folder):
        files[RECIPE_FILE] = recipe.encode()
    if folder.metrics.is_file():
        files[folder.metrics.name] = folder.metrics
    try:
        return _push(files, lambda name: card.model_card(path, name), repo, private, "model")
    except MindgamesError as error:
        raise type(error)(f"{error}\nThe model is safe; retry with `mindgames push {quote(str(path))}`") from None


def fetch_recipe(repo: str) -> Path:
    """The recipe that was pushed with a model."""
    require("huggingface_hub", "train")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, RECIPE_FILE))
    except (OSError, ValueError) as error:
        cause = f"the Hub did not give the {RECIPE_FILE} of {repo[:200]} ({type(error).__name__})"
        raise InputError(f"{cause}; check the name, the network and HF_TOKEN") from None


def last_destination(folder: TrainingFolder) -> Hub:
    """Where the folder was last pushed, or else where its recipe would push it."""
    if (file := folder.path / DESTINATION_FILE).is_file():
        return Hub(repo=(stored := read_json(file)).get("repo"), private=stored.get("private", True))
    return folder.stored_recipe().hub if folder.recipe.is_file() else Hub()


def push_dataset(paths: Sequence[Path], repo: str, private: bool = True) -> str:
    """Publish JSON Lines files, and those under folders, with a card in one commit, and return the address."""
    files: dict[str, Path] = {}
    for path in paths:
        for name, file in _dataset_files(path).items():
            if files.setdefault(name, file) != file:
                raise InputError(f"{files[name]} and {file} would both be {name}; push the folder that holds them")
    text = card.dataset_card(files, repo)  # reads every row, so a broken file is refused before anything is created
    return _push(files, lambda _: text, repo, private, "dataset")


def _dataset_files(path: Path) -> dict[str, Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    found = {f.relative_to(path).as_posix(): f for f in sorted(path.rglob("*"))} if path.is_dir() else {path.name: path}
    files = {n: f for n, f in found.items() if f.suffix.lower() == ".jsonl" and f.is_file() and "/." not in f"/{n}"}
    if not files:
        raise InputError(f"{path}: neither a training folder nor .jsonl files")
    return files


def _push(files: Mapping[str, Path | bytes], readme: Callable[[str], str], repo: str, private: bool, kind: str) -> str:
    def attempt() -> str:
        name = check_write_access(repo, private, kind)
        with _explained(name):
            return _commit({**files, card.CARD_FILE: readme(name).encode()}, name, kind)

    return retried(attempt, RETRY_WAITS, lambda error: isinstance(error, HubError))()


def _commit(files: Mapping[str, Path | bytes], repo: str, kind: str) -> str:
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    api = HfApi()
    # Loaders prefer an adapter or a single file to shards, so an earlier push's weights could shadow these.
    present = api.list_repo_files(repo) if kind == "model" else []
    stale = [n for n in present if n not in files and "/" not in n and any(fnmatch(n, p) for p in _STALE)]
    operations: list[CommitOperationAdd | CommitOperationDelete] = [CommitOperationDelete(name) for name in stale]
    operations += [CommitOperationAdd(name, source) for name, source in files.items()]
    api.create_commit(repo, operations, repo_type=kind, commit_message=f"Publish a {kind} with mindgames")
    return f"{api.endpoint}/{'datasets/' if kind == 'dataset' else ''}{repo}"


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    """Sort the client's failures into those that a user must mend and those worth another try."""
    from huggingface_hub import errors

    try:
        yield
    except MindgamesError:
        raise
    except errors.HFValidationError:
        raise InputError(f"{repo!r} is not a repository id; write it as USER/NAME") from None
    except errors.LocalTokenNotFoundError:
        raise InputError(f"pushing to {repo} needs a token: set HF_TOKEN, or run `hf auth login`") from None
    except errors.OfflineModeIsEnabled:
        raise InputError(f"cannot push to {repo} while HF_HUB_OFFLINE is set; unset it") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        detail = f"HTTP {status}: {' '.join((error.server_message or 'no reason given').split())[:200]}"
        if status in (408, 409, 429) or status >= 500:
            raise HubError(f"the Hub failed for {repo} ({detail})") from None
        advice = "; set HF_TOKEN to a token that may write there, or name another repository" * (400 < status < 405)
        raise InputError(f"the Hub refused {repo} ({detail}){advice}") from None
    except Exception as error:  # the HTTP and Xet transports share no base class
        raise HubError(f"could not reach the Hub for {repo} ({type(error).__name__}: {error})") from error
