"""All that `mindgames eval` is asked to do, checked before any of it starts."""

import asyncio
import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, cycle, islice, repeat
from typing import Any, Literal

from mindgames.core import MODEL_SEAT, Deal, InputError, Policy, Roster, Sampling, Seat
from mindgames.core.deal import seeded
from mindgames.core.errors import Settings
from mindgames.core.identity import same_file
from mindgames.core.registry import canonical_name, game_file, make_policy
from mindgames.datasets.files import read_deals
from mindgames.datasets.mixes import deals_left, standard_deals
from mindgames.evaluation.baselines import baselines
from mindgames.evaluation.options import EPISODES, MAX_EPISODES, JobOptions
from mindgames.evaluation.plan import dealt, options_of
from mindgames.evaluation.progress import Progress
from mindgames.evaluation.run import Unfinished, evaluate
from mindgames.evaluation.summary import Summary
from mindgames.policies.folders import checked_model
from mindgames.policies.openai_endpoint import Endpoint, Pacer
from mindgames.runtime.vllm_server import VllmServer

BASELINE_DEALS = 200
_DEALS_AT_ONCE = 1000


class Job(Settings, JobOptions):
    """The fields below are those that the command works out from what was typed."""

    game: str | None = None
    options: dict[str, Any] = {}
    held_out: list[Any] = []  # a training run's deals, in place of a dataset's rows
    sampling: Sampling = Sampling()
    optional: list[Literal["temperature", "top_p", "top_k", "thinking"]] = []

    @property
    def seats(self) -> list[Seat]:
        return list(map(Seat, self.policy))

    @property
    def kinds(self) -> set[str]:
        return {seat.kind for seat in self.seats}

    @cached_property
    def rows(self) -> list[Deal]:
        """Read once, since the dataset may be a pipe."""
        rows = read_deals(self.dataset) if self.dataset else self.held_out
        if self.dataset and self.game is not None:
            rows = [row for row in rows if same_file(row.game, canonical_name(self.game))]
            if not rows:
                raise InputError(f"{self.dataset} has no row of the game {self.game!r}")
        return rows

    @cached_property
    def deals_left(self) -> int | None:
        """Of a game that has only so many."""
        return deals_left(self.game, self.seed, self.options) if self.game and not self.dataset else None

    @property
    def remarks(self) -> list[str]:
        if self.deals_left and self.episodes and self.episodes > self.deals_left:
            found = f"{self.game} has only {self.deals_left:,} deals from seed {self.seed} on, not {self.episodes:,}"
            return [f"{found}. None is dealt twice; --repeats plays each several times."]
        return []

    def deals(self) -> Iterator[Deal]:
        """Dealt as they are read, and refused before the first if there are too many."""
        rows = self._dataset_deals(self.rows) if self.rows else None
        count = len(rows) if rows else self.episodes or self.deals_left or EPISODES
        count = min(count, self.deals_left or count)
        if count * self.repeats > MAX_EPISODES:
            raise InputError(f"{count:,} deals of {self.repeats} repeats pass the limit of {MAX_EPISODES:,} episodes")
        return iter(rows) if rows else self._standard_deals(count)

    def with_guests(self) -> "Job":
        """As if each model that the rows seat were one more `--policy`, since the same options apply to it."""
        rows = self.rows if len(self.policy) == 1 else []
        guests = dict.fromkeys(guest for row in rows for guest in row.guests if guest not in self.seats)
        return self.model_copy(update={"policy": [*self.policy, *guests]})

    def server(self, say: Callable[[str], None] = print) -> VllmServer | None:
        """The server for the first `openai:` policy, not yet started."""
        if not self.serve:
            if unused := sorted(self.model_fields_set & {"vllm_flags", "vllm_log", "host", "port", "restarts"}):
                raise InputError(f"--{unused[0].replace('_', '-')} is for the server that --serve starts; add --serve")
            return None
        model = next((seat.name for seat in self.seats if seat.kind == "openai"), None)
        if model is None:
            raise InputError("--serve needs the model to serve, as in --policy openai:Qwen/Qwen3-8B")
        try:
            flags = shlex.split(self.vllm_flags)
        except ValueError as error:
            raise InputError(f"--vllm-flags: {error}") from None
        log, key = self.vllm_log or self.out / "vllm.log", os.environ.get("VLLM_API_KEY", "")
        return VllmServer(model, log, flags, self.host, self.port or 0, key, self.restarts, say=say)

    def _standard_deals(self, count: int) -> Iterator[Deal]:
        if self.game is None:
            raise InputError("name a game, as in `mindgames eval hanabi`, or give --dataset FILE")
        if game_file(self.game)[0]:  # it has no mix, and looking for one would deal seed 0, on which it may fail
            yield from seeded(repeat(Deal(canonical_name(self.game), options=self.options), count), self.seed)
            return
        for done in range(0, count, _DEALS_AT_ONCE):
            yield from standard_deals(self.game, min(count - done, _DEALS_AT_ONCE), self.seed + done, self.options)

    def _dataset_deals(self, rows: list[Deal]) -> list[Deal]:
        # Rows with no seed stand for any number of deals, as they do in training.
        endless = self.episodes and all(row.seed is None for row in rows)
        chosen = islice(cycle(rows) if endless else rows, self.episodes)
        return [replace(deal, options=deal.options | self.options) for deal in seeded(chosen, self.seed)]


