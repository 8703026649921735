"""One model on several servers."""

from collections.abc import Sequence

from mindgames.core import Policy, Reply, Request


class Spread(Policy):
    """A new episode goes to the copy that has the fewest turns open, and stays there, where its prompts are cached."""

    def __init__(self, copies: Sequence[Policy]) -> None:
        self.name, self._open = copies[0].name, dict.fromkeys(copies, 0)
        self._homes = dict[int, Policy]()  # by the id of a game, which a later one may get again

    async def reply(self, request: Request) -> Reply:
        if not request.turn or id(request.game) not in self._homes:
            self._homes[id(request.game)] = min(self._open, key=self._open.__getitem__)
        copy = self._homes[id(request.game)]
        self._open[copy] += 1
        try:
            return await copy.reply(request)
        finally:
            self._open[copy] -= 1
