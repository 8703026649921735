"""Whether a warm start would teach replies that the recipe lets the model give."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from mindgames.core import Deal, Episode, InputError, training_seed
from mindgames.core.deal import BEFORE_TRAINING, some_kinds
from mindgames.core.errors import GameError
from mindgames.core.guard import guarding
from mindgames.core.notes import Noted, split_note
from mindgames.core.reading import parse_move
from mindgames.core.scaffolds import Scaffolds, invites_notes
from mindgames.core.text import closed_answers, split_thinking, without_thinking
from mindgames.datasets.files import read_sft_rows
from mindgames.datasets.sft import expert_episodes, first_reply, is_taught, sft_rows
from mindgames.policies.tool_forms import in_plain_form
from mindgames.runs.recipe import SMALL_MODEL, Recipe
from mindgames.runs.sections import EXPERT

Row = dict[str, Any]

_MOST_ROWS = 1000  # spread over the file
_MOST_GAMES = 32
_ENOUGH_TURNS = 200  # a few long games show as much as many short ones, and every start waits for them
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
    of_expert = source == EXPERT
    rows = sft_rows(_expert_episodes(deals, recipe.warm_start.bot)) if of_expert else _file_rows(Path(source))
    judge = _Judge(recipe, deals, tokenizer)
    replies = [list(faults) for row in rows for faults in judge.replies(row)]
    name = "the expert's turns" if of_expert else f"the rows of {source}"
    if not replies:
        raise InputError(f"the warm start has no valid reply to teach in {name}")
    found = Counter(fault for faults in replies for fault in faults)
    for fault, misfit in judge.misfits().items():
        if (share := found[fault] / len(replies)) > misfit.warned:
            account = f"{max(share, 0.01):.0%} of {name} {misfit.what}"
            if share > misfit.refused:
                raise InputError(f"the warm start does not fit the recipe: {account}; {misfit.cure}")
            warn(f"in the warm start, {account}")


class _Judge:
    def __init__(self, recipe: Recipe, deals: Sequence[Deal], tokenizer: Any) -> None:
        self._recipe, self._games = recipe, [deal.make() for deal in some_kinds(deals)]
        self._has_notes = any(Scaffolds.of(game.options).notes for game in self._games)
        self._longest_reply = self._longest_row = 0
        self._tokenizer = tokenizer

    def replies(self, row: Row) -> Iterator[Iterator[str]]:
        """The faults of each reply that the row teaches."""
        messages, tools = row["messages"], row.get("tools")
        has_notes, asked = invites_notes(messages), False
        # The small model has one token for all of the rules, and for all of the tools.
        is_small = self._recipe.model == SMALL_MODEL
        before = self._tokens(json.dumps(tools)) if tools and not is_small else 0
        for message in messages:
            text = in_plain_form([message], ())[0]["content"]
            if is_taught(message):
                yield self._faults(split_note(text, 1) if has_notes else Noted(text), text, before, asked)
            if message["role"] == "assistant":
                before += self._tokens(without_thinking(text))  # a template may drop the thought
            else:
                # A game may ask for a thought in the open, which a model with no thinking mode of its own can give.
                asked |= without_thinking(text) != text
                before += 0 if is_small and message["role"] == "system" else self._tokens(text)

    def _faults(self, noted: Noted, reply: str, before: int, asked: bool) -> Iterator[str]:
        recipe, (thought, answer) = self._recipe, split_thinking(noted.rest)
        has_mode = self._tokenizer and self._tokenizer.token_to_id("<think>") is not None
        if thought and not recipe.sampling.thinking and (has_mode or not asked):
            yield "thinks"
        if not thought and recipe.sampling.thinking:
            yield "does not think"
        tokens = self._tokens(reply) + (not closed_answers(answer))  # a bare answer needs room for the end token too
        row = before + tokens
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
                if parse_move(game, reply) is not None:
                    return True
        return False


def _file_rows(path: Path) -> Iterator[Row]:
    stride = -(-sum(1 for _ in read_sft_rows(path)) // _MOST_ROWS)
    return islice(read_sft_rows(path), 0, None, stride)


def _expert_episodes(deals: Sequence[Deal], bot: str) -> Iterator[Episode]:
    kinds, turns = some_kinds(deals), 0
    for number in range(_MOST_GAMES):  # on training's seeds, since a game may hold other questions out
        if turns >= _ENOUGH_TURNS and number % len(kinds) == 0:
            return
        deal = replace(kinds[number % len(kinds)], seed=training_seed(0, BEFORE_TRAINING, number))
        game = deal.make()
        # A blocking game's move takes time.
        for episode in [first_reply(game, bot)] if game.blocking else expert_episodes([deal], bot):
            turns += len(episode.turns)
            yield episode
