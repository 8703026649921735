"""Whether a warm start would teach replies that the recipe lets the model give."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from mindgames.core import Deal, InputError, Message, training_seed
from mindgames.core.deal import BEFORE_TRAINING, some_kinds
from mindgames.core.errors import GameError
from mindgames.core.files import read_jsonl
from mindgames.core.guard import guarding
from mindgames.core.notes import Noted, split_note
from mindgames.core.scaffolds import Scaffolds, first_prompt, invites_notes
from mindgames.core.text import closed_answers, split_thinking, without_thinking
from mindgames.datasets.files import MAX_ROW_CHARS
from mindgames.datasets.sft import expert_episodes, sft_rows
from mindgames.policies.bot import BotPolicy
from mindgames.runs.recipe import SMALL_MODEL, Recipe
from mindgames.runs.sections import EXPERT

_MOST_ROWS = 1000  # spread over the file
_GAMES_PLAYED = 32
_AGAIN = "write the rows again with `mindgames data --sft --from RUN --drop-reasoning`"


@dataclass(frozen=True, slots=True)
class _Misfit:
    what: str
    cure: str
    refused: float = 0.1  # above this share of the rows
    warned: float = 0.0


def check_warm_rows(recipe: Recipe, deals: Sequence[Deal], tokenizer: Any, warn: Callable[[str], None]) -> None:
    """Without a tokenizer a word counts as a token, which finds only the replies that are far too long."""
    source = recipe.warm_start.source
    chats = list(_expert_chats(deals, recipe.warm_start.bot) if source == EXPERT else _file_chats(Path(source)))
    judge = _Judge(recipe, deals, tokenizer)
    found = Counter(fault for chat in chats for fault in judge.faults(chat))
    for fault, misfit in judge.misfits().items():
        rows = "the expert's turns" if source == EXPERT else f"the rows of {source}"
        if (share := found[fault] / len(chats)) > misfit.warned:
            account = f"{max(share, 0.01):.0%} of {rows} {misfit.what}"
            if share > misfit.refused:
                raise InputError(f"the warm start does not fit the recipe: {account}; {misfit.cure}")
            warn(f"in the warm start, {account}")


class _Judge:
    def __init__(self, recipe: Recipe, deals: Sequence[Deal], tokenizer: Any) -> None:
        self._recipe, self._games = recipe, [deal.make() for deal in some_kinds(deals)]
        self._has_notes = any(Scaffolds.of(game.options).notes for game in self._games)
        self._longest_reply = self._longest_row = 0
        self._tokenizer = tokenizer

    def faults(self, chat: list[Message]) -> Iterator[str]:
        recipe, (*prompt, reply) = self._recipe, (str(message.get("content") or "") for message in chat)
        noted = split_note(reply, 1) if invites_notes(chat) else Noted(reply)
        thought, answer = split_thinking(noted.rest)
        # A game may ask for a thought in the open, which a model with no thinking mode of its own can give.
        asked = any(without_thinking(text) != text for text in prompt)
        has_mode = self._tokenizer and self._tokenizer.token_to_id("<think>") is not None
        if thought and not recipe.sampling.thinking and (has_mode or not asked):
            yield "thinks"
        if not thought and recipe.sampling.thinking:
            yield "does not think"
        tokens = self._tokens(reply) + (not closed_answers(answer))  # a bare answer needs room for the end token too
        # The small model has one token for all of the rules.
        row = tokens + sum(map(self._tokens, prompt[-1:] if recipe.model == SMALL_MODEL else prompt))
        self._longest_reply, self._longest_row = max(self._longest_reply, tokens), max(self._longest_row, row)
        if tokens > recipe.max_tokens:
            yield "long reply"
        elif row > recipe.max_length + recipe.max_tokens:
            yield "long row"
        if any(stop and reply.partition(stop)[2].strip() for stop in recipe.sampling.stop):
            yield "stopped"
        if noted.note and not self._has_notes:
            yield "notes"
        if recipe.warm_start.source != EXPERT and not self._is_a_move(answer.strip()):
            yield "no move"

    def misfits(self) -> dict[str, _Misfit]:
        """Causes come before their effects: reasoning is the usual reason for a long reply."""
        recipe, least = self._recipe, "" if self._tokenizer else "at least "
        teacher = "set sampling.thinking=false, or set warm_start.source to the rows of a teacher that reasons"
        return {
            "thinks": _Misfit(
                "hold reasoning, but sampling.thinking is off", f"{_AGAIN}, or set sampling.thinking=true"
            ),
            "does not think": _Misfit("hold no reasoning, but sampling.thinking is on", teacher, refused=0.5),
            "long reply": _Misfit(
                f"have replies longer than the {recipe.max_tokens} tokens of sampling.max_tokens",
                f"set sampling.max_tokens to {least}{self._longest_reply}, or use shorter replies",
            ),
            "long row": _Misfit(
                f"are longer than max_length and sampling.max_tokens together, {recipe.max_length + recipe.max_tokens}",
                f"set max_length to at least {self._longest_row}",
            ),
            "stopped": _Misfit("go on past a string of sampling.stop", "take that string out of sampling.stop"),
            "notes": _Misfit("hold a note, but the game has notes off", "set the option notes=true"),
            # Rows of another task may be meant, and a game may read a reply only in the position that it was for.
            "no move": _Misfit("name no move in this recipe's games; are they for another game or style?", "", 1, 0.99),
        }

    def _tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False) if self._tokenizer else text.split())

    def _is_a_move(self, reply: str) -> bool:
        for game in self._games:
            with suppress(GameError), guarding(game):
                if game.parse(reply) is not None:
                    return True
        return False


def _file_chats(path: Path) -> Iterator[list[Message]]:
    stride = -(-sum(1 for _ in read_jsonl(path, MAX_ROW_CHARS)) // _MOST_ROWS)
    return (row["messages"] for _, row in islice(read_jsonl(path, MAX_ROW_CHARS), 0, None, stride))


def _expert_chats(deals: Sequence[Deal], bot: str) -> Iterator[list[Message]]:
    kinds = some_kinds(deals)
    for number in range(_GAMES_PLAYED):  # on training's seeds, since a game may hold other questions out
        deal = replace(kinds[number % len(kinds)], seed=training_seed(0, BEFORE_TRAINING, number))
        game = deal.make()
        if game.blocking or game.paid:  # a move would take time or money, so only the first reply is read
            with guarding(game):
                reply = game.spell(BotPolicy(bot).move(game))
            yield [*first_prompt(game), {"role": "assistant", "content": reply}]
        else:
            yield from (row["messages"] for row in sft_rows(expert_episodes([deal], bot)))
