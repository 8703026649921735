"""The API launcher, as a user runs it, against an endpoint that fails and a process that is killed."""

import json
import os
import random
import subprocess
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from mindgames.core import read_episodes
from tests.evaluation.endpoint import PROMPT, TEMPORARY, Endpoint, completion

LAUNCHER = Path(__file__).parents[2] / "tools/rollout/run_hanabi_qwen3_235b_thinking_parallel.sh"
KEY = "sk-or-v1-0123456789abcdef"
WORKERS = 50


def player(request):
    """Its reply depends on the prompt alone. Now and then it rambles, or thinks until its budget is gone."""
    rng = random.Random(request[PROMPT])
    moves = request[PROMPT].rpartition("Legal moves: ")[2].splitlines()[0].split(", ")
    if rng.random() < 0.03:
        return rng.choice([completion(None, "length", reasoning="play 0"), completion("Hmm.")])
    return completion(rng.choice(moves), reasoning="Any move will do.")


def launch(endpoint, out):
    variables = {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": KEY, "OUT_ROOT": str(out), "SUMMARIZE": "0"}
    variables |= {"EPISODES": "100", "WORKERS": str(WORKERS)}
    return subprocess.Popen(["bash", LAUNCHER, "--timeout", "2"], env=os.environ | variables, cwd=out.parent)


def without_usage(out):
    """Retries add to a turn's bill and time, and to nothing else."""
    return [
        replace(episode, turns=[replace(turn, reply=replace(turn.reply, usage=None)) for turn in episode.turns])
        for episode in sorted(read_episodes(out), key=lambda episode: episode.seed)
    ]


@pytest.mark.slow
def test_failures_and_two_kills_change_no_episode(tmp_path):
    rng, faults = random.Random(0), Counter()

    def unreliable(request):
        if rng.random() >= 0.3 or endpoint.prompts[request[PROMPT]] > 2:  # longer streaks only add backoff
            return player(request)
        faults[name := rng.choice(list(TEMPORARY))] += 1
        return TEMPORARY[name](request)

    with Endpoint(player) as endpoint:
        assert launch(endpoint, tmp_path / "clean").wait() == 0
    clean, out = without_usage(tmp_path / "clean"), tmp_path / "rough"
    turns = sum(len(episode.turns) for episode in clean)

    with Endpoint(unreliable) as endpoint:
        for share in (0.3, 0.7):
            with launch(endpoint, out) as process:
                while len(endpoint.bodies) - faults.total() < share * turns:
                    assert process.poll() is None
                    time.sleep(0.02)
                process.kill()
            assert any((out / "unfinished").iterdir())
            with (out / "episodes.jsonl").open("a") as file:
                file.write('{"version":1,"game":"han')
        assert launch(endpoint, out).wait() == 0

    assert len(clean) == 100
    assert without_usage(out) == clean
    assert faults.keys() == TEMPORARY.keys()
    assert faults.total() / len(endpoint.bodies) == pytest.approx(0.3, abs=0.05)
    # Only a reply that was on its way at a kill is asked for again.
    assert turns <= len(endpoint.bodies) - faults.total() <= turns + 2 * WORKERS
    summary, expected = (json.loads((folder / "summary.json").read_text()) for folder in (out, tmp_path / "clean"))
    assert (summary["failed"], summary["envs"]) == (0, expected["envs"])
    assert summary["spent"] > expected["spent"]
    assert not any(KEY in file.read_text() for file in out.iterdir())