class _DryRoster(Roster):
    """Loads no weights and takes no terminal. A bot goes by the name of such a policy, which a folder must match."""

    def policy(self, spec: str, sampling: Sampling | None = None, **settings: Any) -> Policy:
        seat, stand_in = Seat(spec), make_policy("bot:random")
        if seat.kind == "hf" and seat.name:
            checked_model(seat.name)
            stand_in.name = seat
        elif seat.kind == "human":
            stand_in.name = "human"
        else:
            return super().policy(spec, sampling, **settings)
        return stand_in


def describe(job: Job) -> str:
    """What `run_job` would do, or its refusal. This needs no key, writes nothing, and asks no model or endpoint."""
    deals, everyone = list(job.deals()), job.with_guests()
    if not any(map(dealt, deals)):
        deals[0].make()
    total = asyncio.run(_evaluate(job, iter(deals), Progress(), print, dry_run=True)).unplayed
    games, server = ", ".join(sorted({deal.game for deal in deals})), everyone.server()
    lines = [f"Would play {total:,} episodes of {games} with {' + '.join(job.policy)} into {job.out}"]
    lines += [f"The rows also seat {guest}" for guest in everyone.policy[len(job.policy) :]]
    return "\n".join(lines + job.remarks + requests_lines(server, endpoints_of(everyone, server, key="unused")))


def requests_lines(server: VllmServer | None, endpoints: list[Endpoint | None]) -> list[str]:
    lines = [f"Would start: {shlex.join(server.command)}"] if server else []
    return lines + [f"Would send requests to {endpoint}" for endpoint in dict.fromkeys(endpoints) if endpoint]


def run_job(job: Job, progress: Progress, say: Callable[[str], None]) -> Summary:
    """Evaluate, then add the baselines to the summary. Raises `Unfinished` as `evaluate` does."""
    deals = job.deals()
    for remark in job.remarks:
        say(remark)
    opening = list(islice(deals, BASELINE_DEALS))
    try:
        summary = asyncio.run(_evaluate(job, chain(opening, deals), progress, say))
    except Unfinished as unfinished:
        unfinished.summary = _with_baselines(job, opening, unfinished.summary)
        raise
    return _with_baselines(job, opening, summary)


