"""All that `mindgames eval` is asked to do, checked before any of it starts."""

import asyncio
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, cycle, islice, repeat
from typing import Any, Literal

from mindgames.core import MODEL_SEAT, Deal, InputError, Outage, Policy, Roster, Sampling, Seat, each_kind
from mindgames.core.deal import seeded
from mindgames.core.errors import Settings
from mindgames.core.identity import adjustable, same_file
from mindgames.core.registry import canonical_name, game_file
from mindgames.datasets.files import read_deals
from mindgames.datasets.mixes import deals_left, standard_deals
from mindgames.datasets.rows import is_conversation
from mindgames.environments.probe import probe, to_probe
from mindgames.environments.rows import are_questions
from mindgames.evaluation.baselines import baselines
from mindgames.evaluation.options import EPISODES, MAX_EPISODES, JobOptions
from mindgames.evaluation.plan import dealt, options_of
from mindgames.evaluation.progress import Progress
from mindgames.evaluation.run import Unfinished, evaluate
from mindgames.evaluation.summary import Summary, read_summary
from mindgames.policies.local import LocalModel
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
    def has_human(self) -> bool:
        return any(seat.kind == "human" for seat in self.seats)

    @property
    def guests(self) -> list[Seat]:
        """The further models that the rows seat. The options apply to each as to one more `--policy`."""
        rows = self.rows if len(self.policy) == 1 else []
        return list(dict.fromkeys(guest for row in rows for guest in row.guests if guest not in self.seats))

    @cached_property
    def rows(self) -> list[Deal]:
        """The dataset's deals, or a training run's held-out ones. They are read once, since a dataset may be a pipe."""
        given = Deal(canonical_name(self.game or ""), options=self.options)
        rows = read_deals(self.dataset, given) if self.dataset else self.held_out
        if self.dataset and self.game is not None:
            rows = [row for row in rows if same_file(row.game, given.game)]
            if not rows:
                raise InputError(f"{self.dataset} has no row of the game {self.game!r}")
        return rows

    @cached_property
    def deals_left(self) -> int | None:
        """How many deals the game has from `seed` on. None if they are endless."""
        return deals_left(self.game, self.seed, self.options) if self.game and not self.dataset else None

    @property
    def remarks(self) -> list[str]:
        if self.deals_left and self.episodes and self.episodes > self.deals_left:
            found = f"{self.game} has only {self.deals_left:,} deals from seed {self.seed} on, not {self.episodes:,}"
            return [f"{found}. None is dealt twice; --repeats plays each several times."]
        return []

    def deals(self) -> Iterator[Deal]:
        """The deals to play, made as they are read. Too many are refused at once."""
        rows = self._dataset_deals(self.rows) if self.rows else None
        count = len(rows) if rows else self.episodes or self.deals_left or EPISODES
        count = min(count, self.deals_left or count)
        if count * self.repeats > MAX_EPISODES:
            raise InputError(f"{count:,} deals of {self.repeats} repeats pass the limit of {MAX_EPISODES:,} episodes")
        return iter(rows) if rows else self._standard_deals(count)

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
        endless = self.episodes and all(row.seed is None for row in rows) and not are_questions(rows)
        chosen = islice(cycle(rows) if endless else rows, self.episodes)
        return [replace(deal, options=deal.options | self.options) for deal in seeded(chosen, self.seed)]


