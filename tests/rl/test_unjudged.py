"""A reply that its game cannot judge is neither right nor wrong: in play, in training and in reports."""

import asyncio
from dataclasses import replace

import pytest

from mindgames import CannotJudge, Episode, Options, Reply, Task, TaskOptions, play
from mindgames.core import Deal, Ending, Tokens
from mindgames.core.errors import MindgamesError
from mindgames.datasets.sft import sft_rows
from mindgames.evaluation.compare import compare
from mindgames.evaluation.summary import summarize
from mindgames.reports.analysis import Analysis
from mindgames.reports.viewer.records import record_of
from mindgames.rl.credit import advantages, is_tied
from mindgames.rl.learner import Learner
from mindgames.rl.settings import LearnerSettings
from tests.core.toy import Count, Script


class Blurred(Task):
    def question(self):
        return "Say 1."

    def verify(self, answer):
        if answer == "?":
            raise CannotJudge("it is smudged")
        return answer == "1"


def played(replies, seed=0):
    """Each character is a reply, and its one token."""
    script = Script(*(Reply(text, tokens=Tokens([0], [ord(text)], [-1.0])) for text in replies))
    return asyncio.run(play(Blurred(seed, TaskOptions(invalid_penalty=0.1)), script))


def test_the_seat_is_told_why_and_tries_again_at_no_cost():
    episode = played("??1")
    assert episode.turns[1].messages[-1]["content"].endswith("could not be judged: it is smudged. Try again.")
    assert (episode.reward, episode.score, episode.invalid, episode.ending) == (1, 1, 0, Ending.FINISHED)
    assert Episode.from_dict(episode.to_dict()).turns[0].unjudged == "it is smudged"
    assert [row["messages"][-1]["content"] for row in sft_rows([episode])] == ["1"]


def test_three_tries_end_an_episode_that_has_no_verdict():
    episode = played("????")
    assert (len(episode.turns), episode.judged, episode.truncated) == (3, False, False)
    assert episode.why_ended == "it is smudged"
    assert record_of(episode, None)[0].items() >= {"outcome": "not judged", "score": None}.items()


def test_a_bad_start_is_not_wiped_out_by_replies_that_cannot_be_judged():
    class Smudged(Count):
        def step(self, move):
            if move == "9":
                raise CannotJudge("it is smudged")
            return super().step(move)

    episode = asyncio.run(play(Smudged(0, Options()), Script(*"099900")))
    assert (episode.judged, episode.state["moves"], episode.reward) == (True, [0, -1, 0, 0], -1)


@pytest.mark.parametrize("credit", ["episode", "turn"])
@pytest.mark.parametrize("scale", ["group", "batch", "none"])
def test_a_group_learns_as_if_those_replies_had_not_been_made(credit, scale):
    def batch(*group):
        trainer = {"credit": credit, "scale_rewards": scale}
        learner = Learner(
            [Deal("addition")], LearnerSettings(groups_per_step=1, group_size=len(group), trainer=trainer)
        )
        return learner.credit(learner.deal(0), [played(each) for each in group])

    mixed, plain = batch("?1", "???", "0", "??0"), batch("1", "0", "0")
    assert mixed.samples == plain.samples
    assert mixed.samples[0].spans[0].advantage > 0
    expected = {"score": 1 / 3, "reward": 1 / 3, "unjudged_episodes": 1, "unjudged_rate": 6 / 9, "invalid_rate": 0}
    assert mixed.figures.items() >= expected.items()
    with pytest.raises(MindgamesError, match="could be judged: it is smudged"):
        batch("???", "???")


def test_a_group_with_one_verdict_or_none_is_tied():
    for group in ([played("1"), played("???")], [played("???")] * 2):
        assert is_tied(group) and not any(map(any, advantages(group)))


def test_a_checkpoint_does_not_become_the_best_by_dodging_the_hard_questions():
    deals = [Deal("addition")]
    learner = Learner(deals, LearnerSettings(keep_best=1), validation_deals=deals * 10)
    first = learner.validate(1, lambda _: [*map(played, "111111000"), played("???")])
    second = learner.validate(2, lambda _: [*map(played, "111111"), *[played("???")] * 4])
    assert first == {"validation_score": 6 / 9} and "4 of its 10" in second["warnings"][0]
    assert [each.step for each in learner.best] == [1]


def test_reports_count_those_episodes_and_leave_them_out_of_the_means(tmp_path):
    def run(name, *replies):
        episodes = [replace(played(each, seed), question=str(seed)) for seed, each in enumerate(replies)]
        (tmp_path / name).mkdir()
        (tmp_path / name / "episodes.jsonl").write_text("".join(f"{each.to_json()}\n" for each in episodes))
        return episodes

    episodes = run("a", "1", "?0", "???", "???")
    summary = summarize(episodes)
    assert (summary.score.mean, summary.reward.mean, summary.endings["unjudged"]) == (0.5, 0.5, 2)
    assert "2 of 4 episodes" in summary.notes[0] and "25.0%" in summary.notes[0]
    assert Analysis(episodes).overall().score.mean == 0.5
    run("b", *"1011")
    assert compare(tmp_path / "a", tmp_path / "b").score.mean == 0
