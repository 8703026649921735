"""`mindgames train` at a tiny size, with real ms-swift."""

import json

import pytest

from mindgames import read_episodes
from mindgames.core import training_seed
from mindgames.runtime.ports import free_port
from mindgames.training import pipeline
from mindgames.training.recipe import load_recipe
from tests.training import wandb_offline
from tests.training.hub_stand_in import READ_TOKEN, serve_hub
from tests.training.running import MINDGAMES, PATIENCE, PLUGINS, Running, card_command, metrics, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE)]

RECIPE = f"""
game: tetris
options: {{dim_board: [4, 4], box_type: 2, max_steps: 10, style: terse}}
model: small
tuner: full
warm_start: {{episodes: 60, steps: 60, batch_size: 32, learning_rate: 3e-3}}
steps: 5
save_every: 2
group_size: 4
groups_per_step: 1
learning_rate: 1e-3
sampling: {{max_tokens: 8}}
evaluation: {{episodes: 12}}
swift: {{external_plugins: {PLUGINS / "die_while_saving.py"}}}
"""
GAME_FILE = '''
from mindgames import Game

class Echo(Game):
    """Say the digit back. It has no bots."""

    won = False

    def prompt(self):
        return [{"role": "system", "content": "Echo."}, {"role": "user", "content": str(self.seed % 3)}]

    def parse(self, reply):
        return reply.strip()[:1] or None

    def closed(self, reply):
        return reply  # only its first character counts

    def legal_moves(self):
        return ["0", "1", "2"]

    def step(self, move):
        from digits import digit

        self.done, self.won = True, move == digit(self.seed)
        return float(self.won)

    def forfeit(self):
        return self.step("")

    def state(self):
        return {}

    score = success = property(lambda self: self.won)
'''


