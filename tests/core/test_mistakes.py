"""A newcomer's mistakes in a game are named where they were made."""

import asyncio

import pytest

import mindgames
from mindgames.evaluation.check.game import Checker

GAMES = '''
import mindgames
import pydantic

class Coin(mindgames.Game):
    bots = {"expert": lambda view, rng: "heads"}
    score, success = property(lambda self: 0), property(lambda self: False)
    def prompt(self): return [{"role": "user", "content": "Call it."}]
    def parse(self, reply): return reply
    def step(self, move):
        self.done = True
        return 0
    def forfeit(self): return self.step("")
    def state(self): return {}

class Meter(mindgames.Task):
    bots = {"expert": lambda asked, rng: asked.results[-1] if asked.results else mindgames.tool_call("read")}
    def question(self):
        self.value = self.rng.randint(1, 5000)
        return "What does the meter show?"
    @mindgames.tool
    def read(self):
        """Read the meter."""
        return self.value
    def verify(self, answer): return answer == str(self.value)

'''


def written(tmp_path, base, member):
    (tmp_path / "mine.py").write_text(f"{GAMES}class Mine({base}):\n    {member}\n")
    return f"{tmp_path / 'mine.py'}:Mine"


@pytest.mark.parametrize(
    ("base", "member", "cause"),
    [
        ("Coin", "def __init__(self, seed, options): self.rng.random()", r"must call super\(\).__init__"),
        ("Meter", "def __init__(self, seed, options): pass", r"must call super\(\).__init__"),
        ("Coin", "def __init__(self): pass", "failed on seed 0: TypeError: Mine.__init__"),
        ("Coin", "class options_class(pydantic.BaseModel): pass", "must subclass mindgames.Options"),
        ("Coin", "def step(self, move): self.done = True", "Mine.step or forfeit gave None; give the reward"),
        ("Coin", "def success(self): return False", "put @property above success"),
        ("Coin", "def score(self): return 0", "put @property above score"),
        ("Coin", "def prompt(self): return 'Call it.'", "Mine.prompt gave 'Call it.'; give a list"),
        ("Coin", "def parse(self, reply): return 1", "Mine.parse gave 1; give the move as a string"),
        ("Coin", "bots = {'expert': lambda view, rng: 1}", r"Mine.bots\['expert'\] gave 1"),
        ("Meter", "def question(self): return 'Why?', 4", r"Mine.question gave \('Why\?', 4\)"),
    ],
)
def test_a_mistake_is_named(tmp_path, base, member, cause):
    name = written(tmp_path, base, member)
    with pytest.raises(mindgames.InputError, match=cause):
        asyncio.run(mindgames.play(mindgames.make(name), mindgames.make_policy("bot:expert")))


def test_a_bot_may_give_whatever_its_game_can_spell(tmp_path):
    name = written(tmp_path, "Coin", "bots = {'expert': lambda view, rng: 7}; spell = lambda self, move: f'{move}!'")
    episode = asyncio.run(mindgames.play(mindgames.make(name), mindgames.make_policy("bot:expert")))
    assert episode.turns[0].move == "7!"


@pytest.mark.parametrize(
    ("member", "check", "status", "words"),
    [
        ("pass", "determinism", "warn", "show that in question_key()"),
        ("def state(self): return {'value': self.value}", "determinism", "warn", "show that in question_key()"),
        ("def question_key(self): return str(self.value)", "determinism", "pass", ""),
        ("pass", "lazy policies", "pass", ""),
        ("def verify(self, a): return super().verify(a) and self.value % 2", "lazy policies", "warn", "expert fails"),
        ("bots = {'expert': lambda q, rng: mindgames.tool_call('raed')}", "lazy policies", "FAIL", "raed"),
    ],
)
def test_check_says_what_is_wrong_with_a_task(tmp_path, member, check, status, words):
    finding = Checker(written(tmp_path, "Meter", member), {}, 20, 12_000).run(check)
    assert finding.status == status and words in finding.detail
