"""Reward functions as a user would write them."""

from swift.rewards import ORM, orms


class Brevity(ORM):
    def __call__(self, completions, **columns):
        return [-float(len(completion)) for completion in completions]


class Bounty(ORM):
    """Pays the row's `bounty` for each turn that the episode took."""

    def __call__(self, completions, bounty, rollout_infos, **columns):
        return [each * infos["num_turns"] for each, infos in zip(bounty, rollout_infos, strict=True)]


orms.update(brevity=Brevity, bounty=Bounty)
