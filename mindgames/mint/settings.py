"""The `MINT_*` variables: which server to call, and what they change in a recipe."""

import difflib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mindgames.core import InputError
from mindgames.datasets.files import is_jsonl
from mindgames.runtime.environment import given, read_env_file
from mindgames.training.names import keys_by
from mindgames.training.recipe import REPLY_TOKENS, SMALL_MODEL, Recipe, is_file_name, load_recipe, merge, read_yaml
from mindgames.training.resolver import Layer, from_services, from_variables

MINT_URL = "https://mint.macaron.xin"
TINKER_URL = "https://tinker.thinkingmachines.dev/services/tinker-prod"

_DEFAULT_GAME = "addition"
# A hosted step is paid for, so every game starts as small as MinT's own demos do.
_DEFAULTS = {
    "model": "Qwen/Qwen3-0.6B",
    "lora_rank": 16,
    "group_size": 4,
    "groups_per_step": 8,
    "steps": 10,
    "learning_rate": 1e-4,
    "save_every": 5,
    "sampling": {"thinking": False},  # a thinking model would spend all of a short reply on thought
    "evaluation": {"episodes": 50},
}
_DEMOS: dict[str, dict[str, Any]] = {
    "addition": {"steps": 5, "groups_per_step": 10, "sampling": {"max_tokens": 8}},
    "chat": {"sampling": {"max_tokens": 128}},
    "code": {"sampling": {"max_tokens": 256}},
}
_VARIABLES = [*keys_by("mint"), "MINT_API_KEY", "MINT_BASE_URL", "TINKER_API_KEY", "TINKER_BASE_URL"]
_KEY = re.compile(r"(sk-|tml-|eyJ)[!-~]+")  # the SDK takes these prefixes and no other


@dataclass(frozen=True, slots=True)
class Account:
    """A server, and the key to it if one is set."""

    url: str
    key: str = field(repr=False)
    key_variable: str

    @property
    def is_mint(self) -> bool:
        return self.key.startswith("sk-")

    def check(self) -> None:
        if urlsplit(self.url).hostname == urlsplit(TINKER_URL).hostname:
            raise InputError(
                "the hosted Tinker service is not supported: it refuses the SDK that MinT's toolkit pins as too old."
                " Use a MinT key (sk-...), or set MINT_BASE_URL to a server of your own"
            )

    def redact(self, text: str) -> str:
        return text.replace(self.key, "[key]") if self.key else text


def read_account() -> Account:
    variables = read_variables()
    key_variable, url_variable = (
        f"TINKER_{name}" if f"TINKER_{name}" in variables and f"MINT_{name}" not in variables else f"MINT_{name}"
        for name in ("API_KEY", "BASE_URL")
    )
    key = variables.get(key_variable, "")
    if key and not _KEY.fullmatch(key):
        raise InputError(f"{key_variable} is not a key: one starts with sk- (MinT) or tml- (Tinker) and has no spaces")
    # The toolkit would send a Tinker key to MinT's host.
    url = variables.get(url_variable, TINKER_URL if key.startswith("tml-") else MINT_URL).rstrip("/")
    if not _is_address(url):
        raise InputError(f"{url_variable} must be an address like {MINT_URL}, with no user name, password or query")
    return Account(url, key, key_variable)


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_host and parts.scheme in ("http", "https") and not re.search(r"[@?#\s]", url)


def read_variables() -> dict[str, str]:
    """Our variables, from the environment or else from `.env`. An empty one counts as unset."""
    found = given(read_env_file()) | {name.upper(): value for name, value in given(os.environ).items()}
    for name in found.keys() - set(_VARIABLES):
        # MinT's other tools have variables of their own, so only a near miss is taken for a mistake.
        bare = name.removeprefix("$ENV:")  # PowerShell's spelling
        if bare.startswith("MINT") and (near := difflib.get_close_matches(bare, _VARIABLES, n=1, cutoff=0.88)):
            raise InputError(f"unknown variable {name}; did you mean {near[0]}?")
    return {name: found[name] for name in _VARIABLES if name in found}


def mint_recipe(source: str | Path | None = None, /, **changes: Any) -> Recipe:
    """`changes` win over variables, those over a YAML file, and it over this back end's defaults."""
    name = str(source or _DEFAULT_GAME).strip()
    plain = load_recipe(name).as_earlier()  # the tuned recipes need a warm start and ms-swift's flags
    own = read_yaml(Path(name).expanduser()) if is_file_name(name) else {}
    # Tokens are paid for, so thinking does not raise their limit.
    limit = plain.max_tokens if "max_tokens" in plain.sampling.model_fields_set else REPLY_TOKENS
    layers: list[Layer] = [{"sampling": {"max_tokens": limit}}]
    if own or plain.model != SMALL_MODEL:
        layers += [_DEFAULTS, {} if changes.keys() & {"dataset", "mix"} else _DEMOS.get(plain.game or "", {}), own]
    services = from_services(pushes=None)  # HF_REPO_ID may be set for runs that have weights to push
    return load_recipe(name, **merge(*layers, from_variables("mint", read_variables()), services, changes)).as_earlier()


def refuse_unsupported(recipe: Recipe) -> None:
    """Name a setting that only ms-swift honours, since ignoring it would train something else than was asked for."""
    if recipe.model == SMALL_MODEL:
        raise InputError(f"model: a MinT server trains only the models that it hosts, such as {_DEFAULTS['model']}")
    files = [str(recipe.dataset), *recipe.further_datasets]
    asked = {
        "tuner: full": recipe.tuner != "lora",
        "warm_start": recipe.warm_start.steps,
        "beta": recipe.beta,
        "gpus (--gpus)": recipe.gpus != "auto",
        "deepspeed": recipe.deepspeed,
        "trainer.overlap": recipe.trainer.overlap,
        "keep_checkpoints": recipe.keep_checkpoints != Recipe.model_fields["keep_checkpoints"].default,
        "hub.repo": recipe.hub.repo,
        "several datasets that are not all .jsonl files": files[1:] and not all(map(is_jsonl, files)),
        "swift (flags after --)": recipe.swift,
    }
    if names := [name for name, value in asked.items() if value]:
        raise InputError(f"the mint back end has no use for {', '.join(names)}; leave it out, or train with ms-swift")
