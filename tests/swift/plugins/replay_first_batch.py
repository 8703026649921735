"""Makes a trainer's first batch the one in the file RECORDED, so that runs can be compared. Later ones are played."""

import os

from mindgames import read_episodes
from mindgames.swift.rollouts import Played, TransformersRollouts

play_for_real = TransformersRollouts.start


def start(self, jobs):
    if "RECORDED" not in os.environ or self._trainer.state.global_step:
        return play_for_real(self, jobs)
    return lambda: Played(list(read_episodes(os.environ["RECORDED"])), 0.0)


TransformersRollouts.start = start
