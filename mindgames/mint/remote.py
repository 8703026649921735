"""The calls to the server, each with a deadline and an error that is safe to print."""

import asyncio
import logging
import math
import os
import re
import time
from collections.abc import Awaitable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from statistics import fmean
from typing import Any, NoReturn, TypeVar

import httpx
import mint

from mindgames.core import InputError, PolicyError, Sampling, Tokens
from mindgames.mint.settings import Account
from mindgames.rl.samples import Sample, spans_of
from mindgames.runs.recipe import Recipe
from mindgames.runtime.waiting import in_thread, retried

T = TypeVar("T")

PROBE_SECONDS = 10
OUTAGE_SECONDS = 120  # the SDK warns, after as long, that the server will drop the session
_SESSION_SECONDS = 60
_SAMPLING_PAUSES = (1, 5)  # seconds before each further try
_OLD_SDK = re.compile(r"\b(sdk|client)\b.{0,60}(no longer supported|too old)|upgrade.{0,40}\b(sdk|tinker)\b", re.I)

logger = logging.getLogger(__name__)


class RemoteError(PolicyError):
    """The server refused a request, failed it or fell silent."""


class OldSdk(RemoteError):
    """The server is up, and wants a newer SDK. Waiting will not help."""


def datum(sample: Sample, *, weights: bool) -> Any:
    """Position i reads token i and is scored on token i + 1. Context has 0 for its advantage and its weight."""
    ids = sample.ids.tolist()
    logprobs, advantages, trained = ([0.0] * (len(ids) - 1) for _ in range(3))
    for span in sample.spans:
        scored, size = slice(span.start - 1, span.end - 1), len(span.logprobs)
        logprobs[scored], advantages[scored], trained[scored] = span.logprobs, [span.advantage] * size, [1.0] * size
    inputs = {"target_tokens": ids[1:], "logprobs": logprobs, "advantages": advantages}
    return mint.Datum(mint.ModelInput.from_ints(ids[:-1]), inputs | ({"weights": trained} if weights else {}))


