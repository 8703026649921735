import asyncio

import mindgames
from mindgames.core import Policy, Reply
from mindgames.core.loop import play

LEFT, RIGHT = (mindgames.tool_call("step", direction=way) for way in ("left", "right"))


class Script(Policy):
    """The same replies in every episode, and in every replay of one."""

    name = "script"

    def __init__(self, replies):
        self.replies = [Reply(each) if isinstance(each, str) else each for each in replies]

    async def reply(self, request):
        return self.replies[request.turn]


def played(game, replies, seed=0, **options):
    return asyncio.run(play(mindgames.make(game, seed, **options), Script(replies)))
