"""Games and models on this machine, which may misbehave, or change between two runs."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest

from mindgames.core import InputError, read_episodes
from mindgames.evaluation.fingerprints import fingerprints
from mindgames.evaluation.run import Unfinished
from mindgames.evaluation.run import evaluate as evaluate_deals
from mindgames.evaluation.summary import read_summary
from mindgames.runtime.vllm_server import VllmServer
from tests.evaluation.test_command import OUT, empty_folder_and_environment, evaluate  # noqa: F401
from tests.evaluation.test_run import Model, deals, run

SOURCE = Path(__file__).with_name("race.py").read_text()
FAULTY = """
class Faulty(Race):
    def {method}(self, *args):
        result = super().{method}(*args)
        return {fault} if self.seed < 25 or self.seed == 29 else result
"""


@pytest.mark.parametrize(
    ("method", "fault"), [("__init__", "1 / 0"), ("step", "1 / 0"), ("step", "float('nan')"), ("state", "object()")]
)
def test_bad_deals_fail_and_the_others_are_played(method, fault):
    Path("game.py").write_text(SOURCE + FAULTY.format(method=method, fault=fault))
    for _ in range(2):
        with pytest.raises(Unfinished, match="4 of 30 episodes are finished; 26 failed.*seed 29"):
            evaluate("--policy bot:expert --episodes 30 --workers 1", game="game.py:Faulty")
    assert [episode.seed for episode in read_episodes(OUT)] == [25, 26, 27, 28]
    failure = json.loads((OUT / "failures.jsonl").read_text().splitlines()[-1])
    assert (failure["game"], failure["seed"]) == ("game.py:Faulty", 29)
    assert ("ZeroDivisionError" if fault == "1 / 0" else "File ") in failure["traceback"]
    expert = read_summary(OUT).baselines["expert"]
    assert (expert.episodes, expert.failed, expert.score.mean) == (4, 26, 3)


def test_a_bad_first_row_blocks_no_other():
    Path("game.py").write_text(SOURCE + FAULTY.format(method="__init__", fault="1 / 0"))
    rows = [json.dumps({"env_config": {"name": "game.py:Faulty", "seed": seed}}) for seed in (0, 25)]
    Path("rows.jsonl").write_text("\n".join(rows))
    with pytest.raises(Unfinished, match="1 of 2 episodes are finished; 1 failed"):
        evaluate("--policy bot:expert --dataset rows.jsonl", game=None)


@pytest.mark.parametrize("older", [False, True])
def test_a_changed_game_is_refused_and_a_copy_is_not(older):
    def play(episodes):
        evaluate(f"--policy bot:expert --no-baselines --episodes {episodes}", game="game.py:Race")

    Path("game.py").write_text(SOURCE)
    play(1)
    if older:
        record = json.loads((OUT / "run.json").read_text())
        del record["files"]
        (OUT / "run.json").write_text(json.dumps(record))
    Path("game.py").write_text(SOURCE, newline="\r\n")
    play(2)
    Path("game.py").write_text(SOURCE.replace("float(point)", "2.0 * point"))
    with pytest.raises(InputError, match="the game's file game.py has changed"):
        play(3)
    assert read_summary(OUT).episodes == 2


@pytest.mark.parametrize("served", [False, True])
@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ("adapter/adapter_model.safetensors", "the model in adapter"),
        ("base/model.safetensors", "the base model of adapter"),
        ("base/chat_template.jinja", "the base model of adapter"),
    ],
)
def test_a_changed_model_is_refused_and_a_copy_is_not(changed, words, served):
    def play():
        server = VllmServer("adapter", Path("log")) if served else None  # with nothing left to play, it never starts
        asyncio.run(evaluate_deals(deals(1), [model], OUT, workers=1, server=server))

    Path("base").mkdir(), Path("adapter").mkdir()
    Path("adapter/adapter_config.json").write_text('{"base_model_name_or_path": "base"}')
    Path(changed).write_text("old"), Path("adapter/optimizer.pt").touch()
    model = Model()
    model.name = "openai:adapter" if served else "hf:adapter"
    run(deals(1), model, OUT)
    play()
    Path(shutil.copyfile(changed, "copy")).replace(changed), os.utime(changed, (1, 1))
    Path("adapter/optimizer.pt").unlink()
    play()
    Path(changed).write_text("new"), os.utime(changed, (1, 1))
    with pytest.raises(InputError, match=f"{words} has changed"):
        play()


def test_one_small_tensor_among_gigabytes_tells():
    size, start = 2**36, 2**35 + 10**6
    header = json.dumps({"large": {"data_offsets": [0, start]}, "norm": {"data_offsets": [start, start + 8]}}).encode()
    with Path("model.safetensors").open("wb", buffering=0) as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(size)  # a hole, which takes no room
        before = fingerprints([], ["."])
        os.pwrite(file.fileno(), b"1", 8 + len(header) + start)
        assert fingerprints([], ["."]) != before
        file.truncate(0)


def test_a_resume_is_refused_once_a_file_that_the_game_imports_has_changed():
    Path("boards").mkdir()
    late = "\n\ndef later():\n    from boards import small\n"
    files = {"game.py": SOURCE + "import rules\n", "rules.py": late, "boards/small.py": "SIZE = 1\n", "other.py": ""}
    for name, text in files.items():
        Path(name).write_text(text)
    evaluate("--policy bot:expert --episodes 2", game="game.py:Race")
    Path("other.py").write_text("UNUSED = 1\n")
    evaluate("--policy bot:expert --episodes 3", game="game.py:Race")
    for name in ("rules.py", "boards/small.py"):
        Path(name).write_text(files[name] + "CHANGED = 1\n")
        with pytest.raises(InputError, match=f"{name} beside game.py"):
            evaluate("--policy bot:expert --episodes 4", game="game.py:Race")
        Path(name).write_text(files[name])
