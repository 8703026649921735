"""Games whose prompts grow, and a script that calls their tools well and badly."""

import mindgames
from mindgames import IllegalMove, Response, tool, tool_call
from tests.evaluation.played import MARKUP

CALLS = (
    "Let me see." + tool_call("lookup", key=MARKUP) + tool_call("add", numbers=[2, 3]),
    tool_call("lookup", key="trouble") + tool_call("lookup", key="locked") + "<tool_call>{oops</tool_call>",
    tool_call("guess"),
    "5",
)


class Sums(mindgames.Task):
    async def start(self):
        self.table = {"trouble": "Error: the table's own words"}

    def question(self):
        return "What is 2 and 3?"

    def verify(self, answer):
        return answer == "5"

    @tool
    def lookup(self, key: str):
        """Read the table.

        Args:
            key: The row.
        """
        if key == "locked":
            raise IllegalMove("that row is locked")
        return self.table.get(key, f"Row {key}")

    @tool
    def add(self, numbers: list[int]):
        """Add numbers."""
        return sum(numbers)


class Guess(mindgames.Conversation):
    def opening(self):
        return "Guess my number."

    def respond(self, reply):
        if reply == "4":
            return Response("Right.", 1, done=True)
        return Response([{"role": "user", "content": text} for text in (f"Not {reply}.", "Once more.")])


SUMS, GUESS = f"{__file__}:Sums", f"{__file__}:Guess"
