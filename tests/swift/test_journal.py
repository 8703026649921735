import json

from mindgames import read_episodes
from mindgames.swift.journal import Journal
from tests.core.toy import episode_of


def test_a_resumed_run_forgets_the_steps_past_its_checkpoint_and_any_torn_line(tmp_path):
    journal = Journal(tmp_path)
    for step in (1, 2, 3):
        journal.write(step, {"score": step}, [episode_of((0, [step]))])
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"version": 1, "st')
    Journal(tmp_path, first_step=2).write(3, {"score": 30}, [episode_of((0, [30]))])
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert lines == [{"version": 1, "step": step, "score": score} for step, score in [(1, 1), (2, 2), (3, 30)]]
    assert [(each.step, each.reward) for each in read_episodes(tmp_path / "rollouts")] == [(1, 1), (2, 2), (3, 30)]
