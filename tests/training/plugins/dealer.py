"""A neighbour of slow_game.py, which only the rollout server imports."""

import os
import time


def wait_for_the_dealer(release):
    while not os.path.exists(release):
        time.sleep(0.1)
