import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from mindgames.core import InputError
from mindgames.publishing import tracking
from mindgames.publishing.publish import describe_services, published
from mindgames.publishing.tracking import Tracker, artifact_name, check_wandb
from mindgames.publishing.wandb_run import check_variables, start_run
from mindgames.runs.recipe import Recipe
from mindgames.runs.sections import Hub, Wandb
from tests.mint.running import mint_recipe
from tests.mint.running import train as train_on_mint
from tests.reports.scripted import Script, played
from tests.reports.talking import CALLS, GUESS, SUMS
from tests.training.finished_run import SECRET, append, finished_run, metrics_line, rollout_line
from tests.training.wandb_offline import environment, read_runs

KEY = "k" * 40
WANDB = Wandb(project="games")


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    for name, value in environment(tmp_path).items():
        monkeypatch.setenv(name, value)


@contextmanager
def online(monkeypatch, status, key=KEY):
    """Points the client at a W&B that gives every request this status, or with None never answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            body = {"data": {"viewer": {"id": "1", "entity": "me", "username": "me"}}} if status == 200 else {}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, socket.create_server(("127.0.0.1", 0)) as silent:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv(
            "WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port if status else silent.getsockname()[1]}"
        )
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_API_KEY", key)
        monkeypatch.setenv("WANDB_HTTP_TIMEOUT", "2")
        yield
        server.shutdown()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def logged_through(folder, step):
    state = folder / "wandb.json"
    return lambda: state.exists() and json.loads(state.read_text())["metrics"] == step


def scores(run):
    return [(row["train/global_step"], row["train/score"]) for row in run.history if "train/score" in row]


@pytest.mark.slow
def test_a_run_is_logged_and_resumes_as_the_same_run(tmp_path):
    folder = finished_run(tmp_path / "run", steps=2)
    metrics = folder / "metrics.jsonl"
    with pytest.raises(KeyboardInterrupt), Tracker(folder, Wandb(name="my run/1", artifact_aliases=["best"])):
        wait_for(logged_through(folder, 2))
        append(metrics, metrics_line(3, eval_score=7.5, warnings=["all groups tie"]))
        append(metrics, '{"step": 4, "sco')
        wait_for(logged_through(folder, 3))
        raise KeyboardInterrupt
    with Tracker(folder, Wandb(name="my run/1", artifact_aliases=["best"])) as tracker:
        wait_for(lambda: len(list(folder.glob("wandb/offline-run-*"))) == 2)
        metrics.write_text(metrics_line(1) + metrics_line(2) + metrics_line(3, score=30) + metrics_line(4))
        (folder / "rollouts/episodes.jsonl").write_text(
            "".join(map(rollout_line, (1, 2, 4))).replace("View 1", "Again")
        )
        assert tracker.finish() is None

    first, second = read_runs(folder)
    assert first.id == second.id == json.loads((folder / "wandb.json").read_text())["id"]
    assert (first.name, first.project, first.exit_code, second.exit_code) == ("my run/1", "mindgames", 1, 0)
    assert scores(first) == [(1, 1), (2, 2), (3, 3)]
    assert scores(second) == [(4, 4)]
    assert {"eval/score": 7.5, "time/rollout_seconds": 2.0, "train/tied_groups": 0.25}.items() <= first.history[
        -1
    ].items()
    assert second.config["game"] == "hanabi"
    assert second.summary["after/score"]["mean"] == 9.5

    (row,) = [row for row in second.history if "episodes.path" in row]
    turns = second.table(row, "episodes")
    assert [(t["step"], t["turn"], t["prompt"], t["reply"]) for t in turns] == [
        (4, 0, "Rules\n\nView 0", "<b>play 0</b>"),
        (4, 1, "Again", "<b>play 0</b>"),
    ]
    assert not [artifact for artifact in first.artifacts if artifact.type == "model"]
    (model,) = [artifact for artifact in second.artifacts if artifact.type == "model"]
    assert model.name == "my-run-1-ckpt"
    assert "best" in model.aliases
    assert sorted(entry.path for entry in model.manifest.contents) == [
        *("eval/after/episodes.jsonl", "eval/after/summary.json", "eval/before/episodes.jsonl"),
        *("eval/before/summary.json", "metrics.jsonl", "model/adapter_config.json"),
        *("model/adapter_model.safetensors", "model/tokenizer.json", "recipe.yaml", "rollouts/episodes.jsonl"),
    ]
    written = [
        file for root in (folder / "wandb", tmp_path / "wandb-home") for file in root.rglob("*") if file.is_file()
    ]
    assert not [file for file in written if SECRET.encode() in file.read_bytes()]


@pytest.mark.slow
def test_the_table_has_calls_with_their_results_and_each_message_once(tmp_path):
    folder = finished_run(tmp_path / "run", steps=1)
    tetris = played("tetris", 1, Script("left", "down " * 60), conversation=True)
    episodes = played(SUMS, 0, Script(*CALLS)), played(GUESS, 0, Script("1", "4")), tetris
    (folder / "rollouts/episodes.jsonl").write_text("".join(replace(e, step=1).to_json() + "\n" for e in episodes))
    with Tracker(folder, Wandb(artifact=False)) as tracker:
        assert tracker.finish() is None
    (run,) = read_runs(folder)
    rows = run.table(next(row for row in run.history if "episodes.path" in row), "episodes")
    assert [row["prompt"] for row in rows[:6]] == ["What is 2 and 3?", "", "", "", "Guess my number.", ""]
    assert rows[0]["answers"].endswith('add {"numbers": [2, 3]}\n→ 5')
    assert 'lookup {"key": "locked"}\n→ Error: that row is locked\n\n{oops\n→ Error: ' in rows[1]["answers"]
    assert [row["answers"] for row in rows[3:6]] == ["", "Not 1.\n\nOnce more.", "Right."]
    assert rows[7]["prompt"] == tetris.turns[1].messages[-1]["content"]


@pytest.mark.slow
def test_a_copy_of_a_folder_gets_a_run_of_its_own_and_a_moved_one_keeps_its_run(tmp_path):
    def follow(folder):
        with Tracker(folder, Wandb(artifact=False)) as tracker:
            assert tracker.finish() is None
        return read_runs(folder)[-1]

    first = follow(finished_run(tmp_path / "run", steps=2))
    copy = follow(shutil.copytree(tmp_path / "run", tmp_path / "copy", ignore=shutil.ignore_patterns("wandb")))
    assert copy.id != first.id and scores(copy) == scores(first) == [(1, 1), (2, 2)]
    moved = follow((tmp_path / "run").rename(tmp_path / "moved"))
    assert (moved.id, scores(moved)) == (first.id, [])


def test_the_push_does_not_wait_for_wandb(tmp_path, monkeypatch):
    order = []
    monkeypatch.setattr(tracking, "_CLIENT", (sys.executable, "-c", "import sys; sys.stdin.read(); sys.exit(1)"))
    monkeypatch.setattr("mindgames.publishing.hub.push_model", lambda *args: "an address")
    with published(WANDB, Hub(repo="me/model"), tmp_path, order.append):
        pass
    assert [line.split()[0] for line in order] == ["Pushed", "warning:"]


@pytest.mark.slow
def test_a_service_that_hangs_costs_only_the_deadline(tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "FINISH_SECONDS", 1)
    with online(monkeypatch, None), Tracker(finished_run(tmp_path / "run"), Wandb(artifact=False)) as tracker:
        client = psutil.Process(tracker._process.pid)
        wait_for(client.children)
        started = [client, *client.children()]
        assert "may lack part of this run" in tracker.finish()
    wait_for(lambda: not any(map(alive, started)))
    assert json.loads((tmp_path / "run/wandb.json").read_text())["metrics"] == -1  # the next start sends it all


@pytest.mark.slow
def test_a_killed_supervisor_leaves_no_client(tmp_path):
    folder = finished_run(tmp_path / "run", steps=1)
    program = (
        "import sys, pathlib, mindgames.publishing.tracking as t\n"
        "with t.Tracker(pathlib.Path(sys.argv[1]), t.Wandb()): input()"
    )
    with subprocess.Popen([sys.executable, "-c", program, folder], stdin=subprocess.PIPE) as supervisor:
        wait_for(logged_through(folder, 1))
        started = psutil.Process(supervisor.pid).children(recursive=True)
        supervisor.kill()
    wait_for(lambda: not any(map(alive, started)))
    assert read_runs(folder)[0].exit_code == 1


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_client_that_crashes_is_only_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "_CLIENT", (sys.executable, "-c", "raise SystemExit(1)"))
    with Tracker(tmp_path, Wandb()) as tracker:
        tracker._process.wait()
        assert "logs/wandb.log" in tracker.finish()


def test_offline_needs_no_key_and_a_wrong_mode_is_refused(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "Offline")
    assert check_wandb(WANDB) is None
    monkeypatch.setenv("WANDB_MODE", "ofline")
    with pytest.raises(InputError, match="WANDB_MODE=ofline"):
        check_wandb(WANDB)


@pytest.mark.slow
@pytest.mark.parametrize(("status", "key", "cause"), [(200, "", "needs a key"), (401, KEY, "rejected the key")])
def test_a_missing_or_rejected_key_is_refused(monkeypatch, status, key, cause):
    with online(monkeypatch, status, key), pytest.raises(InputError, match=cause):
        check_wandb(WANDB)


@pytest.mark.slow
def test_a_good_key_passes_and_an_outage_only_warns(monkeypatch):
    with online(monkeypatch, 200):
        assert check_wandb(WANDB) is None
    with online(monkeypatch, 503):
        assert "training goes on" in check_wandb(WANDB)


def described(**sections):
    lines = []
    recipe = Recipe(game="hanabi", **sections)
    describe_services(recipe.wandb, recipe.hub, Path("runs/my run"), lines.append)
    return lines


def test_the_services_are_described_without_their_clients_or_keys(monkeypatch):
    for client in ("wandb", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, client, None)
    assert described() == ["W&B: off", "Hub: nothing is pushed"]
    assert described(wandb={"project": "games"}, hub={"repo": "me/model"}) == [
        "W&B: project games, run my run, offline; artifact my-run-ckpt (latest, end)",
        "Hub: the model with its card, recipe and metrics goes to me/model (private)",
    ]
    variables = {"MODE": "", "ENTITY": "team", "NAME": "first", "API_KEY": KEY, "BASE_URL": f"http://me:{KEY}@lab.test"}
    for name, value in variables.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    wandb = {"project": "games", "artifact_name": "a/b", "artifact_aliases": ["best"]}
    assert described(wandb=wandb, hub={"repo": "model", "private": False}) == [
        "W&B: project team/games, run first, online, server lab.test; artifact a-b (best, latest)",
        "Hub: the model with its card, recipe and metrics goes to model in the token's account (public)",
    ]
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert described(wandb=wandb)[0] == "W&B: disabled by WANDB_MODE"


@pytest.mark.parametrize(
    ("sections", "variables", "setting"),
    [
        ({"wandb": {"project": "a/b"}}, {}, "wandb.project"),
        ({"wandb": {"project": "a/b"}}, {"WANDB_PROJECT": "a/b"}, "WANDB_PROJECT"),
        ({"wandb": {"project": "a", "artifact_aliases": ["v:1"]}}, {}, "wandb.artifact_aliases"),
        ({"wandb": {"project": "a"}}, {"WANDB_RUN_ID": "a#1"}, "WANDB_RUN_ID"),
        ({"wandb": {"project": "a"}}, {"WANDB_BASE_URL": f"me:{KEY}@lab.test"}, "WANDB_BASE_URL"),
        ({"hub": {"repo": "a/b/c"}}, {}, "hub.repo"),
    ],
)
def test_a_bad_name_is_refused_by_its_setting(monkeypatch, sections, variables, setting):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=f"^{setting}") as refusal:
        described(**sections)
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize(("name", "value"), [("RESUME", "true"), ("SILENT", "very"), ("API_KEY", f" {KEY}")])
def test_any_variable_that_would_keep_the_client_from_logging_is_refused(monkeypatch, name, value):
    monkeypatch.setenv(f"WANDB_{name}", value)
    with pytest.raises(InputError, match=f"^WANDB_{name}: ") as refusal:
        check_wandb(WANDB)
    assert KEY not in str(refusal.value)


def test_settings_that_never_reach_the_client_are_not_checked(monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "a/b")
    monkeypatch.setenv("WANDB_RUN_ID", "")
    assert described()[0] == "W&B: off"
    assert check_wandb(Wandb(project="games", artifact=False, artifact_aliases=("v:1",))) is None


def test_mint_and_reports_check_the_same_names(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    train_on_mint(mint_recipe("hanabi", wandb=dict(WANDB)), tmp_path / "run", dry_run=True)
    assert "project games, run run, offline; no artifact" in capsys.readouterr().out
    with pytest.raises(InputError, match="wandb.project"):
        train_on_mint(mint_recipe("hanabi", wandb={"project": "a/b"}), tmp_path / "run", dry_run=True)
    monkeypatch.setenv("WANDB_PROJECT", "a/b")
    with pytest.raises(InputError, match="WANDB_PROJECT"):
        start_run(tmp_path, "report")


NAMES = [
    *("", " ", "games", " a", "a\n", "café", "a,,b", "a--b", "a..b", "a.git", "-a", "a.", "_a_", "/a", "a/", "a/b/c"),
    *(f"a{mark}b" for mark in " /\\#?%:;,'\"@.-_"),
    *("n" * length for length in (64, 65, 96, 97, 128, 129)),
    "n" * 97 + "/a",
]
ADDRESSES = [
    scheme + place
    for scheme in ("https://", "http://", "ftp://", "https:/", " https://", "")
    for place in (
        *("", "lab.test", "lab.test:8080/", "lab.test:port", "me:word@lab.test", "lab test", "[::1]", "[::1"),
        *("wandb.ai", "wandb.ai/me", "app.wandb.ai", "api.wandb.ai", "api.qa.wandb.ai", "api.forge.coreweave.com"),
        *("forge.coreweave.com", "qa.forge.coreweave.com/api/wandb/", "forge.coreweave.com:8/api/wandb"),
    )
]


def accepts(refusals, call, *arguments, **named):
    try:
        call(*arguments, **named)
    except refusals:
        return False
    return True


@pytest.mark.slow
def test_the_clients_accept_the_same_names():
    import wandb
    from huggingface_hub.utils import validate_repo_id
    from wandb.sdk.artifacts._validators import validate_aliases

    cases = [{f"WANDB_{key}": name} for key in ("PROJECT", "ENTITY", "NAME", "RUN_ID", "TAGS") for name in NAMES]
    cases += [{"WANDB_MODE": mode} for mode in ("online", "offline", "disabled", "shared", "dryrun", "run", "off", "")]
    cases += [{"WANDB_BASE_URL": address} for address in ADDRESSES]
    for variables in cases:
        theirs = accepts((ValueError, wandb.Error), wandb.Settings().update_from_env_vars, variables)
        assert accepts(InputError, check_variables, variables) == theirs, variables
    for name in filter(None, NAMES):
        ours = accepts(InputError, check_wandb, Wandb(project="games", artifact_aliases=(name,)))
        assert ours == accepts(ValueError, validate_aliases, [name]), name
        ours = accepts(InputError, described, hub={"repo": name})
        assert ours == accepts(ValueError, validate_repo_id, name.strip()), name
        wandb.Artifact(artifact_name(name, "run"), type="model")