class Lineup:
    """Who plays a job, and where the requests of each go. Nothing is started, and a dry run needs no key."""

    def __init__(self, job: Job, seats: list[Seat], say: Callable[[str], None] = print, dry_run: bool = False) -> None:
        self._job, self.seats = job, seats
        self.server = self._server(say)
        self._endpoints = self._find_endpoints(key="unused" if dry_run else None)

    def policies(self, roster: Roster, progress: Progress, load: bool) -> list[Policy]:
        """A policy for each seat. Without `load`, a local model's weights stay on the disk."""
        job = self._job
        pacer = Pacer(job.requests_per_minute) if job.requests_per_minute else None
        shared = job.model_dump(include={"timeout", "attempts", "price", "optional", "seed_turns"}, exclude_none=True)
        shared |= {"pacer": pacer, "on_retry": progress.retry}

        def policy(seat: Seat, at: Endpoint | None) -> Policy:
            if seat.kind == "hf" and seat.name and not load:
                return LocalModel(seat, job.sampling)
            if not at:
                return roster.policy(seat, job.sampling)
            by_ids = bool(self.server and seat.name == self.server.model and self._serves_by_ids)
            return roster.policy(seat, job.sampling, base_url=at.url, api_key=at.key, by_ids=by_ids, **shared)

        return list(map(policy, self.seats, self._endpoints))

    @cached_property
    def _serves_by_ids(self) -> bool:
        """Whether the served model gets token ids. vLLM's chat API drops some models' tools, and earlier reasoning."""
        if not self.server or self.server.has_own_chat:
            return False
        games = map(dealt, each_kind(islice(self._job.deals(), _DEALS_AT_ONCE)))
        return any(game and is_conversation(game) for game in games)

    def settings(self, first: Deal, table: Sequence[int]) -> dict[str, Any]:
        """What a table's folder must match. Deals are checked one by one; the first lets a refusal name an option."""
        given = options_of(first, dealt(first))
        options = given.model_dump(mode="json", exclude_none=True, exclude=adjustable(type(given)))
        settings: dict[str, Any] = {"game": canonical_name(first.game), "seed": first.seed, "options": options}
        if any(self.seats[player].kind not in ("bot", "human") for player in table):
            identities = [at and at.identity for at in (self._endpoints[player] for player in table)]
            settings |= self._job.sampling.model_dump(mode="json") | {"endpoints": identities}
        return settings

    def requests_lines(self) -> list[str]:
        lines = [f"Would start: {shlex.join(self.server.command)}"] if self.server else []
        if self._serves_by_ids:
            lines.append("The served model gets its prompts as `hf:` writes them")
        return lines + [f"Would send requests to {endpoint}" for endpoint in dict.fromkeys(self._endpoints) if endpoint]

    def _server(self, say: Callable[[str], None]) -> VllmServer | None:
        """The server that --serve starts, for the first `openai:` policy."""
        job = self._job
        if not job.serve:
            if unused := sorted(job.model_fields_set & {"vllm_flags", "vllm_log", "host", "port", "restarts"}):
                raise InputError(f"--{unused[0].replace('_', '-')} is for the server that --serve starts; add --serve")
            return None
        model = next((seat.name for seat in self.seats if seat.kind == "openai"), None)
        if model is None:
            raise InputError("--serve needs the model to serve, as in --policy openai:Qwen/Qwen3-8B")
        try:
            flags = shlex.split(job.vllm_flags)
        except ValueError as error:
            raise InputError(f"--vllm-flags: {error}") from None
        log, key = job.vllm_log or job.out / "vllm.log", os.environ.get("VLLM_API_KEY", "")
        return VllmServer(model, log, flags, job.host, job.port or 0, key, job.restarts, say=say)

    def _find_endpoints(self, key: str | None) -> list[Endpoint | None]:
        """Each seat's endpoint. A URL or a key is given once, or once for each `openai:` policy not served here."""
        server, names = self.server, {i: seat.name for i, seat in enumerate(self.seats) if seat.kind == "openai"}
        remote = [index for index, name in names.items() if not (server and name == server.model)]
        urls = _one_each(self._job.base_url, len(remote), "--base-url")
        variables = _one_each(self._job.api_key_env, len(remote), "--api-key-env")
        found = {index: Endpoint(server.base_url, server.api_key) for index in names} if server else {}
        for index, url, variable in zip(remote, urls, variables, strict=True):
            if variable and not os.environ.get(variable):
                # The text is not repeated: the likeliest mistake is to give the key itself.
                raise InputError("--api-key-env takes the name of a variable that is set, such as OPENAI_API_KEY")
            found[index] = Endpoint.find(url, os.environ[variable] if variable else key)
        return [found.get(index) for index in range(len(self.seats))]


def _one_each(values: list[str], count: int, flag: str) -> list[str | None]:
    if len(values) > 1 and len(values) != count:
        raise InputError(f"give {flag} once, or once for each of the {count} openai: policies, not {len(values)} times")
    return [*values] if len(values) > 1 else [values[0] if values else None] * count


