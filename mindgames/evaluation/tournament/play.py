"""Playing a tournament. Each seating is an evaluation in a folder of its own, and the same workers play them all."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from mindgames.core import InputError, Policy, Roster, each_kind
from mindgames.core.episode import EPISODES_FILE, METRICS_FILE
from mindgames.core.identity import short_name
from mindgames.core.registry import canonical_name
from mindgames.evaluation.fingerprints import fingerprints
from mindgames.evaluation.folder import TOURNAMENT_FILE, EvaluationFolder, check_free, held
from mindgames.evaluation.job import Job, Lineup
from mindgames.evaluation.options import MAX_EPISODES
from mindgames.evaluation.plan import Plan, dealt
from mindgames.evaluation.progress import Progress
from mindgames.evaluation.run import Evaluation, Unfinished, local_models, recall
from mindgames.evaluation.tournament.players import players_of
from mindgames.evaluation.tournament.schedule import GAMES_FOLDER, Seating, folder_name, in_turn, seatings, stages
from mindgames.evaluation.tournament.scorebook import Scorebook
from mindgames.evaluation.tournament.standings import RateBy, Standings, Table, read_standings
from mindgames.evaluation.workers import work_through
from mindgames.policies.bot import check_table
from mindgames.policies.local import LocalModel
from mindgames.rl.budget import Budget
from mindgames.runtime.vllm_server import VllmServer


class Tournament:
    """The job's policies are the players. Making one checks them and the deals, but writes and loads nothing."""

    def __init__(self, job: Job, rate_by: RateBy | None = None) -> None:
        self._job, self._rate_by, self._names = job, rate_by, players_of(job.policy)
        self._deals = [replace(deal, seats=()) for deal in job.deals()]
        kinds = each_kind(self._deals)
        self._game = next(filter(None, map(dealt, self._deals)), None) or self._deals[0].make()
        games = {(game.name, game.seats) for game in [self._game, *filter(None, map(dealt, kinds))]}
        if len(games) > 1:
            found = ", ".join(f"{name} with {seats}" for name, seats in sorted(games)[:4])
            raise InputError(f"a tournament is of one game with one number of seats, but the deals hold {found}")
        if self._game.seats < 2:
            raise InputError(f"{self._game.name} has one seat; use `mindgames eval` and `mindgames compare` for it")
        if rate_by == "score" and not self._game.competitive:
            raise InputError(f"--rate-by is for competitive games, and {self._game.name} is not one")
        self._tables = seatings(len(self._names), self._game.seats, self_play=not self._game.competitive)
        self._total = len(self._tables) * len(self._deals) * job.repeats
        if self._total > MAX_EPISODES:
            raise InputError(f"that would be {self._total:,} episodes, and the limit is {MAX_EPISODES:,}")
        if any((job.out / file).exists() for file in (EPISODES_FILE, METRICS_FILE)):
            raise InputError(
                f"{job.out} holds an evaluation or a training run; give the tournament a folder of its own"
            )
        if (job.out / TOURNAMENT_FILE).is_file():
            # A tournament of another game may share no seating with this one, so no seating's folder would object.
            former, game = read_standings(job.out), short_name(canonical_name(self._game.name))
            if former.episodes and (short_name(former.game), former.seats) != (game, self._game.seats):
                found = f"{former.game} with {former.seats} seats"
                raise InputError(f"{job.out} holds a tournament of {found}; use another folder")

    def describe(self) -> str:
        lineup, progress = Lineup(self._job, self._names, dry_run=True), Progress()
        runs = self._evaluations(lineup, lineup.policies(Roster(), progress, load=False), progress)
        check_free(self._job.out)
        for run in runs.values():
            run.check()
        size = f"{self._total:,} episodes of {self._game.name} in {len(self._tables):,} seatings"
        lines = [f"Would play {size} into {self._job.out}, among:", *(f"  {name}" for name in self._names)]
        return "\n".join(lines + self._job.remarks + lineup.requests_lines())

    def play(self, progress: Progress, say: Callable[[str], None] = print) -> Standings:
        """Write and return the standings. Raises `Unfinished` unless every game has finished."""
        for remark in self._job.remarks:
            say(remark)
        progress.budget = Budget(cap=self._job.max_cost, price=self._job.price)
        return asyncio.run(self._play(Lineup(self._job, self._names, say), progress))

    async def _play(self, lineup: Lineup, progress: Progress) -> Standings:
        job, server = self._job, lineup.server
        book = Scorebook(self._names, self._tables, self._game.competitive, self._rate_by)
        async with Roster() as roster:
            players = lineup.policies(roster, progress, load=False)
            runs = self._evaluations(lineup, players, progress)
            with held(job.out), ExitStack() as stack:
                for table, run in runs.items():
                    run.on_episode = partial(book.add, table)
                    stack.enter_context(run.opened())
                self._count_former_players(runs, progress)
                standings = self._write(runs, progress, book)
                if progress.left:
                    for number in sorted({number for table, run in runs.items() if run.left for number in table}):
                        if isinstance(player := players[number], LocalModel):
                            player.prepare()
                    try:
                        work = partial(_play_stages, runs, players, job.workers, progress)
                        await (server.serve(work) if server else work())
                    finally:
                        standings = self._write(runs, progress, book)
        if progress.left:
            raise Unfinished(progress, standings)
        return standings

    def _evaluations(self, lineup: Lineup, players: Sequence[Policy], progress: Progress) -> dict[Seating, Evaluation]:
        for player in players:
            check_table(self._game, [player])
        job, files, runs = self._job, [self._files(name, lineup.server) for name in self._names], {}
        for table in self._tables:
            seated = [players[player] for player in table]
            folder = EvaluationFolder(job.out / GAMES_FOLDER / folder_name([each.name for each in seated]), lock=False)
            plan, settings = Plan(self._deals, job.repeats, seated), lineup.settings(self._deals[0], table)
            digests = {name: digest for player in table for name, digest in files[player].items()}
            runs[table] = Evaluation(folder, plan, seated, progress, settings, digests, job.system_prompt)
        return runs

    def _files(self, name: str, server: VllmServer | None) -> dict[str, str]:
        served = server if server and name == f"openai:{server.model}" else None
        return fingerprints(self._deals[:1], local_models([name], served))

    def _count_former_players(self, runs: dict[Seating, Evaluation], progress: Progress) -> None:
        """Count what the games of players who have left cost. They are in no figure, but the cap covers the folder."""
        ours = {run.folder.path for run in runs.values()}
        for file in (self._job.out / GAMES_FOLDER).glob(f"*/{EPISODES_FILE}"):
            if file.parent not in ours:
                for _ in recall(EvaluationFolder(file.parent), Budget(file.parent, part_of=progress.budget), progress):
                    pass

    def _write(self, runs: dict[Seating, Evaluation], progress: Progress, book: Scorebook) -> Standings:
        players, pairs, rate_by = book.figures()
        standings = Standings(
            version=1,
            game=canonical_name(self._game.name),
            competitive=self._game.competitive,
            rate_by=rate_by,
            seats=self._game.seats,
            deals=len(self._deals),
            episodes=progress.finished,
            planned=progress.total,
            failed=progress.failed,
            spent=progress.budget.spent(),
            notes=list(dict.fromkeys(note for run in runs.values() for note in run.notes)),
            players=players,
            pairs=pairs,
            tables=[Table(seats=list(t), folder=f"{GAMES_FOLDER}/{run.folder.path.name}") for t, run in runs.items()],
        )
        standings.write(self._job.out)
        return standings


async def _play_stages(
    runs: dict[Seating, Evaluation], players: Sequence[Policy], workers: int, progress: Progress
) -> None:
    local = {number: player for number, player in enumerate(players) if isinstance(player, LocalModel)}
    progress.start()
    for needed, tables in stages((table for table, run in runs.items() if run.left), local):
        for number in local.keys() - needed:
            local[number].unload()
        for number in needed:
            local[number].load()
        await work_through(in_turn(runs[table].attempts() for table in tables), workers, progress)
        if progress.budget.stopped:
            return
