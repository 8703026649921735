"""ms-swift's client of the rollout servers, made to send their secret and to reach them directly."""

import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from swift.rlhf_trainers.vllm_client import VLLMClient

from mindgames.core.errors import InputError, MindgamesError
from mindgames.runtime import secret

_ANSWER_SECONDS = 5.0


def adapt_client() -> None:
    VLLMClient.check_server = _greet


def _greet(client: Any, timeout: float = 0.0) -> None:
    deadline = time.monotonic() + timeout
    for url, session in zip(client.base_urls, client.sessions, strict=True):
        session.trust_env = False  # or even 127.0.0.1 goes through `http_proxy`, and `.netrc` replaces the secret
        while (status := _health(url, session)) != HTTPStatus.OK:
            if status == HTTPStatus.UNAUTHORIZED:
                raise InputError(f"the rollout server at {url} asks for its secret; {secret.ADVICE}")
            if time.monotonic() > deadline:
                raise MindgamesError(f"no rollout server answered at {url} within {timeout:g} seconds")
            time.sleep(1)


def _health(url: str, session: Any) -> int:
    session.headers.update(secret.header())  # a server that starts later may be the one that makes it
    with suppress(OSError):
        return session.get(f"{url}/health", timeout=_ANSWER_SECONDS).status_code
    return 0