@pytest.mark.matrix
def test_a_run_that_is_killed_during_a_save_resumes_and_is_published(tmp_path):
    import torch

    (tmp_path / "tiny.yaml").write_text(RECIPE)
    out, train = tmp_path / "output" / "tiny", [*MINDGAMES, "train", "tiny.yaml"]
    with serve_hub() as hub:
        services = hub.environment(tmp_path) | wandb_offline.environment(tmp_path)
        services |= {"WANDB_PROJECT": "games", "HF_REPO_ID": "tester/tetris"}
        output = run(train, tmp_path, 1, DIE_AT_STEP=4, **services)
        assert "the trainer was killed by signal 9" in output
        assert (out / "checkpoints" / "checkpoint-4" / "optimizer.pt").stat().st_size == 100
        interrupted, warm = metrics(out), (out / "warm_start" / "model.safetensors").stat()

        output = run(train, tmp_path, **services)
        assert "resuming from step 2" in output
        assert all(row in output for row in ("before GRPO", "after GRPO", "paired change", "bot:always_down"))
        assert "[INFO:swift]" not in output
        run(card_command(hub.repos["models/tester/tetris"].files["README.md"].decode()), tmp_path, **services)
    again, first = (
        {e.seed: e.state for e in read_episodes(each)} for each in (tmp_path / "runs/check", out / "eval/after")
    )
    assert again == first
    assert hub.repos["models/tester/tetris"].private

    steps = metrics(out)
    assert [line["step"] for line in steps] == [1, 2, 3, 4, 5]
    assert steps[:2] == interrupted[:2]
    for again, first in zip(steps[2:4], interrupted[2:4], strict=True):  # the fourth depends on the optimiser's state
        assert (again["score"], again["grad_norm"]) == pytest.approx((first["score"], first["grad_norm"]), rel=1e-4)
    seeds = {episode.step: episode.seed for episode in read_episodes(out / "rollouts")}
    assert seeds == {step + 1: training_seed(0, step, 0) for step in range(5)}
    optimiser = torch.load(out / "checkpoints" / "checkpoint-5" / "optimizer.pt")
    assert {int(state["step"]) for state in optimiser["state"].values()} == {5}
    assert (out / "warm_start" / "model.safetensors").stat().st_mtime_ns == warm.st_mtime_ns
    failed, resumed = wandb_offline.read_runs(out)
    logged = [row["train/global_step"] for each in (failed, resumed) for row in each.history if "train/score" in row]
    assert logged == [1, 2, 3, 4, 5]
    (artifact,) = [artifact for artifact in resumed.artifacts if artifact.type == "model"]
    assert not [entry for entry in artifact.manifest.contents if entry.path.startswith("model/")]
    assert json.loads(artifact.metadata) == {"hub": f"{hub.url}/tester/tetris"}
    assert (failed.id, bool(failed.exit_code), resumed.exit_code) == (resumed.id, True, 0)

    before, after = ([e.seed for e in read_episodes(out / "eval" / stage)] for stage in ("before", "after"))
    assert sorted(before) == sorted(after) == list(range(12))
    assert (out / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    log = (out / "logs" / "trainer.log").read_bytes()
    assert "paired change" in run(train, tmp_path)
    assert (out / "logs" / "trainer.log").read_bytes() == log
    assert "learning_rate was 0.001 and is now 0.5" in run([*train, "--with", "learning_rate=0.5"], tmp_path, 1)


def test_a_game_in_a_file_trains_with_lora_after_sft_on_a_file_of_rows(tmp_path, monkeypatch):
    from safetensors.torch import load_file

    monkeypatch.chdir(tmp_path)
    (tmp_path / "games").mkdir()
    (tmp_path / "games/echo.py").write_text(GAME_FILE)
    (tmp_path / "games/digits.py").write_text("def digit(seed):\n    return str(seed % 3)")
    chats = [[("system", "Echo."), ("user", digit), ("assistant", digit)] for digit in "012" * 8]
    rows = [{"messages": [{"role": role, "content": text} for role, text in chat]} for chat in chats]
    (tmp_path / "rows.jsonl").write_text("\ufeff" + "\r\n".join(map(json.dumps, rows)))
    warm_start = {"source": "rows.jsonl", "steps": 60, "batch_size": 6, "learning_rate": 1e-2}
    changes = {"tuner": "lora", "steps": 2, "warm_start": warm_start, "evaluation": {"episodes": 60}}
    result = pipeline.train(load_recipe("games/echo.py:Echo", small=True, **changes), "out", show=False)
    assert result.before.success.low > 0.02  # an untrained model has one chance in about 260
    assert list(result.baselines) == ["random"]
    assert result.comparison.deals == 60
    warm, last = (
        load_file(f"out/{name}/adapter_model.safetensors") for name in ("warm_start", "checkpoints/checkpoint-2")
    )
    base, final = (load_file(f"out/{name}/model.safetensors") for name in ("base", "model"))
    layer = "model.layers.0.mlp.up_proj"
    down, up = (f"base_model.model.{layer}.lora_{part}.weight" for part in "AB")
    assert 0 < (last[up] - warm[up]).norm() < 0.1 * warm[up].norm()  # GRPO went on with the warm start's adapter
    assert final[f"{layer}.weight"].allclose(base[f"{layer}.weight"] + 32 / 8 * last[up] @ last[down], atol=1e-6)


@pytest.mark.matrix
def test_two_nodes_run_one_command_and_the_first_keeps_the_folder(tmp_path):
    (tmp_path / "tiny.yaml").write_text(RECIPE)
    train = [*MINDGAMES, "train", "tiny.yaml", "--steps", 2, "--gpus", "cpu", "--with", "swift.external_plugins=[]"]
    cluster = {"NNODES": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    with Running(train, tmp_path, NODE_RANK=1, **cluster) as second:
        assert "paired change" in run(train, tmp_path, NODE_RANK=0, **cluster)
        assert "paired change" not in second.finish()
    out = tmp_path / "output" / "tiny"
    assert [line["weight_versions"] for line in metrics(out)] == [1, 1]
    assert len(list(out.glob("checkpoints/checkpoint-2/rng_state_*.pth"))) == 2  # one from each node


def test_a_token_that_cannot_write_is_refused_before_any_work(tmp_path):
    with serve_hub() as hub:
        variables = hub.environment(tmp_path) | {"HF_TOKEN": READ_TOKEN, "HF_REPO_ID": "tester/tetris"}
        assert "set HF_TOKEN" in run([*MINDGAMES, "train"], tmp_path, 1, **variables)
    assert not (tmp_path / "output").exists()
