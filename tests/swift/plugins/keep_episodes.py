"""A reward function that pays nothing, and writes every episode with its token ids to the file `KEPT`."""

import os

from swift.rewards import ORM, orms

from mindgames.rl.packed import unpacked


class Keep(ORM):
    def __call__(self, completions, rollout_infos, **columns):
        with open(os.environ["KEPT"], "a", encoding="utf-8") as file:
            file.writelines(f"{unpacked(infos['episode']).to_json()}\n" for infos in rollout_infos)
        return [0.0] * len(completions)


orms.update(keep=Keep)
