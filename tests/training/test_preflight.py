"""Each refusal comes before anything is written, and names the setting and a value that works."""

import asyncio
import json
import os
import socket
import sys
from pathlib import Path

import pytest

from mindgames.core import InputError
from mindgames.runtime.layout import choose_layout
from mindgames.runtime.vllm_server import ServerError, VllmServer
from mindgames.training import pipeline
from mindgames.training.recipe import load_recipe
from tests.training import wandb_offline

GAME_FILE = """
import mindgames

class Long(mindgames.Conversation):
    bots = {"expert": lambda messages, rng: "Done." if messages[1:] else mindgames.tool_call("look")}

    async def start(self):
        self.words = "Look."

    def opening(self):
        return self.words

    def look(self):
        return self.words

    look.__doc__ = "word " * 500
    look = mindgames.tool(look)

    async def respond(self, reply):
        return mindgames.Response(done=True)
"""


@pytest.fixture
def refusal(machine, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    machine(8)
    model = tmp_path / "model"
    model.mkdir()
    config = {"num_attention_heads": 14, "num_key_value_heads": 2, "max_position_embeddings": 2048}
    (model / "config.json").write_text(json.dumps(config))
    words = Tokenizer(models.WordLevel({"?": 0}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.save(str(model / "tokenizer.json"))

    def refuse(**changes):
        with pytest.raises(InputError) as refused:
            pipeline.train(load_recipe("tetris", **{"model": str(model), "gpus": "2+2"} | changes), "out")
        assert not Path("out").exists()
        return str(refused.value)

    return refuse


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"gpus": "8+8"}, "use --gpus 4+4"),
        ({"gpus": "4+4"}, "set server.tensor_parallel=2"),
        ({"server": {"tensor_parallel": 3}}, "set server.tensor_parallel=2"),
        ({"gpus": "2+3"}, "set groups_per_step=18"),
        ({"swift": {"generation_batch_size": "20"}}, "set --generation_batch_size=32"),
        ({"max_length": 16}, "set max_length="),
        ({"sampling": {"max_tokens": 2000}}, "set sampling.max_tokens="),
        ({"model": "./absent"}, "no such folder"),
        ({"options": {"boxtype": 1}}, "did you mean 'box_type'"),
        ({"seats": ["bot:expert"]}, "only bots"),
        ({"trainer": {"curriculum": {"game": "tetris", "levels": [{"box_type": 9}], "promote_at": 1}}}, "box_type"),
        ({"warm_start": {"steps": 1, "source": "absent.jsonl"}}, "absent.jsonl"),
        ({"deepspeed": "zero_2"}, "did you mean 'zero2'"),
        ({"swift": {"external_plugins": "absent.py"}}, "absent.py: no such file"),
        ({"swift": {"hub_token": "secret"}}, "HF_TOKEN"),
        ({"server": {"swift": {"port": 64}}}, "use `server.port`"),
        ({"swift": {"sleep_level": 1}}, "only a colocated vLLM sleeps"),
        ({"beta": 0.1, "swift": {"sync_ref_model": True}}, "an adapter's reference cannot move"),
        ({"gpus": "1", "trainer": {"overlap": True}}, "--gpus 1+1"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(refusal, changes, advice):
    assert advice in refusal(**changes)


def test_the_tools_count_and_a_game_is_started_to_be_prompted(refusal, tmp_path):
    Path("game.py").write_text(GAME_FILE)
    recipe = load_recipe("game.py:Long", model=str(tmp_path / "model"), gpus="2+2", max_length=512)
    with pytest.raises(InputError, match=r"a prompt has 6\d\d tokens"):
        pipeline.dry_run(recipe, "out")
    warm = recipe.replace(max_length=1024, warm_start={"steps": 1}, sampling={"max_tokens": 64})
    assert pipeline.dry_run(warm, "out")


def test_a_conversation_that_cannot_fit_is_refused_even_with_no_tokenizer(machine):
    recipe = load_recipe("hanabi", model="nobody/absent", gpus="4+4", options={"conversation": True})
    with pytest.raises(InputError, match=r"a prompt has \d+ tokens.*set max_length=16384"):
        pipeline.dry_run(recipe, "out")


def test_the_advice_on_lengths_works(refusal, tmp_path):
    prompt = int(refusal(max_length=16).rpartition("=")[2])
    reply = int(refusal(sampling={"max_tokens": 2000}).rpartition("=")[2].split()[0])
    recipe = load_recipe("tetris", model=str(tmp_path / "model"), gpus="2+2", max_length=prompt)
    server, _ = pipeline.dry_run(recipe.replace(sampling={"max_tokens": reply}), "out")
    assert server.flags["vllm_max_model_len"] == 2048


def test_the_small_model_takes_one_thread_unless_told_otherwise(machine):
    recipe = load_recipe(small=True)
    assert pipeline.dry_run(recipe, "out")[-1].variables["OMP_NUM_THREADS"] == "1"
    os.environ["OMP_NUM_THREADS"] = "4"
    assert pipeline.dry_run(recipe, "out")[-1].variables["OMP_NUM_THREADS"] == "4"


@pytest.mark.parametrize("key", ["port", "sync_port"])
def test_a_busy_port_is_refused(refusal, key):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert f"set server.{key}=" in refusal(server={key: busy.getsockname()[1]})


def test_a_bad_row_is_refused_by_its_line(refusal):
    Path("rows.jsonl").write_text(
        '{"env_config": {"name": "tetris"}}\n{"env_config": {"name": "hanabi", "players": 9}}'
    )
    assert "rows.jsonl, line 2" in refusal(game=None, dataset="rows.jsonl")


def test_a_driver_too_old_for_torch_is_refused(refusal, monkeypatch):
    monkeypatch.setattr("mindgames.training.ms_swift.preflight.requires", lambda name: ["nvidia-cudnn-cu13==9.19.0.56"])
    header = "| NVIDIA-SMI 550.54   Driver Version: 550.54   CUDA Version: 12.4 |"
    Path("bin/nvidia-smi").write_text(f"#!/bin/sh\n[ $# = 0 ] && echo '{header}' || echo 0 1 2 3\n")
    assert "driver 580" in refusal()


def test_gpus_that_are_absent_or_named_twice_are_refused(refusal):
    os.environ["CUDA_VISIBLE_DEVICES"] = "0,1,1,2"
    assert "twice" in refusal()
    os.environ["CUDA_VISIBLE_DEVICES"] = "6,7,8,9"
    assert "needs GPU 8,9" in refusal()


def test_what_vllms_kernels_need_is_asked_for_first(refusal, monkeypatch, tmp_path):
    monkeypatch.setattr("sysconfig.get_paths", lambda scheme: {"include": str(tmp_path)})
    assert "need Python.h" in refusal()
    Path("bin/gcc").unlink()
    assert "need a C compiler, and there is no gcc or clang" in refusal()


def test_gpus_named_by_uuid_reach_every_process_as_indexes_in_nvidia_smis_order(refusal):
    listed = "0, GPU-aa10\\n1, GPU-aa21\\n2, GPU-bb32\\n3, GPU-cc43\\n"
    Path("bin/nvidia-smi").write_text(f'#!/bin/sh\ncase "$1" in *uuid) printf "{listed}";; *) echo 0 1 2 3;; esac')
    os.environ["CUDA_VISIBLE_DEVICES"] = "GPU-cc43,GPU-aa2,GPU-aa10,GPU-bb32"
    planned = [command.variables for command in pipeline.dry_run(load_recipe("hanabi", gpus="2+2"), "out")]
    assert [each["CUDA_VISIBLE_DEVICES"] for each in planned] == ["3,1,0,2", "3,1", "0,2"]
    assert {each["CUDA_DEVICE_ORDER"] for each in planned} == {"PCI_BUS_ID"}
    os.environ["CUDA_VISIBLE_DEVICES"] = "MIG-1234"
    assert "nvidia-smi has none for MIG-1234" in refusal(gpus="1")


@pytest.mark.slow
def test_vllm_waits_for_its_copies_for_longer_than_we_wait_for_it(tmp_path, monkeypatch):
    report = "import vllm.envs; print(vllm.envs.VLLM_ENGINE_READY_TIMEOUT_S)"
    monkeypatch.setattr(VllmServer, "command", [sys.executable, "-c", report])
    server = VllmServer(str(tmp_path), tmp_path / "log")
    with pytest.raises(ServerError):
        asyncio.run(server.serve(None))
    assert int(server.log.read_text().split()[-1]) > server.timeout


@pytest.mark.slow
def test_a_missing_wandb_key_is_refused(refusal, tmp_path):
    os.environ.update(wandb_offline.environment(tmp_path), WANDB_MODE="online", WANDB_BASE_URL="http://127.0.0.1:9")
    assert "WANDB_API_KEY" in refusal(wandb={"project": "games"})


@pytest.mark.parametrize(
    ("count", "visible", "expected"),
    [
        (8, None, ("server", "0123", "4567")),
        (8, "5,2", ("server", "5", "2")),
        (1, None, ("colocate", "", "0")),
        (8, "", ("transformers", "", "0")),
    ],
)
def test_half_of_the_visible_gpus_serve(machine, count, visible, expected):
    machine(count)
    os.environ.update({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    layout = choose_layout("auto")
    assert (layout.mode, "".join(layout.serve), "".join(layout.train)) == expected
    assert layout.cpu == (visible == "")
