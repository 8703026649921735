"""Environments in ms-swift's form, as users write them."""

import asyncio
import random
from random import randint
from urllib.error import URLError

import numpy as np
import torch
from swift.rollout.gym_env import Env, envs
from swift.rollout.multi_turn import MultiTurnScheduler


class Quiet(Env):
    events = []

    async def reset(self, config):
        self.events.append("reset")
        return "Begin.", {}, ""

    async def step(self, action):
        return "On.", 1, True, {}

    async def close(self):
        self.events.append("close")


class Ledger(Quiet):
    """Its reward depends on all that it is given."""

    async def reset(self, config):
        self.worth = len(config.data_dict["problem"]) + len(config.messages[0]["content"])
        self.worth += self.env_config["seed"] % 1000 + self.env_config["Bonus"] + self.env_config["retries"]
        return config.data_dict["problem"], {}, "Think in <think></think>."

    async def step(self, action):
        reward = self.worth + sum(place * len(each["content"] + each["role"]) for place, each in enumerate(action))
        action.clear()
        return f"Step worth {reward}.", np.float32(reward), reward % 7 == 0, {"array": np.arange(2), "nan": np.nan}


class Dice(Quiet):
    """It draws from the global generators, on both sides of its waits."""

    async def reset(self, config):
        if self.env_config.get("reseeds"):
            random.seed(self.env_config["seed"])
            np.random.seed(self.env_config["seed"])
        return (await self.step([]))[0], {}, ""

    async def step(self, action):
        first = random.random()
        await asyncio.sleep(0)
        return f"{first} {randint(0, 10**9)} {np.random.rand()} {torch.rand(1).item()}", 0, False, {}


class Faulty(Quiet):
    async def step(self, action):
        fault = self.env_config["fault"]
        if fault == "once" and self.events.count("reset") == 1:
            raise ConnectionResetError("the backend went away")
        if fault == "urllib":
            raise URLError("refused")
        if fault == "hangs":
            await asyncio.sleep(600)
        return {
            "once": lambda: ("", 1, True, {}),
            "numpy": lambda: ("", 0.5, True, {"success": np.True_}),
            "raises": lambda: 1 / 0,
            "nan": lambda: ("", float("nan"), True, {}),
            "five": lambda: ("", 0, True, False, {}),
            "picture": lambda: ([{"type": "image"}], 0, False, {}),
            "huge": lambda: ("<|im_end|>" + "x" * 10**6, 0, False, {"log": "x" * 10**6}),
        }[fault]()


class Tips(MultiTurnScheduler):
    pass


envs.update(ledger=Ledger, dice=Dice, faulty=Faulty)
