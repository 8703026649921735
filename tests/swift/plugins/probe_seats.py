"""After each step, asks the learner and each frozen seat the same first turns, and adds them to PROBED.

The reward `redness` pulls the learner one way, so that it surely moves in a few steps.
"""

import json
import os
from dataclasses import replace
from statistics import fmean

from swift.rewards import ORM, orms

from mindgames.core import Sampling
from mindgames.swift.trainer import GameTrainer

DEALS = 24


class Redness(ORM):
    def __call__(self, completions, rollout_infos, **columns):
        episodes = (infos["episode"] for infos in rollout_infos)
        return [100 * fmean("red" in turn.reply.text for turn in episode.own_turns) for episode in episodes]


def probing(self, *args):
    is_a_step = bool(self._measured)
    record_step(self, *args)
    if not is_a_step:
        return
    deal = self.learner.schedule.batch(0)[0][1]
    deal = replace(deal, options=deal.options | {"max_steps": 1})
    frozen = {f"past:{step}": seat for step, seat in self.learner.pool.snapshots.items()}
    seats = {"model": "model", **frozen, **{seat: seat for seat in json.loads(os.environ["PROBE_TOO"])}}
    matches = [(replace(deal, seed=seed, seats=(seat, "model")), 0) for seat in seats.values() for seed in range(DEALS)]
    episodes = iter(self.rollouts.start(matches, Sampling(temperature=0))().episodes)
    replies = {name: [next(episodes).turns[0].reply.text for _ in range(DEALS)] for name in seats}
    if self.accelerator.is_main_process:
        with open(os.environ["PROBED"], "a") as file:
            print(json.dumps(replies), file=file)


orms.update(redness=Redness)
record_step, GameTrainer._record_step = GameTrainer._record_step, probing
