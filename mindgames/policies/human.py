"""A person at the terminal."""

import json
import re
import signal
import sys

from mindgames.core import Message, Policy, Reply, Request, Sampling
from mindgames.core.calls import CLOSER, OPENER, TOOL_NAME
from mindgames.core.errors import MindgamesError
from mindgames.core.signals import as_interrupt
from mindgames.core.tools import Schema
from mindgames.policies.commentary import news
from mindgames.terminal import plain

_FENCE = "```"
_FENCES = re.compile(rf"\A{_FENCE}.*\n|\n{_FENCE}\Z")
_HOW_TO_CALL = 'To call one, type NAME {"ARGUMENT": VALUE, ...}, or NAME VALUE to give only its first argument.'
_CLEAR_SCREEN_AND_SCROLLBACK = "\033[H\033[2J\033[3J"


class InputEnded(MindgamesError):
    """The person has left. Unlike a failed request, that stops every episode and is not worth a retry."""


class HumanPolicy(Policy):
    """Shows a person the prompt that a model would get, and the moves since their turn if those are public."""

    # There is one screen, however many of these policies sit at the table.
    _seat_on_screen: tuple[int, int] | None = None  # the deal's seed, and the seat

    def __init__(self, name: str = "", sampling: Sampling | None = None) -> None:
        self.name = f"human:{name}" if name else "human"
        self._opening: list[Message] = []

    async def reply(self, request: Request) -> Reply:
        # Blocking the event loop is deliberate: no other episode can write to the screen while a person reads it.
        # asyncio puts Ctrl-C off until the next `await`, which would leave `input` waiting for Enter.
        with as_interrupt(signal.SIGINT):
            wiped = self._change_seats(request)
            *opening, view = request.messages
            if request.earlier and not wiped:
                show(request.messages[len(request.earlier[-1].messages) + 1 :])  # the reply is on the screen already
            else:
                show([view] if opening == self._opening else request.messages)
                if request.tools:
                    print(plain("\n".join(["\nTools:", *map(_describe, request.tools), _HOW_TO_CALL])))
            if told := news(request.game, request.game.seat, request.turns, request.dropouts):
                print("", *told, sep="\n")
            self._opening = opening
            return Reply(_as_call(_read_reply(), request.tools))

    def _change_seats(self, request: Request) -> bool:
        """When people share a terminal, wipe one seat's view before showing another's."""
        seed, seat = request.game.seed, request.game.seat
        shown, HumanPolicy._seat_on_screen = HumanPolicy._seat_on_screen, (seed, seat)
        if shown and shown[0] == seed and shown[1] != seat and sys.stdin.isatty():
            print(_CLEAR_SCREEN_AND_SCROLLBACK, end="")
            if readline := sys.modules.get("readline"):
                readline.clear_history()  # or the Up key would bring back the last seat's sealed bid
            _read_line(f"Pass the keyboard to player {seat}, who presses Enter. ")
            self._opening = []
            return True
        return False


def show(messages: list[Message]) -> None:
    for message in messages:
        mark = {"assistant": "> ", "tool": "→ "}.get(message["role"], "")
        print(f"\n{mark}{plain(message['content'])}")


def _describe(tool: Schema) -> str:
    function = tool["function"]
    lines = [f"  {function['name']}: {function.get('description', '')}"]
    for name, argument in _arguments(tool).items():
        shape = {key: value for key, value in argument.items() if key != "description"}
        kind = shape["type"] if shape.keys() == {"type"} else json.dumps(shape, ensure_ascii=False)
        lines.append(f"    {name} ({kind}) {argument.get('description', '')}".rstrip())
    return "\n".join(lines)


def _arguments(tool: Schema) -> dict[str, Schema]:
    return tool["function"].get("parameters", {}).get("properties", {})


def _as_call(typed: str, tools: list[Schema]) -> str:
    """A line that begins with a tool's name, in the plain form. A slip stays in it, for the game to answer."""
    offered = {tool["function"]["name"]: _arguments(tool) for tool in tools}
    name, _, given = typed.rstrip().partition(" ")
    given = given.strip()
    if not (name in offered or (offered and TOOL_NAME.fullmatch(name) and given.startswith('{"'))):
        return typed
    if given and not given.startswith("{") and offered[name]:
        first, argument = next(iter(offered[name].items()))
        value = json.dumps(_FENCES.sub("", given), ensure_ascii=False) if argument.get("type") == "string" else given
        given = f"{{{json.dumps(first)}: {value}}}"
    return f'{OPENER}{{"name": "{name}", "arguments": {given or "{}"}}}{CLOSER}'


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
