import json
import tracemalloc

import pytest

from mindgames import read_episodes
from mindgames.rl.record import StepRecord
from mindgames.runtime.log import Log
from tests.core.toy import episode_of


def test_a_resumed_run_forgets_the_steps_past_its_checkpoint_and_any_torn_line(tmp_path):
    record = StepRecord(tmp_path)
    for step in (1, 2, 3):
        record.write(step, {"score": step}, [episode_of((0, [step]))])
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"version": 1, "st')
    StepRecord(tmp_path, first_step=2).write(3, {"score": 30}, [episode_of((0, [30]))])
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert lines == [{"version": 1, "step": step, "score": score} for step, score in [(1, 1), (2, 2), (3, 30)]]
    assert [(each.step, each.reward) for each in read_episodes(tmp_path / "rollouts")] == [(1, 1), (2, 2), (3, 30)]


def test_the_memory_of_a_resume_does_not_grow_with_the_run(tmp_path):
    def peak(steps):
        folder = tmp_path / str(steps)
        StepRecord(folder)
        files = (folder / "metrics.jsonl", folder / "rollouts" / "episodes.jsonl")
        for file in files:
            file.write_text("".join(json.dumps({"step": n + 1, "text": "x" * 10_000}) + "\n" for n in range(steps)))
        tracemalloc.start()
        try:
            StepRecord(folder, steps // 2)
            count = sum(1 for _ in Log(files[0]).records())
            highest = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert count == files[1].read_text().count("\n") == steps // 2
        return highest

    assert peak(2000) < 1.2 * peak(400)


@pytest.mark.parametrize("torn", ["", '{"version": 1, "st'])
@pytest.mark.parametrize("checkpoint", [0, 1, 3])
def test_a_follower_sees_every_step_of_a_record_that_was_cut_and_regrew_between_two_looks(checkpoint, torn, tmp_path):
    record = StepRecord(tmp_path)
    for step in (1, 2, 3):
        record.write(step, {"step_seconds": 1})
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write(torn)
    follower = Log(tmp_path / "metrics.jsonl")
    assert len(list(follower.records())) == 3
    record, steps = StepRecord(tmp_path, checkpoint), list(range(checkpoint + 1, 6))
    for step in steps:
        record.write(step, {"step_seconds": 1.25})
    assert [row["step"] for row in follower.records() if row["step"] > checkpoint] == steps
    assert list(follower.records()) == []
