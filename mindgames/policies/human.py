"""A person at the terminal."""

import signal
import sys

from mindgames.core import Message, Policy, Reply, Request, Sampling
from mindgames.core.errors import MindgamesError
from mindgames.core.signals import as_interrupt

_FENCE = "```"
_CLEAR_SCREEN_AND_SCROLLBACK = "\033[H\033[2J\033[3J"


class InputEnded(MindgamesError):
    """The person has left. Unlike a failed request, that stops every episode and is not worth a retry."""


class HumanPolicy(Policy):
    """Shows a person the prompt that a model would get and nothing else, so that they know no more than it would."""

    # There is one screen, however many of these policies sit at the table.
    _seat_on_screen: tuple[int, int] | None = None  # the deal's seed, and the seat

    def __init__(self, name: str = "", sampling: Sampling | None = None) -> None:
        self.name = f"human:{name}" if name else "human"
        self._opening: list[Message] = []

    async def reply(self, request: Request) -> Reply:
        # Blocking the event loop is deliberate: no other episode can write to the screen while a person reads it.
        # asyncio puts Ctrl-C off until the next `await`, which would leave `input` waiting for Enter.
        with as_interrupt(signal.SIGINT):
            self._change_seats(request)
            *opening, view = request.messages
            for message in [view] if opening == self._opening else request.messages:
                print(f"\n{_printable(message['content'])}")
            self._opening = opening
            return Reply(_read_reply())

    def _change_seats(self, request: Request) -> None:
        """When people share a terminal, wipe one seat's view before showing another's."""
        seed, seat = request.game.seed, request.game.seat
        shown, HumanPolicy._seat_on_screen = HumanPolicy._seat_on_screen, (seed, seat)
        if shown and shown[0] == seed and shown[1] != seat and sys.stdin.isatty():
            print(_CLEAR_SCREEN_AND_SCROLLBACK, end="")
            _read_line(f"Pass the keyboard to player {seat}, who presses Enter. ")
            self._opening = []


def _printable(text: str) -> str:
    """A prompt may quote another seat's model, which must not get to send the terminal commands."""
    return "".join(char if char.isprintable() or char in "\n\t" else "\ufffd" for char in text)


def _read_reply() -> str:
    """One line that is not blank, or a whole fenced block."""
    while not (first := _read_line("> ")).strip():
        pass
    lines = [first]
    if first.count(_FENCE) == 1:
        lines.append(_read_line(". "))
        while _FENCE not in lines[-1]:
            lines.append(_read_line(". "))
    return "\n".join(lines)


def _read_line(cue: str) -> str:
    try:
        return input(cue)
    except EOFError:
        print()
        raise InputEnded("the input ended before the game did") from None
