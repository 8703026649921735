"""A model behind an OpenAI-compatible endpoint: OpenRouter, OpenAI, vLLM and their like.

The requests go through aiohttp and not the `openai` SDK. The SDK's retries and reply models would have to be bypassed
(it takes an error inside HTTP 200 for success), and what is left of it doubles the CPU time of a request.
"""

import asyncio
import random
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import aiohttp

from mindgames.core import ContextFull, InputError, Message, Policy, PolicyError, Reply, Request, Sampling, Usage
from mindgames.policies import openai_replies as replies
from mindgames.policies.account import Account, open_account
from mindgames.policies.batch import turn_seed
from mindgames.policies.openai_endpoint import ATTEMPTS, TIMEOUT, Endpoint, Pacer
from mindgames.policies.openai_errors import OWN_SERVER, BadRequest, NoRoomForBudget, RequestFailed, Temporary
from mindgames.policies.openai_fields import Fields
from mindgames.policies.providers import provider_at

if TYPE_CHECKING:
    from mindgames.policies.renderer import Renderer

_MAX_BACKOFF = 60.0
_CONNECT_SECONDS = 30.0
_ATTEMPTS_AT_FIRST_CONTACT = 4
_NO_BUDGET = {"max_tokens": None, "max_completion_tokens": None}


class _Ignored(Exception):
    """The endpoint ignored the switch for thinking, and there is another to try."""


def _acceptable(message: Message) -> Message:
    """APIs refuse a result with no call, and several an empty reply, such as one that was cut off in its thought."""
    if message["role"] == "tool" and "tool_call_id" not in message:
        return message | {"role": "user"}
    is_empty = message["role"] == "assistant" and not (str(message["content"]).strip() or message.get("tool_calls"))
    return message | {"content": "(no reply)"} if is_empty else message


