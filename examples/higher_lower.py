"""An ms-swift `Env`, with nothing of mindgames in it: find a number from the answers "higher" and "lower"."""

import random
import re

from swift.rollout.gym_env import Env, envs


class HigherLower(Env):
    async def reset(self, config):
        most = self.env_config.get("most", 9)
        self.number = random.Random(self.env_config.get("seed")).randint(1, most)
        rules = "Find my number. Reply with a guess alone. Each wrong guess costs a little."
        return f"It is from 1 to {most}.", {"number": self.number}, rules

    async def step(self, action):
        guesses = re.findall(r"\d{1,9}", action[-1]["content"])
        if not guesses:
            return f"Write a number, such as 1 or {self.env_config.get('most', 9)}.", -0.2, False, {}
        if (guess := int(guesses[-1])) == self.number:
            return "Right.", 1.0, True, {"success": True}
        return "Higher." if guess < self.number else "Lower.", -0.1, False, {}

    async def close(self):
        pass


envs["higher_lower"] = HigherLower
