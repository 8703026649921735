"""What the play loop adds to any game's prompt, by options that every game has."""

from dataclasses import dataclass
from functools import cache
from inspect import get_annotations

from mindgames.core.episode import Message
from mindgames.core.game import SCAFFOLDS, Game, Options
from mindgames.core.lifetime import at_the_start

_NOTE_RULES = (
    "With your move you may write yourself a note, as <note>...</note>, of up to {limit} characters. You will see it on"
    " your next turn, and nobody else will. Keep your move outside the note."
)


@cache
def scaffold_options(kind: type[Options]) -> tuple[str, ...]:
    """The options that this game leaves to the loop. One of the same name that it declares is its own affair."""
    declared = {name for base in kind.__mro__ if base is not Options for name in get_annotations(base)}
    return tuple(name for name in SCAFFOLDS if name in kind.model_fields and name not in declared)


def prefaced(messages: list[Message], text: str | None) -> list[Message]:
    """The user's text goes ahead of the rules, in the one system message that templates allow."""
    if not text:
        return messages
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": text}, *messages]
    return [{"role": "system", "content": f"{text}\n\n{messages[0]['content']}"}, *messages[1:]]


def unprefaced(messages: list[Message], text: str | None) -> list[Message]:
    """Undoes `prefaced`."""
    first, *rest = messages
    if not text or first["role"] != "system":
        return messages
    if first["content"] == text:
        return rest
    return [{**first, "content": first["content"].removeprefix(f"{text}\n\n")}, *rest]


def appended(messages: list[Message], text: str) -> list[Message]:
    *opening, last = messages
    return [*opening, {**last, "content": f"{last['content']}\n\n{text}"}]


def with_note(messages: list[Message], note: str | None) -> list[Message]:
    return appended(messages, f"Your note from your last turn:\n{note}") if note else messages


@dataclass(frozen=True, slots=True)
class Scaffolds:
    system_prompt: str | None = None
    notes: int | None = None  # the most characters in one
    conversation: bool | None = None

    @staticmethod
    def of(options: Options) -> "Scaffolds":
        return Scaffolds(**{name: getattr(options, name) for name in scaffold_options(type(options))})

    def around(self, messages: list[Message], note: str | None = None) -> list[Message]:
        """What never changes goes into the opening, which samplers cache. The seat's note follows its view."""
        if self.notes:
            rules, (first, *rest) = _NOTE_RULES.format(limit=self.notes), messages
            has_rules = first["role"] == "system"
            messages = [*appended([first], rules), *rest] if has_rules else prefaced(messages, rules)
        return prefaced(with_note(messages, note), self.system_prompt)


def invites_notes(messages: list[Message]) -> bool:
    """Whether a stored prompt is from a game with notes on."""
    return _NOTE_RULES.partition("{")[0] in str(messages[0].get("content"))


def first_prompt(game: Game) -> list[Message]:
    """What a model is sent as the game begins."""
    return at_the_start(game, lambda game: Scaffolds.of(game.options).around(game.prompt()))
