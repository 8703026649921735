"""A seat's own conversation, in a game whose prompts grow."""

from dataclasses import replace
from itertools import takewhile

from mindgames.core.calls import Message, answering, read_calls
from mindgames.core.dialogue import NOT_MADE
from mindgames.core.episode import Turn


class Transcript:
    """Each seat has its own, and no game can reach it. Nothing is rewritten, so each prompt extends the last."""

    def __init__(self, has_tools: bool) -> None:
        self._has_tools = has_tools
        self.turns: list[Turn] = []
        self.messages: list[Message] = []

    def add(self, turn: Turn, read: str, answers: list[Message], retry: str | None, is_last: bool) -> Turn:
        """The turn with the `answers` to the part of its reply that the game has `read`.

        `retry` asks for another reply, as the result of any calls or else by itself.
        """
        said = turn.said(self._has_tools)
        if retry and "tool_calls" not in said:
            answers = [{"role": "user", "content": retry}]
        elif answers and self._has_tools and read != turn.reply.text:
            answers = _past_notes(turn.reply.text, read, answers)
        answers = answering(said, answers, retry or NOT_MADE)[: len(answers) if is_last else None]
        self.turns.append(replace(turn, answers=answers or None, continues=bool(self.turns) or None))
        self.messages = [*turn.messages, said, *answers]
        return self.turns[-1]

    def then(self, prompt: list[Message]) -> list[Message]:
        """The conversation, and a prompt that stands alone as its next message. The rules are not said again."""
        repeated = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(prompt[:-1], self.messages, strict=False))))
        return [*self.messages, prompt[-1] | {"content": "\n\n".join(each["content"] for each in prompt[repeated:])}]


def _past_notes(reply: str, read: str, answers: list[Message]) -> list[Message]:
    """A call inside a note is not made, and must not be given the result of the next."""
    made, answers = read_calls(read), list(answers)
    for place, call in enumerate(read_calls(reply)):
        if made[:1] == [call]:
            del made[0]
        else:
            answers.insert(place, {"role": "tool", "content": NOT_MADE})
    return answers