async def _evaluate(
    job: Job, deals: Iterator[Deal], progress: Progress, say: Callable[[str], None], dry_run: bool = False
) -> Summary:
    everyone, count = job.with_guests(), len(job.policy)
    server = everyone.server(say)
    endpoints, deal = endpoints_of(everyone, server, key="unused" if dry_run else None), next(deals)
    guests = {"guests": everyone.policy[count:]} if everyone.policy[count:] else {}
    async with _DryRoster() if dry_run else Roster() as roster:
        policies = policies_of(everyone, endpoints, progress, roster)
        # A seat that names one of the job's policies gets it as the job made it: its sampling, endpoint and price.
        roster.host = dict(zip(everyone.seats, policies, strict=True)).get
        return await evaluate(
            chain([deal], deals),
            policies[:count],
            job.out,
            workers=1 if "human" in job.kinds else job.workers,
            repeats=job.repeats,
            settings=guests | settings_of(everyone, deal, endpoints),
            system_prompt=job.system_prompt,
            max_cost=job.max_cost,
            price=job.price,
            progress=progress,
            server=server,
            roster=roster,
            rotate_seats=job.rotate_seats,
            dry_run=dry_run,
        )


def settings_of(job: Job, first: Deal, endpoints: list[Endpoint | None]) -> dict[str, Any]:
    """What a folder must match. Deals are checked one by one; the first is here so a refusal can name an option."""
    options = options_of(first, dealt(first)).model_dump(mode="json", exclude_none=True)
    settings: dict[str, Any] = {"game": canonical_name(first.game), "seed": first.seed, "options": options}
    if job.kinds - {"bot", "human"}:
        settings |= job.sampling.model_dump(mode="json") | {"endpoints": [e and e.identity for e in endpoints]}
    return settings


def endpoints_of(job: Job, server: VllmServer | None, key: str | None = None) -> list[Endpoint | None]:
    """For each policy. The two flags are given once, or once for each `openai:` policy that is not served here."""
    names = {index: seat.name for index, seat in enumerate(job.seats) if seat.kind == "openai"}
    remote = [index for index, name in names.items() if not (server and name == server.model)]
    urls = _one_each(job.base_url, len(remote), "--base-url")
    variables = _one_each(job.api_key_env, len(remote), "--api-key-env")
    found = {index: Endpoint(server.base_url, server.api_key) for index in names} if server else {}
    for index, url, variable in zip(remote, urls, variables, strict=True):
        if variable and not os.environ.get(variable):
            # The text is not repeated: the likeliest mistake is to give the key itself.
            raise InputError("--api-key-env takes the name of a variable that is set, such as OPENAI_API_KEY")
        found[index] = Endpoint.find(url, os.environ[variable] if variable else key)
    return [found.get(index) for index in range(len(job.policy))]


def _one_each(values: list[str], count: int, flag: str) -> list[str | None]:
    if len(values) > 1 and len(values) != count:
        raise InputError(f"give {flag} once, or once for each of the {count} openai: policies, not {len(values)} times")
    return [*values] if len(values) > 1 else [values[0] if values else None] * count


def policies_of(job: Job, endpoints: list[Endpoint | None], progress: Progress, roster: Roster) -> list[Policy]:
    pacer = Pacer(job.requests_per_minute) if job.requests_per_minute else None
    shared = job.model_dump(include={"timeout", "attempts", "price", "optional", "seed_turns"}, exclude_none=True)
    shared |= {"pacer": pacer, "on_retry": progress.retry}
    return [
        roster.policy(spec, job.sampling, **({"base_url": at.url, "api_key": at.key, **shared} if at else {}))
        for spec, at in zip(job.policy, endpoints, strict=True)
    ]


def _with_baselines(job: Job, deals: list[Deal], summary: Summary) -> Summary:
    if not (job.baselines and summary.episodes):
        return summary
    if len(job.policy) > 1:
        # The baselines take the models' seats beside the same bots. At a table of bots alone they take seat 0.
        seats = [seat if seat.kind == "bot" else Seat(MODEL_SEAT) for seat in job.seats]
        table = tuple(seats if MODEL_SEAT in seats else [Seat(MODEL_SEAT), *seats[1:]])
        deals = [replace(deal, seats=table) for deal in deals]
    summary = summary.model_copy(update={"baselines": baselines(deals, job.rotate_seats)})
    summary.write(job.out)
    return summary