class Remote:
    """One LoRA adapter on a server. Call `open` first and `close` last."""

    tokenizer: Any
    _service: Any = None
    _trainer: Any

    def __init__(self, account: Account, recipe: Recipe) -> None:
        self.account = account
        self.recipe = recipe

    async def open(self, checkpoint: str | None) -> None:
        """Make a new adapter, and load the weights and optimiser of `checkpoint` into it."""
        account, recipe = self.account, self.recipe
        await self.probe()
        # tinker 0.22 puts a failed request's headers, key included, into the telemetry that it uploads.
        os.environ.setdefault("TINKER_TELEMETRY", "0")
        _relay_sdk_log(account)
        connecting = in_thread(lambda: mint.ServiceClient(api_key=account.key, base_url=account.url))
        self._service = await self._ask("opening a session", connecting, _SESSION_SECONDS)
        creating = self._service.create_lora_training_client_async(recipe.model, recipe.lora_rank, recipe.seed)
        self._trainer = await self._ask(f"loading {recipe.model} at rank {recipe.lora_rank}", creating)
        self.tokenizer = await self._ask("loading the tokenizer", in_thread(self._trainer.get_tokenizer))
        if not self.tokenizer.chat_template:
            raise InputError(f"model: {recipe.model} has no chat template; choose an instruction-tuned model")
        if checkpoint:
            await self._ask(f"loading {checkpoint}", self._trainer.load_state_with_optimizer(checkpoint))

    def close(self) -> None:
        """Stop the heartbeat, so that the server can free the adapter."""
        if self._service is not None:
            self._service.holder.close()

    async def probe(self) -> None:
        """Make the SDK's first request once. The SDK itself would retry a dead server for five minutes in silence."""
        url, variable, sdk = self.account.url, self.account.key_variable, {"sdk_version": mint.__tinker_version__}
        try:
            async with httpx.AsyncClient(timeout=PROBE_SECONDS, headers={"X-API-Key": self.account.key}) as client:
                response = await client.post(f"{url}/api/v1/client/config", json=sdk)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise RemoteError(f"cannot reach {url} ({self._cause(error)}); check MINT_BASE_URL") from None
        if response.is_client_error:
            self._check_sdk(response.text)
        if response.status_code in (401, 403):
            raise RemoteError(f"{url} refused the key (HTTP {response.status_code}); check {variable}")
        if not response.is_success and response.status_code != 429:
            cause = "it is down" if response.is_server_error else "it refused the request, or is no MinT server"
            said = _printable(self.account, response.text)
            raise RemoteError(f"{url} answered HTTP {response.status_code}: {cause} ({said})")

    async def watch(self) -> NoReturn:
        """Raise once the server has been away for too long. The SDK would wait for a pending result for ever."""
        seen = time.monotonic()
        while True:
            await asyncio.sleep(OUTAGE_SECONDS / 6)
            try:
                await self.probe()
                seen = time.monotonic()
            except OldSdk:
                raise
            except RemoteError:
                if time.monotonic() - seen >= OUTAGE_SECONDS:
                    raise RemoteError(f"{self.account.url} has not answered for {OUTAGE_SECONDS} s") from None

    async def sampler(self) -> Any:
        """Freeze the weights as they are now, for `sample`."""
        # The SDK's `_async` form of this call blocks the event loop until the server answers.
        return await self._ask("publishing the weights", in_thread(self._trainer.save_weights_and_get_sampling_client))

    async def stored_sampler(self, path: str) -> Any:
        """A sampler of the weights that `save_weights` stored."""
        opening = in_thread(lambda: self._service.create_sampling_client(model_path=path))
        return await self._ask(f"opening {path}", opening)

    async def base_sampler(self) -> Any:
        """A sampler of the model with no adapter, which is where every run begins."""
        opening = in_thread(lambda: self._service.create_sampling_client(base_model=self.recipe.model))
        return await self._ask(f"opening {self.recipe.model}", opening)

    async def sample(self, sampler: Any, prompt: list[int], sampling: Sampling, seed: int) -> tuple[Tokens, str]:
        """One reply, and why it stopped."""
        eos = self.tokenizer.eos_token
        settings = mint.SamplingParams(
            **sampling.model_dump(include={"temperature", "top_p", "top_k", "max_tokens"}, exclude_none=True),
            stop=[*sampling.stop, eos] if sampling.stop else [self.tokenizer.eos_token_id],  # all text or all ids
            seed=seed,
        )

        async def attempt() -> Any:
            return await sampler.sample_async(mint.ModelInput.from_ints(prompt), 1, settings)

        response = await self._ask("sampling", retried(attempt, _SAMPLING_PAUSES, _is_the_servers_fault)())
        if len(response.sequences) != 1:
            raise RemoteError(f"{self.account.url} gave {len(response.sequences)} replies when asked for one")
        sequence = response.sequences[0]
        logprobs = sequence.logprobs or []
        known = sum(map(math.isfinite, logprobs))
        if not known == len(logprobs) == len(sequence.tokens):
            raise RemoteError(
                f"{self.account.url} gave {len(sequence.tokens)} tokens with {known} log-probs; "
                "training needs one for each token"
            )
        return Tokens(prompt, sequence.tokens, logprobs), sequence.stop_reason

    async def update(self, samples: Sequence[Sample], learning_rate: float) -> dict[str, float]:
        """Take one optimiser step, and return those of its figures that the server tells."""
        # MinT needs `weights` with this loss. In Tinker's API it is an input that the loss does not read, and refused.
        data = [datum(sample, weights=self.account.is_mint) for sample in samples]
        backward = await self._ask("computing gradients", self._trainer.forward_backward(data, "importance_sampling"))
        adam = mint.AdamParams(learning_rate=learning_rate)
        stepped = await self._ask("the optimiser step", self._trainer.optim_step(adam))
        # MinT reports the mean over the tokens that `weights` keeps, and Tinker's API the sum.
        mean, total, spans = backward.metrics.get("loss:mean"), backward.metrics.get("loss:sum"), spans_of(samples)
        if total is None and mean is not None:
            total = mean * sum(len(span.logprobs) for span in spans)
        tokens = sum(span.stands_for * len(span.logprobs) for span in spans)  # as if none had been thinned out
        norms = [value for name, value in (stepped.metrics or {}).items() if "grad_norm" in name or "grad_l2" in name]
        figures = {
            "loss": None if total is None else total / tokens,
            "grad_norm": norms[0] if norms else None,
            "logprob_gap": _logprob_gap(samples, backward.loss_fn_outputs),
        }
        return {name: value for name, value in figures.items() if value is not None}

    async def save_checkpoint(self, name: str) -> str:
        """Store the weights and the optimiser, and return their address."""
        return (await self._ask("saving a checkpoint", self._trainer.save_state(name))).path

    async def save_weights(self, name: str) -> str:
        """Store the weights for sampling, and return their address."""
        return (await self._ask("saving the weights", self._trainer.save_weights_for_sampler(name))).path

    async def discard(self, checkpoint: str) -> None:
        """Free a checkpoint's storage. A server that cannot do so keeps it, which is no reason to stop."""
        deleting = self._service.create_rest_client().delete_checkpoint_from_tinker_path_async(checkpoint)
        with suppress(RemoteError):
            await self._ask("deleting a checkpoint", deleting, PROBE_SECONDS)

    async def _ask(self, doing: str, call: Awaitable[T] | Future[T], seconds: float | None = None) -> T:
        seconds = seconds or self.recipe.stall_minutes * 60
        try:
            async with asyncio.timeout(seconds):
                return await (asyncio.wrap_future(call) if isinstance(call, Future) else call)
        except TimeoutError:
            raise RemoteError(f"{self.account.url}: {doing} got no answer in {seconds:g} s") from None
        except Exception as error:  # the SDK's failures share no base class
            self._check_sdk(str(error))
            if isinstance(error, mint.AuthenticationError | mint.PermissionDeniedError):
                refusal = f"{self.account.url} refused the key while {doing} ({self._cause(error)})"
                raise RemoteError(f"{refusal}; check {self.account.key_variable}") from None
            raise RemoteError(f"{self.account.url}: {doing} failed: {self._cause(error)}") from None

    def _check_sdk(self, said: str) -> None:
        if _OLD_SDK.search(said := _printable(self.account, said)):
            refusal = f"{self.account.url} refuses tinker {mint.__tinker_version__} as too old ({said})"
            raise OldSdk(f"{refusal}. MinT's toolkit pins that SDK, so use a MinT server") from None

    def _cause(self, error: Exception) -> str:
        return _printable(self.account, str(error).partition(" for self.request_id=")[0] or type(error).__name__)


