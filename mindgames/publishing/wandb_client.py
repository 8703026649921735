"""The process behind `tracking`: `check` prints a verdict on the key, `follow FOLDER PID` logs a training folder."""

import hashlib
import json
import os
import re
import signal
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

import wandb

from mindgames.core.episode import EPISODES_FILE, METRICS_FILE, ROLLOUTS_FOLDER, Episode
from mindgames.core.errors import InputError
from mindgames.core.files import read_json, write_whole
from mindgames.publishing import card
from mindgames.publishing.settings import Wandb
from mindgames.publishing.tracking import ABORT_SECONDS, artifact_name
from mindgames.publishing.wandb_run import start_run
from mindgames.reports.sources import stage_summaries
from mindgames.runtime.log import Log

STATE_FILE = "wandb.json"
STEP = "train/global_step"
POLL_SECONDS = 2.0
RECONNECT_SECONDS = 30.0
MAX_CELL_CHARS = 20_000
_TEXTS = ("prompt", "reasoning", "reply", "move", "error")
COLUMNS = ["step", "episode", "seed", "score", "turn", "seat", *_TEXTS, "reward"]


class Unsent:
    """The records of a log, each once, even if a resumed trainer rewrites the log without its last steps."""

    def __init__(self, path: Path, sent_through: int) -> None:
        self._log = Log(path)
        self._seen = set(map(_digest, takewhile(lambda record: record["step"] <= sent_through, _steps(Log(path)))))

    def records(self) -> Iterator[dict[str, Any]]:
        for record in _steps(self._log):
            if (digest := _digest(record)) not in self._seen:
                self._seen.add(digest)
                yield record


def _steps(log: Log) -> Iterator[dict[str, Any]]:
    while True:
        with suppress(InputError):  # a damaged line, which the log has passed
            yield from (record for record in log.records() if isinstance(record.get("step"), int))
            return


def _digest(record: Mapping[str, Any]) -> bytes:
    return hashlib.sha256(json.dumps(record).encode()).digest()


class Uploader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        file = folder / STATE_FILE
        run_id = os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:12]
        new: dict[str, Any] = {"version": 1, "id": run_id, "metrics": -1, "rollouts": -1}
        self.state = new | (read_json(file) if file.is_file() else {})
        self._save()
        self.metrics = Unsent(folder / METRICS_FILE, self.state["metrics"])
        self.rollouts = Unsent(folder / ROLLOUTS_FOLDER / EPISODES_FILE, self.state["rollouts"])

    def _save(self, **logged_through: int) -> None:
        self.state |= logged_through
        write_whole(self.folder / STATE_FILE, json.dumps(self.state) + "\n")

    def connect(self) -> Any:
        run = start_run(self.folder, "train", id=self.state["id"], resume="allow", allow_val_change=True)
        run.config.update(card.recipe_values(self.folder), allow_val_change=True)
        run.define_metric("*", step_metric=STEP)
        return run

    def log_news(self, run: Any) -> None:
        for record in self.metrics.records():
            run.log(_named(record))
            self._save(metrics=record["step"])
        for step, records in groupby(self.rollouts.records(), key=lambda record: record["step"]):
            rows = [row for index, record in enumerate(records) for row in _turn_rows(Episode.from_dict(record), index)]
            run.log({STEP: step, "episodes": wandb.Table(columns=COLUMNS, data=rows)})
            self._save(rollouts=step)

    def log_results(self, run: Any, settings: Wandb) -> None:
        for stage, summary in stage_summaries(self.folder).items():
            figures = summary.model_dump(mode="json", include={"episodes", "score", "success", "reward"})
            run.summary.update({f"{stage}/{name}": value for name, value in figures.items()})
        if settings.artifact:
            name = artifact_name(settings.artifact_name, run.name)
            run.log_artifact(self._artifact(name), aliases=list(settings.artifact_aliases))

    def _artifact(self, name: str) -> Any:
        artifact = wandb.Artifact(name, type="model")
        evaluations = ("eval/**/summary.json", f"eval/**/{EPISODES_FILE}")
        records = (METRICS_FILE, f"{ROLLOUTS_FOLDER}/{EPISODES_FILE}", *evaluations)
        files = [file for pattern in (*records, "*.png") for file in self.folder.glob(pattern)]
        for file in [*card.model_files(self.folder), *files]:
            # Not staged or cached: either would copy the weights to the home folder, which is small on rented boxes.
            artifact.add_file(str(file), file.relative_to(self.folder).as_posix(), skip_cache=True, policy="immutable")
        with artifact.new_file(card.RECIPE_FILE, "w", encoding="utf-8") as recipe:
            recipe.write(card.recipe_text(self.folder))
        return artifact


def _named(record: Mapping[str, Any]) -> dict[str, float]:
    figures = {STEP: record["step"]}
    for key, value in record.items():
        if isinstance(value, int | float) and key not in ("version", "step", "max_steps"):
            section = "eval" if key.startswith("eval_") else "time" if key.endswith("_seconds") else "train"
            figures[f"{section}/{key.removeprefix('eval_')}"] = value
    return figures


def _turn_rows(episode: Episode, index: int) -> Iterator[list[Any]]:
    for number, turn in enumerate(episode.turns):
        # The rules open every prompt, so only the first turn shows them.
        shown = [message for message in turn.messages if number == 0 or message["role"] != "system"]
        prompt = "\n\n".join(str(message.get("content") or "") for message in shown)
        texts = (prompt, turn.reply.reasoning, turn.reply.text, turn.move, turn.error)
        place = [episode.step, index, str(episode.seed), episode.own.score, number, turn.seat]
        yield [*place, *(_clip(text or "") for text in texts), turn.rewards[turn.seat]]


def _clip(text: str) -> str:
    half = MAX_CELL_CHARS // 2
    clipped = text if len(text) <= MAX_CELL_CHARS else f"{text[:half]}\n[…]\n{text[-half:]}"
    return clipped.encode(errors="replace").decode()


def follow(folder: Path, supervisor: int) -> int:
    uploader = Uploader(folder)
    ended = threading.Event()
    order: dict[str, Any] = {}

    def listen() -> None:
        order.update(json.loads(sys.stdin.read() or "{}"))
        ended.set()
        while os.getppid() == supervisor:
            time.sleep(0.5)
        time.sleep(ABORT_SECONDS)  # the supervisor was killed, so nobody else will enforce a deadline
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    run, whole, last_try = None, True, False
    while not last_try:
        last_try = ended.is_set()
        try:
            run = run or uploader.connect()
            uploader.log_news(run)
        except Exception:
            traceback.print_exc()
            whole = whole and run is None  # a late connection catches up; a failed record is skipped
        ended.wait(POLL_SECONDS if run else RECONNECT_SECONDS)
    if run is None:
        return 1
    try:
        if order:
            uploader.log_results(run, Wandb(**order))
    finally:
        run.finish(exit_code=0 if order else 1)
    return 0 if whole else 1


def check() -> str:
    try:
        return "accepted" if wandb.login(prompt=False, verify=True) else "missing"
    except wandb.errors.AuthenticationError as error:
        print(error, file=sys.stderr)
        # The client raises this for an outage too, and only the wording tells them apart.
        return "rejected" if re.search(r"\b40[13]\b|invalid|API key", str(error), re.IGNORECASE) else "unreachable"


if __name__ == "__main__":
    if sys.argv[1] == "check":
        print(check())
    else:
        sys.exit(follow(Path(sys.argv[2]), int(sys.argv[3])))
