import json
import socket
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from mindgames.cli import push as push_command
from mindgames.core import Deal, InputError
from mindgames.datasets.rows import row_from_deal
from mindgames.policies.manifest import write_manifest
from mindgames.publishing import hub as publishing
from mindgames.publishing.hub import HubError, check_write_access, push_dataset, push_model
from tests.cli.commands import alone
from tests.training.finished_run import SECRET, append, finished_run
from tests.training.hub_stand_in import READ_TOKEN, Repo, serve_hub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    with serve_hub() as hub:
        for name, value in hub.environment(tmp_path).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("HF_REPO_ID", raising=False)
        # The client read its variables when it was imported.
        settings = {"ENDPOINT": hub.url, "HF_HUB_OFFLINE": False, "HF_TOKEN_PATH": str(tmp_path / "no-token")}
        for name, value in (settings | {"HF_HUB_DISABLE_XET": True, "HF_HUB_DISABLE_TELEMETRY": True}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(publishing, "RETRY_WAITS", (0,))
        yield hub


def test_the_check_makes_a_private_repo_and_can_be_repeated(hub):
    assert check_write_access("new") == check_write_access("tester/new") == "tester/new"
    assert hub.repos["models/tester/new"].private


@pytest.mark.parametrize(
    ("token", "repo", "cause"),
    [
        ("", "tester/new", "needs a token"),
        ("hf_expired", "tester/new", "HTTP 401"),
        (READ_TOKEN, "tester/new", "HTTP 403"),
        (READ_TOKEN, "tester/open", "HTTP 403"),
        (None, "someone/new", "HTTP 403"),
        (None, "a/b/c", "USER/NAME"),
        (None, "tester/open", "exists and is public"),
    ],
)
def test_the_check_names_what_is_wrong(hub, monkeypatch, token, repo, cause):
    hub.repos["models/tester/open"] = Repo(private=False)
    if token is not None:
        monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(InputError, match=cause):
        check_write_access(repo)
    assert list(hub.repos) == ["models/tester/open"]


def test_the_check_gives_up_on_a_silent_hub(hub, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setattr(publishing, "CHECK_SECONDS", 0.1)
        with pytest.raises(HubError, match="did not answer"):
            check_write_access("tester/new")


def test_only_the_model_and_its_figures_go_up(hub, tmp_path):
    hub.repos["models/tester/m"] = Repo(True, {"model.safetensors": b"older", "notes.md": b"mine"})
    assert push_model(finished_run(tmp_path / "run"), "m") == f"{hub.url}/tester/m"

    files = hub.repos["models/tester/m"].files
    assert sorted(files) == [
        *("README.md", "adapter_config.json", "adapter_model.safetensors", "metrics.jsonl", "notes.md"),
        *("recipe.yaml", "tokenizer.json"),
    ]
    assert files["adapter_model.safetensors"] == b"weights"
    assert json.loads(files["adapter_config.json"]) == {"base_model_name_or_path": "Qwen/Qwen3-8B", "r": 8}
    assert not any(SECRET.encode() in data for data in files.values())
    card = files["README.md"].decode()
    assert yaml.safe_load(card.split("---\n")[1])["base_model"] == "Qwen/Qwen3-8B"
    assert "| Before GRPO | 4 | 1.25 [0.45, 2.05] | 25.0% [" in card
    assert "| After GRPO | 4 | 9.50 [8.58, 10.42] |" in card
    assert "| Gain, paired by deal |  | +8.25 [+7.45, +9.05] |" in card
    assert "| `bot:random` | 1 | 0.50 " in card
    assert "| 3 | 3.00 | 50.0% |" in card
    assert "mindgames eval hanabi --set players=3 --policy hf:tester/m" in card
    assert "game: hanabi" in card


def test_an_adapter_on_a_local_model_claims_no_base(hub, tmp_path):
    folder = finished_run(tmp_path / "run")
    (folder / "recipe.yaml").write_text(f"model: {tmp_path}\nmix: [{{game: hanabi}}]")
    push_model(folder, "m")
    card = hub.repos["models/tester/m"].files["README.md"].decode()
    assert "not in this repository" in card
    assert "base_model" not in card
    assert "trained on `demo`" in card  # with no game in the recipe, the evaluations name it


def test_a_failed_push_is_retried_by_the_command(hub, tmp_path):
    folder = finished_run(tmp_path / "run")
    hub.fail_commits = 3
    with pytest.raises(HubError, match=f"(?s)HTTP 503.*mindgames push {folder}"):
        push_model(folder, "tester/m", private=False)
    assert not hub.repos["models/tester/m"].files

    assert CliRunner().invoke(alone(push_command), [str(folder)]).stdout.endswith(f"Pushed to {hub.url}/tester/m\n")
    assert "adapter_model.safetensors" in hub.repos["models/tester/m"].files
    CliRunner().invoke(alone(push_command), [str(folder), "--repo", "tester/other"])
    assert hub.repos["models/tester/other"].private  # only the repository that was made public stays so


def test_the_recipe_names_the_repo_of_a_run_that_never_began_its_push(hub, tmp_path):
    append(finished_run(tmp_path / "run") / "recipe.yaml", "hub: {repo: tester/planned, private: true}\n")
    CliRunner().invoke(alone(push_command), [str(tmp_path / "run")])
    assert hub.repos["models/tester/planned"].commits == 1


def test_an_unfinished_run_is_refused(hub, tmp_path):
    append(tmp_path / "recipe.yaml", "game: hanabi\n")
    assert "holds no weights" in str(CliRunner().invoke(alone(push_command), [str(tmp_path), "--repo", "m"]).exception)
    assert not hub.repos


def test_a_damaged_model_does_not_replace_the_one_on_the_hub(hub, tmp_path):
    folder = finished_run(tmp_path / "run")
    write_manifest(folder / "model/mindgames_model.json", {"version": 1, "step": 3})
    push = [str(folder), "--repo", "tester/m"]
    assert CliRunner().invoke(alone(push_command), push).exit_code == 0
    (folder / "model/adapter_model.safetensors").write_text("wei")
    assert "is not what was saved" in str(CliRunner().invoke(alone(push_command), push).exception)
    assert hub.repos["models/tester/m"].files["adapter_model.safetensors"] == b"weights"


def test_datasets_go_up_with_a_card(hub, tmp_path):
    row = json.dumps(row_from_deal(Deal("hanabi", 1))) + "\n"
    for name in ("data/train.jsonl", "data/eval/level 2.jsonl", "data/.env", "data/.cache/x.jsonl", "more.jsonl"):
        append(tmp_path / name, row * 2)
    assert push_dataset([tmp_path / "data", tmp_path / "more.jsonl"], "d") == f"{hub.url}/datasets/tester/d"
    repo = hub.repos["datasets/tester/d"]
    assert repo.private
    assert sorted(repo.files) == ["README.md", "eval/level 2.jsonl", "more.jsonl", "train.jsonl"]
    assert repo.files["train.jsonl"].decode() == row * 2
    assert b"| `train.jsonl` | 2 | `hanabi` deals |" in repo.files["README.md"]


def test_a_broken_dataset_is_refused_before_a_repo_is_made(hub, tmp_path):
    append(tmp_path / "rows.jsonl", "{}\nnonsense\n")
    with pytest.raises(InputError, match="rows.jsonl, line 2"):
        push_dataset([tmp_path / "rows.jsonl"], "d")
    assert not hub.repos


PUSH_AND_PLAY = """
import asyncio, json, pathlib, sys
import peft, torch, transformers
from mindgames.core import Deal, Sampling, make, make_policy, play
from mindgames.publishing.hub import push_model
from mindgames.training.small.model import build_small_model

full, lora = pathlib.Path(sys.argv[1], "full"), pathlib.Path(sys.argv[1], "lora")
build_small_model([Deal("tetris", seed) for seed in range(2)], full / "model")
push_model(full, "tester/full")

torch.manual_seed(0)
config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_alpha=64)
base = transformers.AutoModelForCausalLM.from_pretrained(full / "model")
peft.get_peft_model(base, config).save_pretrained(lora / "model")
(lora / "recipe.yaml").write_text("{game: tetris, model: tester/full}")
push_model(lora, "tester/lora")

def replies(*sources):
    for source in sources:
        policy = make_policy(f"hf:{source}", Sampling(temperature=0, max_tokens=6))
        episode = asyncio.run(play(make("tetris", max_steps=4), policy))
        logits = policy.model(torch.tensor([[1, 2, 3]])).logits[0, -1, :8]
        print(json.dumps([*logits.tolist(), *(turn.reply.text for turn in episode.turns)]))

replies(full / "model", lora / "model")
full.rename(full.with_name("gone"))
replies("tester/full", "tester/lora")
"""


@pytest.mark.slow
def test_a_model_and_an_adapter_play_from_the_hub_as_they_did_from_disk(hub, tmp_path):
    done = subprocess.run([sys.executable, "-c", PUSH_AND_PLAY, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    full, lora, *arrived = map(json.loads, done.stdout.splitlines()[-4:])
    assert full != lora
    assert len(full) > 8  # the replies follow the logits
    assert arrived == [pytest.approx(full, abs=1e-4), pytest.approx(lora, abs=1e-4)]
