"""The `MINT_*` variables: which server to call, and the others that are set."""

import difflib
import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from mindgames.core import InputError
from mindgames.runs.names import keys_by
from mindgames.runtime.environment import given, read_env_file

MINT_URL = "https://mint.macaron.xin"
TINKER_URL = "https://tinker.thinkingmachines.dev/services/tinker-prod"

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
