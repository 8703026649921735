import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mindgames.core import InputError
from mindgames.launchers.evaluations import arguments

LAUNCHER = Path(__file__).parents[2] / "tools" / "rollout" / "run_tetris_qwen3_4b_eval.sh"

# Takes the place of `vllm serve`: it looks at the board, then presses Down, and its first lives end in a crash.
STAND_IN = """
import json, os, sys
from http.server import BaseHTTPRequestHandler, HTTPServer

with open("starts", "a+") as starts:
    starts.write(json.dumps(sys.argv) + "\\n")
    starts.seek(0)
    life = len(starts.readlines())
print("life", life, flush=True)

class Handler(BaseHTTPRequestHandler):
    answered = 0

    def do_GET(self, body=b""):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if life <= 2 and Handler.answered == 3:
            os._exit(9)
        Handler.answered += 1
        actions = ["Down"] * 40 if request["messages"][-1]["role"] == "tool" else []
        function = {"name": request["tools"][0]["function"]["name"], "arguments": json.dumps({"actions": actions})}
        calls = [{"id": "a", "type": "function", "function": function}]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
        self.do_GET(json.dumps({"choices": [{"message": message, "finish_reason": "tool_calls"}]}).encode())

HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler).serve_forever()
"""


def launch(folder, *words, **variables):
    env = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), "PYTHON": sys.executable, **variables}
    return subprocess.run(["bash", LAUNCHER, *words], cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_the_defaults_are_the_published_profile(tmp_path):
    said = launch(tmp_path, DRY_RUN="True", MODEL="").stdout
    assert "3,200 episodes of tetris with openai:Qwen/Qwen3-4B" in said
    for flag in (
        "--workers 128",
        "--restarts 20",
        "--temperature 0.6",
        "--max-tokens 4096",
        "--tool-call-parser hermes",
    ):
        assert flag in said
    refused = launch(tmp_path, PROMPTS="many")
    assert refused.returncode == 1 and refused.stderr.startswith("error: variables: PROMPTS=many")
    assert not list(tmp_path.iterdir())


def test_nemo_gyms_names_for_the_model_and_the_gpus_are_read(machine):
    os.environ.update(MODEL_NAME="Qwen/Qwen3-8B", TENSOR_PARALLEL_SIZE="2", GPU_MEMORY_UTILIZATION="0.85", TP="2")
    said = " ".join(arguments("tetris"))
    assert "--policy openai:Qwen/Qwen3-8B" in said and "--tensor-parallel-size 2 --gpu-memory-utilization 0.85" in said
    os.environ["MODEL"] = "another"
    with pytest.raises(InputError, match="MODEL=another and MODEL_NAME=Qwen/Qwen3-8B"):
        arguments("tetris")
    os.environ["GPU_MEMORY_UTILIZATION"] = "85"
    with pytest.raises(InputError, match="GPU_MEMORY_UTILIZATION=85"):
        arguments("tetris")


@pytest.mark.slow
@pytest.mark.matrix
def test_crashes_are_survived_and_a_stopped_run_resumes(tmp_path):
    pytest.importorskip("aiohttp")
    package = tmp_path / "vllm" / "entrypoints" / "cli"
    package.mkdir(parents=True)
    (tmp_path / "vllm" / "__init__.py").touch()
    (package / "main.py").write_text(STAND_IN)
    variables = {"PYTHONPATH": str(tmp_path), "PROMPTS": "3", "REPEATS": "2", "WORKERS": "1", "OUT_DIR": "run"}

    stopped = launch(tmp_path, MAX_RESTARTS="0", **variables)
    assert stopped.returncode == 1 and "status 9" in stopped.stderr
    assert len((tmp_path / "run" / "episodes.jsonl").read_text().splitlines()) == 1

    resumed = launch(tmp_path, **variables)
    assert resumed.returncode == 0 and "restart 1 of 20" in resumed.stderr, resumed.stderr
    assert (tmp_path / "run" / "vllm.log").read_text().count("life") == 3
    rows = [json.loads(line) for line in (tmp_path / "run" / "rollouts.jsonl").read_text().splitlines()]
    assert sorted((row["seed"], row["_ng_rollout_index"]) for row in rows) == [(s, r) for s in range(3) for r in (0, 1)]
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["score"]["mean"] == pytest.approx(summary["baselines"]["always_down"]["score"]["mean"])
    analysis = (tmp_path / "run" / "reward-analysis.md").read_text()
    assert "| `openai:Qwen/Qwen3-4B` | 6 |" in analysis and "| 2.00 | 0% |" in analysis
    assert (tmp_path / "run" / "report" / "report.md").is_file()
