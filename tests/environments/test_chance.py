import asyncio
import random

import numpy as np

from mindgames.environments.chance import Chance


def test_episodes_that_take_turns_each_draw_what_their_seed_gives_alone():
    """NumPy draws normals in pairs, so every other one was drawn before the last await."""

    async def draws():
        found = []
        for _ in range(5):
            found += [random.random(), np.random.standard_normal(), np.random.random()]
            await asyncio.sleep(0)
        return found

    async def together():
        return await asyncio.gather(*(Chance(seed).around(draws()) for seed in (1, 2)))

    def alone(seed):
        random.seed(seed)
        np.random.seed(seed)
        return asyncio.run(draws())

    wanted = [alone(1), alone(2)]
    np.random.seed(3)
    assert asyncio.run(together()) == wanted
    assert np.random.random() == np.random.RandomState(3).random_sample()
