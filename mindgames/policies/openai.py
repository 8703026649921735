"""A model behind an OpenAI-compatible endpoint: OpenRouter, OpenAI, vLLM and their like.

The requests go through aiohttp and not the `openai` SDK. The SDK's retries and reply models would have to be bypassed
(it takes an error inside HTTP 200 for success), and what is left of it doubles the CPU time of a request.
"""

import asyncio
import json
import random
import time
from collections.abc import Callable
from typing import Any

import aiohttp
import tenacity

from mindgames.core import InputError, Policy, PolicyError, Reply, Request, Sampling
from mindgames.core.text import without_thinking
from mindgames.policies import openai_replies as replies
from mindgames.policies.openai_endpoint import ATTEMPTS, TIMEOUT, Endpoint, Pacer
from mindgames.policies.openai_replies import Billed, Choice, Temporary

_MAX_BACKOFF = 60.0
_CONNECT_SECONDS = 30.0
_ATTEMPTS_AT_FIRST_CONTACT = 4


class OpenAIPolicy(Policy):
    """Retries what is temporary, and never plays a partial reply.

    A bad key, model or address raises `InputError`, and an empty account `OutOfCredit`: neither is one episode's fault.
    Each event loop that uses the policy gets its own connections, and awaits `close()` to release them.
    A game that has `tools` is offered them, and reads each call as a `<tool_call>` block in the reply's text.
    """

    def __init__(
        self,
        name: str,
        sampling: Sampling | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        timeout: float = TIMEOUT,
        attempts: int = ATTEMPTS,
        backoff: float = 1.0,
        price: tuple[float, float] | None = None,
        pacer: Pacer | None = None,
        on_retry: Callable[[str], None] | None = None,
    ) -> None:
        self.model, self.name = name, f"openai:{name}"
        self.sampling = sampling or Sampling()
        self.endpoint = Endpoint.find(base_url, api_key)
        self._timeout, self._attempts, self._backoff = timeout, attempts, backoff
        self._price, self._pacer, self._on_retry = price, pacer, on_retry
        self._clients: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}
        self._url = self.endpoint.completions_url
        self._reached = False

    def _body(self, request: Request) -> dict[str, Any]:
        """The JSON to send for a turn. `extra_body` has the last word, and a null there leaves a field out."""
        sampling, endpoint = self.sampling, self.endpoint
        body: dict[str, Any] = {
            "model": self.model,
            "messages": request.messages,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": sampling.top_k,
            "max_completion_tokens" if endpoint.is_openai else "max_tokens": sampling.max_tokens,
            "stop": list(sampling.stop) or None,
            "tools": getattr(request.game, "tools", None) or None,
        }
        extra = dict(sampling.extra_body)
        if endpoint.is_openrouter:
            reasoning = {"enabled": sampling.thinking, "effort": extra.pop("reasoning_effort", None)}
            body["reasoning"] = _present(reasoning) or None
            # Otherwise OpenRouter cuts the middle out of a prompt that is too long for a small model.
            body["plugins"] = [{"id": "context-compression", "enabled": False}]
        elif sampling.thinking is not None:
            body["chat_template_kwargs"] = {"enable_thinking": sampling.thinking}
        for name, value in extra.items():
            both_objects = isinstance(value, dict) and isinstance(body.get(name), dict)
            body[name] = body[name] | value if both_objects else value
        return _present(body)

    async def reply(self, request: Request) -> Reply:
        body, started = self._body(request), time.monotonic()
        bills: list[Billed] = []
        try:
            try:
                choice, provider = await self._persist(body, bills)
            except replies.NoRoomForBudget:
                # Some servers shrink the budget to the room that is left and others refuse. Make the others shrink it.
                unbounded = {k: v for k, v in body.items() if k not in ("max_tokens", "max_completion_tokens")}
                if unbounded == body:
                    raise
                choice, provider = await self._persist(unbounded, bills)
        except (Temporary, PolicyError) as error:
            tries = f" on attempt {self._attempts}" if isinstance(error, Temporary) else ""
            usage = replies.total(bills, time.monotonic() - started, self._price)
            raise replies.RequestFailed(f"{self.name} failed{tries}: {error}", usage) from None
        except InputError as error:
            raise InputError(f"{self.name} at {self.endpoint}: {error}") from None
        message = choice.message or replies.ChatMessage()
        return Reply(
            text=without_thinking(message.text) + "".join(map(_spell_call, message.tool_calls or [])),
            reasoning=message.thoughts or _inline_thoughts(message.text) or None,
            finish_reason=choice.finish_reason,
            provider=provider,
            usage=replies.total(bills, time.monotonic() - started, self._price),
        )

    async def close(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.close()

    async def _persist(self, body: dict[str, Any], bills: list[Billed]) -> tuple[Choice, str | None]:
        temporary, tries = tenacity.retry_if_exception_type(Temporary), tenacity.stop_after_attempt(self._attempts)
        retry = tenacity.retry(retry=temporary, stop=tries, wait=self._wait, before_sleep=self._retrying, reraise=True)
        return await retry(self._attempt)(body, bills)

    async def _attempt(self, body: dict[str, Any], bills: list[Billed]) -> tuple[Choice, str | None]:
        if self._pacer:
            await self._pacer.wait()
        try:
            async with self._client().post(self._url, json=body) as response:
                text = self.endpoint.redact(await response.text("utf-8", errors="replace"))
        except (aiohttp.ClientError, TimeoutError) as error:
            self._reached |= not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            raise Temporary(self._describe(error)) from None
        self._reached = True
        completion = replies.parse(text)
        if completion.usage:
            bills.append(completion.usage)
        return replies.accept(completion, response.status, response.headers, text), completion.provider

    def _describe(self, error: Exception) -> str:
        if not isinstance(error, aiohttp.ClientError):
            return f"no whole reply within {self._timeout:g} s"
        # The other errors quote the whole URL, which can hold a password.
        return f"the connection failed: {error if isinstance(error, aiohttp.ClientOSError) else type(error).__name__}"

    def _wait(self, state: tenacity.RetryCallState) -> float:
        """What the endpoint asks, plus a backoff that doubles. Jitter keeps the workers from returning as one."""
        backoff = min(self._backoff * 2 ** min(state.attempt_number - 1, 30), _MAX_BACKOFF)
        return (_failure(state).retry_after or 0.0) + backoff * random.uniform(0.25, 1.0)

    def _retrying(self, state: tenacity.RetryCallState) -> None:
        if not self._reached and state.attempt_number >= _ATTEMPTS_AT_FIRST_CONTACT:
            raise InputError(f"nothing answers there; check the base URL, or start the server ({_failure(state)})")
        if self._on_retry:
            self._on_retry(str(_failure(state)))

    def _client(self) -> aiohttp.ClientSession:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            self._clients[loop] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),  # the number of workers is the only limit
                # On the whole request, since a reply that drips keep-alives never meets a limit on each read.
                timeout=aiohttp.ClientTimeout(total=self._timeout, sock_connect=_CONNECT_SECONDS),
                headers=self.endpoint.headers,
                proxy=self.endpoint.proxy,
            )
        return self._clients[loop]


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _spell_call(call: replies.ToolCall) -> str:
    return f"<tool_call>{json.dumps(call.function.model_dump())}</tool_call>"


def _inline_thoughts(content: str) -> str:
    """What a server with no reasoning parser leaves in the content, between think tags."""
    before, _, after = content.rpartition(answer) if (answer := without_thinking(content)) else (content, "", "")
    return (before + after).replace("<think>", "").replace("</think>", "").strip()


def _failure(state: tenacity.RetryCallState) -> Temporary:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, Temporary)
    return error
