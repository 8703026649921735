"""The process behind `tracking`: `check` prints a verdict on the key, `follow FOLDER PID` logs a training folder."""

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
from itertools import groupby
from pathlib import Path
from typing import Any

import wandb

from mindgames.core.dialogue import NOT_MADE
from mindgames.core.episode import EPISODES_FILE, METRICS_FILE, ROLLOUTS_FOLDER, Episode
from mindgames.core.errors import InputError
from mindgames.core.files import read_json, write_whole
from mindgames.publishing import card
from mindgames.publishing.tracking import ABORT_SECONDS, artifact_name
from mindgames.publishing.wandb_run import start_run
from mindgames.reports.sources import stage_summaries
from mindgames.reports.transcripts import answers_of, call_line, new_messages
from mindgames.runs.folder import WANDB_FILE, TrainingFolder
from mindgames.runs.sections import Wandb
from mindgames.runtime.log import Log

STEP = "train/global_step"
POLL_SECONDS = 2.0
RECONNECT_SECONDS = 30.0
MAX_CELL_CHARS = 20_000
_TEXTS = ("prompt", "reasoning", "reply", "answers", "move", "error")
COLUMNS = ["step", "episode", "seed", "score", "turn", "seat", *_TEXTS, "reward"]


def _steps(log: Log) -> Iterator[dict[str, Any]]:
    while True:
        with suppress(InputError):  # a damaged line, which the log has passed
            yield from (record for record in log.records() if isinstance(record.get("step"), int))
            return


def _state_of(folder: Path) -> dict[str, Any]:
    """The folder's run, and the last step of each log that has been sent. A copied folder gets a run of its own."""
    stored, here = _stored_state(folder), {"folder": str(folder), "inode": folder.stat().st_ino}
    run_id, home = os.environ.get("WANDB_RUN_ID"), Path(stored.get("folder", folder))
    # A folder that was renamed keeps its inode, and one that was restored from a backup keeps its path.
    if home != folder and (stored["inode"] != here["inode"] or _stored_state(home).get("id") == stored["id"]):
        run_id, stored = None if run_id == stored["id"] else run_id, {}
    return {"version": 1, "id": run_id or uuid.uuid4().hex[:12], "metrics": -1, "rollouts": -1} | stored | here


def _stored_state(folder: Path) -> dict[str, Any]:
    return read_json(folder / WANDB_FILE) if os.path.isfile(folder / WANDB_FILE) else {}


class Uploader:
    """Sends each step once, though a resumed trainer cuts its logs short and plays their last steps again."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.state = folder, _state_of(folder)
        self._save()
        self.metrics, self.rollouts = Log(folder / METRICS_FILE), Log(folder / ROLLOUTS_FOLDER / EPISODES_FILE)
        self._whole_through = self.state["rollouts"]  # a step's episodes are written before its figures

    def _save(self, **logged_through: int) -> None:
        self.state |= logged_through
        write_whole(self.folder / WANDB_FILE, json.dumps(self.state) + "\n")

    def connect(self) -> Any:
        run = start_run(self.folder, "train", id=self.state["id"], resume="allow", allow_val_change=True)
        if recipe := card.public_recipe(TrainingFolder(self.folder)):
            run.config.update(recipe.model_dump(mode="json"), allow_val_change=True)
        run.define_metric("*", step_metric=STEP)
        return run

    def log_news(self, run: Any) -> None:
        for record in (record for record in _steps(self.metrics) if record["step"] > self.state["metrics"]):
            run.log(_named(record))
            self._save(metrics=record["step"])
        unsent = (record for record in _steps(self.rollouts) if record["step"] > self._whole_through)
        for step, records in groupby(unsent, key=lambda record: record["step"]):
            rows = [row for index, record in enumerate(records) for row in _turn_rows(Episode.from_dict(record), index)]
            run.log({STEP: step, "episodes": wandb.Table(columns=COLUMNS, data=rows)})
            self._save(rollouts=step)
        self._whole_through = max(self._whole_through, min(self.state["metrics"], self.state["rollouts"]))

    def log_results(self, run: Any, settings: Wandb, has_weights: bool, pushed_to: str | None) -> None:
        for stage, summary in stage_summaries(self.folder).items():
            figures = summary.model_dump(mode="json", include={"episodes", "score", "success", "reward"})
            run.summary.update({f"{stage}/{name}": value for name, value in figures.items()})
        if settings.artifact:
            name = artifact_name(settings.artifact_name, run.name)
            run.log_artifact(self._artifact(name, has_weights, pushed_to), aliases=list(settings.artifact_aliases))

    def _artifact(self, name: str, has_weights: bool, pushed_to: str | None) -> Any:
        artifact = wandb.Artifact(name, type="model", metadata={"hub": pushed_to} if pushed_to else None)
        evaluations = ("eval/**/summary.json", f"eval/**/{EPISODES_FILE}")
        records = (METRICS_FILE, f"{ROLLOUTS_FOLDER}/{EPISODES_FILE}", *evaluations)
        files = [file for pattern in (*records, "*.png") for file in self.folder.glob(pattern)]
        training = TrainingFolder(self.folder)
        for file in [*(card.model_files(training.model) if has_weights else ()), *files]:
            # Not staged or cached: either would copy the weights to the home folder, which is small on rented boxes.
            artifact.add_file(str(file), file.relative_to(self.folder).as_posix(), skip_cache=True, policy="immutable")
        with artifact.new_file(training.recipe.name, "w", encoding="utf-8") as recipe:
            recipe.write(card.recipe_text(training))
        return artifact


def _named(record: Mapping[str, Any]) -> dict[str, float]:
    figures = {STEP: record["step"]}
    for key, value in record.items():
        if isinstance(value, int | float) and key not in ("version", "step", "max_steps"):
            section = "eval" if key.startswith("eval_") else "time" if key.endswith("_seconds") else "train"
            figures[f"{section}/{key.removeprefix('eval_')}"] = value
    return figures


def _turn_rows(episode: Episode, index: int) -> Iterator[list[Any]]:
    for number, (turn, (_, new)) in enumerate(zip(episode.turns, new_messages(episode), strict=True)):
        # The rules open every prompt, so only the first turn shows them.
        shown = [message for message in new if number == 0 or message["role"] != "system"]
        prompt = "\n\n".join(str(message.get("content") or "") for message in shown)
        calls, rest = answers_of(episode, turn)
        answers = [f"{call_line(call)}\n→ {NOT_MADE if result is None else result}" for call, result, _ in calls]
        answers += [message["content"] for message in rest]
        texts = (prompt, turn.reply.reasoning, turn.reply.text, "\n\n".join(answers), turn.move, turn.error)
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
            uploader.log_results(run, Wandb(**order.pop("settings")), **order)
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