def describe(job: Job) -> str:
    """What `run_job` would do, or its refusal. This needs no key, writes nothing, and asks no model or endpoint."""
    deals = list(job.deals())
    if not any(map(dealt, deals)):
        deals[0].make()
    lineup = Lineup(job, job.seats + job.guests, dry_run=True)
    total = asyncio.run(_evaluate(job, lineup, iter(deals), Progress(), dry_run=True)).unplayed
    games = ", ".join(sorted({deal.game for deal in deals}))
    lines = [f"Would play {total:,} episodes of {games} with {' + '.join(job.policy)} into {job.out}"]
    lines += [f"The rows also seat {guest}" for guest in job.guests]
    return "\n".join(lines + job.remarks + lineup.requests_lines())


def run_job(job: Job, progress: Progress, say: Callable[[str], None]) -> Summary:
    """Evaluate, then add the baselines to the summary. Raises `Unfinished` as `evaluate` does."""
    deals = job.deals()
    for remark in job.remarks:
        say(remark)
    opening, lineup = list(islice(deals, BASELINE_DEALS)), Lineup(job, job.seats + job.guests, say)
    notes, played = _look_ahead(job, lineup, opening, say)
    try:
        summary = asyncio.run(_evaluate(job, lineup, chain(opening, deals), progress, notes=notes))
    except Unfinished as unfinished:
        unfinished.result = _with_baselines(job, opening, unfinished.result, {})
        raise
    return _with_baselines(job, opening, summary, played)


def _look_ahead(
    job: Job, lineup: Lineup, opening: list[Deal], say: Callable[[str], None]
) -> tuple[list[str], dict[str, Summary]]:
    """Probe an environment before a model is loaded. Returns the probe's notes, and a finished folder's baselines."""
    # All the rows tell whether they are questions, however few of them are played.
    games = {deal.game for deal in (job.deals() if job.rows else ())}
    deals = [replace(row, options=row.options | job.options) for row in job.rows if row.game in games] or opening
    if not to_probe(deals):
        return [], {}
    asyncio.run(_evaluate(job, lineup, job.deals(), ahead := Progress(), dry_run=True))
    if ahead.left:
        at_once = 1 if job.has_human else min(job.workers, ahead.left)
        return probe(deals, at_once, lambda line: say(f"warning: {line}")), {}
    with suppress(InputError, OSError):
        played = read_summary(job.out).baselines
        return [], {bot: each for bot, each in played.items() if each.episodes + each.failed == len(opening)}
    return [], {}


async def _evaluate(
    job: Job,
    lineup: Lineup,
    deals: Iterator[Deal],
    progress: Progress,
    dry_run: bool = False,
    notes: Sequence[str] = (),
) -> Summary:
    first, guests = next(deals), {"guests": job.guests} if job.guests else {}
    async with Roster() as roster:
        policies = lineup.policies(roster, progress, load=not dry_run)
        # A seat that names one of the job's policies gets it as the job made it: its sampling, endpoint and price.
        roster.host = dict(zip(lineup.seats, policies, strict=True)).get
        return await evaluate(
            chain([first], deals),
            policies[: len(job.policy)],
            job.out,
            workers=1 if job.has_human else job.workers,
            repeats=job.repeats,
            settings=guests | lineup.settings(first, range(len(policies))),
            system_prompt=job.system_prompt,
            max_cost=job.max_cost,
            price=job.price,
            notes=notes,
            progress=progress,
            server=lineup.server,
            roster=roster,
            rotate_seats=job.rotate_seats,
            dry_run=dry_run,
        )


def _with_baselines(job: Job, deals: list[Deal], summary: Summary, played: dict[str, Summary]) -> Summary:
    if not (job.baselines and summary.episodes):
        return summary
    if len(job.policy) > 1:
        # The baselines take the models' seats beside the same bots. At a table of bots alone they take seat 0.
        seats = [seat if seat.kind == "bot" else Seat(MODEL_SEAT) for seat in job.seats]
        table = tuple(seats if MODEL_SEAT in seats else [Seat(MODEL_SEAT), *seats[1:]])
        deals = [replace(deal, seats=table) for deal in deals]
    try:
        summary = summary.model_copy(update={"baselines": played or baselines(deals, job.rotate_seats)})
    except Outage as outage:
        summary = summary.model_copy(update={"notes": [*summary.notes, f"no baselines were played: {outage}"]})
    summary.write(job.out)
    return summary