def _is_the_servers_fault(error: BaseException) -> bool:
    """The SDK retries a lost connection but not a request that a worker failed, and a step makes thousands."""
    return isinstance(error, mint.RequestFailedError) and error.category is not mint.types.RequestErrorCategory.User


def _logprob_gap(samples: Sequence[Sample], outputs: Sequence[Any]) -> float | None:
    """The mean distance between the sampler's log-prob of a reply's token and the trainer's."""
    if len(outputs) != len(samples) or not all("logprobs" in output for output in outputs):
        return None
    rows = [output["logprobs"].tolist() for output in outputs]
    if any(len(row) < sample.length - 1 for row, sample in zip(rows, samples, strict=True)):
        return None
    trained = (row[at + 1 - each.length] for row, each in zip(rows, samples, strict=True) for at in each.scored)
    sampled = (logprob for span in spans_of(samples) for logprob in span.logprobs)
    weights = [span.stands_for for span in spans_of(samples) for _ in span.logprobs]
    return fmean([abs(one - other) for one, other in zip(sampled, trained, strict=True)], weights)


def _printable(account: Account, text: str) -> str:
    """A server's words as one short line, with no key and no terminal codes."""
    return " ".join("".join(c if c.isprintable() else " " for c in account.redact(text)).split())[:400]


def _relay_sdk_log(account: Account) -> None:
    """Pass on what the SDK says of queues and billing. Its errors are raised too, so they are told once, there."""

    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno == logging.WARNING:
                logger.warning("%s", _printable(account, record.getMessage()))

    sdk = logging.getLogger("tinker")
    sdk.handlers, sdk.propagate = [Relay()], False
