"""Episodes for the tests of reports and the viewer."""

import asyncio
import random

from mindgames.core import Ending, Episode, Policy, Reply, Turn, Usage, make, play
from mindgames.core.episode import upgrade
from mindgames.policies.bot import BotPolicy

MARKUP = '</script><!--<img src=x onerror="document.title=1"> | `a` **b** $\\frac$ {{ 7 }} \u2028 é'


class Erring(Policy):
    """The expert, with reasoning and usage, who now and then moves at random or names no move."""

    name = "erring"

    def __init__(self, share=0.1):
        self.share = share

    async def reply(self, request):
        rng = random.Random(f"{request.game.seed}:{request.repeat}:{request.turn}")
        luck = rng.random() / self.share
        text = "Hmm." if luck < 0.3 else (await BotPolicy("random" if luck < 1 else "expert").reply(request)).text
        usage = Usage(len(str(request.messages)) // 4, rng.randrange(20, 400), None, 0.0002, rng.uniform(1, 9))
        return Reply(text, f"Thoughts on turn {request.turn}.", "stop", usage=usage)


def played(game, seed=0, policy=None, repeat=0, **options):
    return asyncio.run(play(make(game, seed, **options), policy or BotPolicy("expert"), repeat=repeat))


def made_up(seed, reward, *, turns=1, reply=None, **changes):
    turn = Turn(0, {}, [{"role": "user", "content": "Go."}], reply or Reply("go"), [0.0], "go")
    outcome = {"reward": reward, "rewards": [reward], "score": reward, "success": reward > 1, "ending": Ending.FINISHED}
    usual = {"game": "demo", "options": {}, "policies": ["model"], "state": {}, "turns": [turn] * turns}
    return upgrade({"seed": seed, **usual, **outcome, **changes})


def stored_without(episode, *names):
    """As it is read from a record that lacks those fields."""
    return Episode.from_dict({name: value for name, value in episode.to_dict().items() if name not in names})


def save(folder, episodes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "episodes.jsonl").write_text("".join(episode.to_json() + "\n" for episode in episodes))
    return folder
