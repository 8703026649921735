"""An `Env` of ms-swift's that never ends by itself, and pays for the length of each reply.

Its `folder` gets a log. While that folder holds a file `down` or `stuck`, so is the environment.
"""

import asyncio
from pathlib import Path

from swift.rewards import ORM, orms
from swift.rollout.gym_env import Env, envs


class Echo(Env):
    rate = 0.25

    def note(self, event):
        if folder := self.env_config.get("folder"):
            with Path(folder, "events").open("a") as file:
                file.write(f"{event}\n")

    def is_so(self, state):
        return "folder" in self.env_config and Path(self.env_config["folder"], state).exists()

    async def reset(self, config):
        self.note("open")
        return config.data_dict.get("problem") or " ".join(each["content"] for each in config.messages) or "Hi", {}, ""

    async def step(self, action):
        if self.is_so("down"):
            raise ConnectionRefusedError("the echo is gone")
        while self.is_so("stuck"):
            self.note("waiting")
            await asyncio.sleep(1)
        reply = action[-1]["content"].removeprefix("<think>\n\n</think>\n\n")  # which ms-swift's own scheduler adds
        return "Again", self.rate * (1 + len(reply)), False, {}

    async def close(self):
        for _ in range(1 + self.env_config.get("seed", 0) % 3):  # not all at once
            await asyncio.sleep(0.05)
        self.note("close")


class Loud(Echo):
    rate = 100


class Worth(ORM):
    def __call__(self, completions, worth, env_config, **kwargs):
        return [each * config["factor"] for each, config in zip(worth, env_config, strict=True)]


envs.update(echo=Echo, loud=Loud, chat=Loud)
orms["worth"] = Worth
