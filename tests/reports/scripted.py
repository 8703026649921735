"""Games for the viewer's tests, played by a script."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from mindgames.core import ContextFull, Policy, Reply
from mindgames.policies.bot import BotPolicy
from tests.evaluation import played as plain

# Seat 0's hand, and then seat 1's.
_DEALT = ["R3", "Y1", "G1", "W1", "B4", "R1", "Y2", "G2", "W2", "B2"]
DECK = [*_DEALT, *(Counter(suit + rank for suit in "RYGWB" for rank in "1112233445") - Counter(_DEALT)).elements()]


class Script(Policy):
    """Gives its replies in order, and then the last for ever. None is a prompt that does not fit."""

    name = "script"

    def __init__(self, *replies):
        self.replies = replies

    async def reply(self, request):
        if (text := self.replies[min(request.turn, len(self.replies) - 1)]) is None:
            raise ContextFull("too long")
        return Reply(text)


def in_a_thread(work, *arguments, **named):
    """Playwright holds this thread's event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work, *arguments, **named).result()


def played(game, seed=0, policy="expert", **options):
    return in_a_thread(plain.played, game, seed, BotPolicy(policy) if isinstance(policy, str) else policy, **options)


def calls(*each):
    functions = ({"name": "step", "arguments": {"actions": actions.split()}} for actions in each)
    return "".join(f"<tool_call>{json.dumps(function)}</tool_call>" for function in functions)