class OpenAIPolicy(Policy):
    """Retries what is temporary, and never plays a partial reply.

    A bad key, model or address raises `InputError`, and an empty account `OutOfCredit`: neither is one episode's fault.
    Each event loop that uses the policy gets its own connections, and awaits `close()` to release them.
    A game's tools are offered as the API's own, and it reads each call as a `<tool_call>` block in the reply's text.
    `optional` names the settings that are only defaults. One that the endpoint refuses is left out, with a note.
    With `seed_turns` each request has a seed that follows from its deal, repeat and turn.
    With `by_ids` the endpoint is a vLLM whose model is at hand. It gets the ids that `hf:` would read, and gives ids.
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
        optional: Collection[str] = (),
        seed_turns: bool = False,
        by_ids: bool = False,
    ) -> None:
        self.model, self.name = name, f"openai:{name}"
        self.sampling = sampling or Sampling()
        self.endpoint = Endpoint.find(base_url, api_key)
        self._timeout, self._attempts, self._backoff = timeout, attempts, backoff
        self._price, self._pacer, self._on_retry = price, pacer, on_retry
        self._clients: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}
        self._url = self.endpoint.address("completions" if by_ids else "chat/completions")
        sent = self.sampling.model_copy(update={"thinking": None}) if by_ids else self.sampling
        self._fields = Fields(sent, provider_at(f"{self.endpoint}/"), optional)
        self._seeds_turns, self._by_ids, self._context = seed_turns, by_ids, 0
        self._reached = self._sees_tools = False
        self._thinks_in_text = bool(self.sampling.thinking)

    async def reply(self, request: Request) -> Reply:
        started, account = time.monotonic(), open_account()
        bills: list[Usage] = []
        self._fields.recall(account.left_out)
        prompt = self._renderer.prompt(request) if self._by_ids else None
        if prompt:
            asked: dict[str, Any] = {"prompt": prompt.ids, "return_token_ids": True}
        else:
            asked = {"messages": list(map(_acceptable, request.messages))}
            asked |= {"tools": request.tools} if request.tools else {}
        try:
            answer, completion = await self._persist(request, asked, account, bills)
            if "tools" in asked and completion.is_from_vllm and not self._sees_tools:
                await self._check_tools_shown(request, asked["messages"], account, bills)
        except (Temporary, PolicyError) as error:
            tries = f" on attempt {self._attempts}" if isinstance(error, Temporary) else ""
            usage = replies.total(bills, time.monotonic() - started)
            raise RequestFailed(f"{self.name} failed{tries}: {error}", usage) from None
        except InputError as error:
            raise InputError(f"{self.name} at {self.endpoint}: {error}") from None
        usage = replies.total(bills, time.monotonic() - started)
        if prompt and completion.choices:
            ids = completion.choices[0].token_ids or []
            read = self._renderer.parse(prompt, ids, [0.0] * len(ids), stopped=answer.finish_reason != "length")
            return replace(read, usage=usage, tokens=None)
        reply = Reply(answer.text, answer.reasoning, answer.finish_reason, completion.provider, usage, echo=answer.echo)
        self._thinks_in_text |= bool(answer.reasoning) and not answer.thought_apart
        if self._thinks_in_text and answer.finish_reason == "length" and not answer.may_have_thought:
            reply = replace(reply, text="", reasoning=answer.text or None)  # a template opened it, so it has no marker
        return reply

    async def close(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.close()

    @cached_property
    def _renderer(self) -> "Renderer":
        from mindgames.policies.hf import find_model
        from mindgames.policies.renderer import Renderer
        from mindgames.policies.template import Template

        *_, tokenizer = find_model(self.model)
        return Renderer(Template(tokenizer, self.sampling.thinking), {tokenizer.eos_token_id}, self.sampling.stop)

    async def _check_tools_shown(
        self, request: Request, messages: list[Message], account: Account, bills: list[Usage]
    ) -> None:
        """vLLM takes tools that its chat template has no place for. The prompt is then as long without them."""
        with_tools = bills[-1].prompt_tokens
        await self._persist(request, {"messages": messages, "max_completion_tokens": 1}, account, bills)
        if with_tools and bills[-1].prompt_tokens == with_tools:
            raise InputError(f"its chat template does not show the model this game's tools; {OWN_SERVER}")
        self._sees_tools = True

    async def _persist(
        self, request: Request, asked: dict[str, Any], account: Account, bills: list[Usage]
    ) -> tuple[replies.Answer, replies.Completion]:
        """Only a temporary failure uses up an attempt. Every other cause for a new request changes it, for good."""
        turn: dict[str, Any] = {"model": self.model}
        dropped: dict[str, None] = {}
        failures = 0
        while True:
            await account.wait(self._pacer.delay() if self._pacer else 0.0)
            fields = self._fields.current()
            # An empty reply is asked for again, and the same seed would bring it back.
            turn["seed"] = (
                random.Random(f"{turn_seed(request)}:{failures}").getrandbits(31) if self._seeds_turns else None
            )
            body = {name: value for name, value in (turn | fields | dropped).items() if value is not None}
            try:
                return await self._attempt(asked | body, fields, account, bills)
            except _Ignored:
                pass
            except BadRequest as refusal:
                self._fields.refused(fields, refusal, account)
            except NoRoomForBudget:
                # Some servers shrink the budget to the room that is left and others refuse. Make the others shrink it.
                if not body.keys() & _NO_BUDGET:
                    raise
                dropped = _NO_BUDGET
            except Temporary as failure:
                if (failures := failures + 1) >= self._attempts:
                    raise
                await account.wait(self._pause(failure, failures))

    async def _attempt(
        self, body: dict[str, Any], fields: dict[str, Any], account: Account, bills: list[Usage]
    ) -> tuple[replies.Answer, replies.Completion]:
        try:
            body = await self._within_context(body) if self._by_ids else body
            async with self._client().post(self._url, json=body) as response:
                text = self.endpoint.redact(await response.text("utf-8", errors="replace"))
        except (aiohttp.ClientError, TimeoutError) as error:
            self._reached |= not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            raise Temporary(self._describe(error)) from None
        self._reached = True
        completion = replies.parse(text)
        bills.append(completion.bill(self._price or account.price))
        try:
            answer = replies.accept(completion, response.status, response.headers, text)
            if not self._fields.heeded(fields, body.get("messages", []), answer, account):
                raise _Ignored
        except Exception:
            if bills[-1] != Usage():
                account.billed(self.name, bills[-1].cost, may_be_free=self.endpoint.is_local, wasted=True)
            raise
        account.billed(self.name, bills[-1].cost, may_be_free=self.endpoint.is_local)
        return answer, completion

    async def _within_context(self, body: dict[str, Any]) -> dict[str, Any]:
        """vLLM continues ids only up to a limit that is given, and that fits."""
        if not self._context:
            async with self._client().get(self.endpoint.address("models"), raise_for_status=True) as response:
                self._context = max(model["max_model_len"] or 0 for model in (await response.json())["data"])
        if (room := self._context - len(body["prompt"])) < 1:
            raise ContextFull(f"a prompt of {len(body['prompt'])} tokens fills a context of {self._context}")
        return body | {"max_tokens": min(body.get("max_tokens", room), room)}

    def _describe(self, error: Exception) -> str:
        if not isinstance(error, aiohttp.ClientError):
            return f"no whole reply within {self._timeout:g} s"
        # The other errors quote the whole URL, which can hold a password.
        return f"the connection failed: {error if isinstance(error, aiohttp.ClientOSError) else type(error).__name__}"

    def _pause(self, failure: Temporary, failures: int) -> float:
        """What the endpoint asks, plus a backoff that doubles. Jitter keeps the workers from returning as one."""
        if not self._reached and failures >= _ATTEMPTS_AT_FIRST_CONTACT:
            raise InputError(f"nothing answers there; check the base URL, or start the server ({failure})")
        if self._on_retry:
            self._on_retry(str(failure))
        backoff = min(self._backoff * 2 ** min(failures - 1, 30), _MAX_BACKOFF)
        return (failure.retry_after or 0.0) + backoff * random.uniform(0.25, 1.0)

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
