import asyncio

import pytest

import mindgames
from mindgames import IllegalMove, InputError, Reply, Task, TaskOptions


class Half(Task):
    """The answer is its own grade."""

    def question(self):
        return f"Name a number near {self.rng.random()}"

    def verify(self, answer):
        if answer.isalpha():
            raise IllegalMove("not a number")
        return float(answer)


class Says(mindgames.Policy):
    name = "says"

    def __init__(self, *texts):
        self.texts = texts

    async def reply(self, request):
        return Reply(self.texts[request.turn])


def play(*texts, **options):
    return asyncio.run(mindgames.play(Half(0, TaskOptions(**options)), Says(*texts)))


@pytest.mark.parametrize(
    ("reply", "reward", "invalid"), [("1", 1, 0), ("<think>1</think> 0.5\n", 0.5, 0), ("", 0, 1), ("many", 0, 1)]
)
def test_the_verdict_is_the_reward_and_the_score(reply, reward, invalid):
    episode = play(reply)
    assert (episode.reward, episode.score, episode.success, episode.invalid) == (reward, reward, reward == 1, invalid)


def test_retries_and_penalties_can_be_asked_for():
    episode = play("many", "1", retries=1, invalid_penalty=0.25)
    assert (episode.reward, episode.score) == (0.75, 1)


@pytest.mark.parametrize("verdict", ["2", "-1", "+nan"])
def test_a_verdict_out_of_range_is_the_authors_error(verdict):
    with pytest.raises(InputError, match="Half.verify returned"):
        play(verdict)


def test_a_task_keeps_a_random_bot_beside_its_own():
    class WithExpert(Half):
        bots = {"expert": lambda question, rng: "1"}

    game = WithExpert(0, TaskOptions())
    assert game.bots["random"](game.view(), game.rng) in game.view().split()
    assert set(Half.bots) == {"random"}
