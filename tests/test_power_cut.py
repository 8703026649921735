"""Nothing counts, and nothing older goes, until its replacement is on the disk. These watch the system's calls."""

import asyncio
import os
from pathlib import Path

import pytest

from mindgames.core import Deal, make_policy
from mindgames.core.files import drafting
from mindgames.evaluation.run import evaluate
from tests.evaluation.endpoint import Endpoint, completion
from tests.swift.harness import TETRIS, build, flags_for


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """Each as its name and its path under `tmp_path`."""
    made = []

    def watch(name, place):
        real = getattr(os, name)

        def watched(*args, **kwargs):
            result = real(*args, **kwargs)
            if (path := Path(place(*args))).is_relative_to(tmp_path):
                made.append(f"{name} {path.relative_to(tmp_path)}")
            return result

        monkeypatch.setattr(os, name, watched)

    watch("fsync", lambda descriptor: os.readlink(f"/proc/self/fd/{descriptor}"))
    watch("replace", lambda source, target: target)
    watch("unlink", lambda path: path)
    watch("rmdir", lambda path: path)
    return made


def in_order(calls, *expected):
    rest = iter(calls)
    return all(call in rest for call in expected)


def test_a_folder_is_replaced_only_by_one_that_is_whole(calls, tmp_path):
    (old := tmp_path / "model").mkdir()
    (old / "weights").write_text("old")
    with pytest.raises(KeyboardInterrupt), drafting(old) as draft:
        draft.mkdir()
        raise KeyboardInterrupt
    assert (old / "weights").read_text() == "old"
    with drafting(old) as draft:
        draft.mkdir()
        (draft / "weights").write_text("new")
    steps = ("fsync .model.draft/weights", "fsync .model.draft", "replace model", "fsync .", "rmdir .model.replaced")
    assert in_order(calls, *steps)
    assert [(file.name, file.read_text()) for file in tmp_path.glob("*/*")] == [("weights", "new")]


def test_a_paid_reply_is_on_the_disk_before_the_next_and_an_episode_before_its_journal_goes(calls, tmp_path):
    async def play():
        policy = make_policy("openai:m", base_url=endpoint.url)
        await evaluate([Deal("tetris", 0, {"max_steps": 2})], [policy], tmp_path, workers=1)
        await policy.close()

    with Endpoint(lambda request: calls.append("request") or completion("<answer>Left</answer>")) as endpoint:
        asyncio.run(play())
    (journal,) = {call.split()[1] for call in calls if call.startswith("unlink unfinished")}
    assert in_order(calls, *["request", f"fsync {journal}"] * 2, "fsync episodes.jsonl", f"unlink {journal}")


@pytest.mark.slow
def test_a_checkpoint_and_the_record_are_on_the_disk_before_the_older_checkpoint_goes(player, calls, tmp_path):
    build(flags_for(player, tmp_path, [TETRIS], max_steps=2, save_steps=1, save_total_limit=1)).train()
    marked, removed = "replace checkpoint-2/mindgames_state.json", "rmdir checkpoint-1"
    for name in ("checkpoint-2/model.safetensors", "checkpoint-2/optimizer.pt", "metrics.jsonl"):
        first = "replace checkpoint-1/mindgames_state.json"
        assert in_order(calls, first, f"fsync {name}", marked, "fsync checkpoint-2", "fsync .", removed), name


@pytest.mark.slow
def test_a_torn_checkpoint_does_not_push_a_whole_one_out(player, tmp_path):
    flags = flags_for(player, tmp_path, [TETRIS], max_steps=2, save_steps=1, save_total_limit=2)
    build(flags).train()
    os.truncate(tmp_path / "checkpoint-2/optimizer.pt", 100)
    build(flags | {"max_steps": 3, "save_steps": 3}).train(str(tmp_path / "checkpoint-1"))
    assert (tmp_path / "checkpoint-1/mindgames_state.json").exists()
