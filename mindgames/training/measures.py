"""All that a run plays just before GRPO and after it: its held-out deals, further games, and exploitability."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from mindgames.core import Deal, InputError, Sampling, each_kind
from mindgames.core.splits import Part
from mindgames.datasets.mixes import deals_left, standard_deals
from mindgames.datasets.rows import with_system_prompt
from mindgames.games.libraries.exploitability import measured_deal, probes
from mindgames.rl.held_out import at_fixed_tables, of_each_kind, with_opponents
from mindgames.rl.seen import asks
from mindgames.rl.settings import SELF_PLAY
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import REPLY_TOKENS, THINKING_TOKENS, Recipe
from mindgames.runs.sections import ALL, Evaluation, FurtherGame

EXPLOITABILITY = "exploitability"


@dataclass(frozen=True)
class Measure:
    name: str  # empty for the held-out deals of the run's own games
    deals: list[Deal]
    sampling: Sampling
    before: Path
    after: Path

    def folder(self, stage: str) -> Path:
        return self.before if stage == "before" else self.after


def measures(recipe: Recipe, folder: TrainingFolder, deals: Sequence[Deal]) -> list[Measure]:
    if not recipe.evaluation.episodes:
        if recipe.evaluation.games:
            raise InputError("evaluation.games are played with the held-out deals; set evaluation.episodes above 0")
        return []

    def beside(name: str, played: list[Deal], sampling: Sampling) -> Measure:
        return Measure(name, played, sampling, folder.further / name / "before", folder.further / name / "after")

    sampling = recipe.evaluation_sampling
    found = [Measure("", recipe.held_out_deals(), sampling, folder.before, folder.after)]
    for each in recipe.evaluation.games:
        if each.folder_name in (EXPLOITABILITY, *(measure.name for measure in found)):
            raise InputError(f"evaluation.games: the name {each.folder_name} is taken; give that game a `name`")
        found.append(beside(each.folder_name, _deals_of(each, recipe), _sampling_of(each, sampling)))
    if samples := recipe.trainer.exploitability:
        found.append(beside(EXPLOITABILITY, probes(measured_deal(deals)) * samples, sampling))
    return found


def _sampling_of(further: FurtherGame, usual: Sampling) -> Sampling:
    """Training's limit may suit a move of one word, and would cut off every answer to another game."""
    own = usual.model_copy(update=further.sampling.model_dump(exclude_defaults=True))
    least = THINKING_TOKENS if own.thinking else REPLY_TOKENS
    return own.model_copy(update={"max_tokens": further.sampling.max_tokens or max(usual.max_tokens or 0, least)})


def _deals_of(further: FurtherGame, recipe: Recipe) -> list[Deal]:
    try:
        rows = deals_left(further.game, 0, further.options)
        usual = Evaluation().episodes if recipe.evaluation.episodes == ALL else recipe.evaluation.episodes
        count = further.episodes or rows or int(usual)
        wanted, seen = standard_deals(further.game, 1 if rows else count, 0, further.options), recipe.seen()
        found = islice(seen.rows(wanted[0], rows), count) if rows else seen.avoided(wanted)
        deals = of_each_kind(list(found), wanted)
        deals = with_system_prompt(deals, recipe.system_prompt)
        return list(map(with_opponents, at_fixed_tables(deals, SELF_PLAY, further.seats)))
    except InputError as error:
        raise InputError(f"evaluation.games: {error}") from None


def left_out(recipe: Recipe, measured: Sequence[Measure]) -> Iterator[str]:
    """A remark on each list of questions that is not asked whole, since its score is then not that of the list."""
    if held_out := [] if recipe.evaluation.dataset else recipe.rows_of(Part.HELD_OUT):
        trained = len(recipe.rows_of(Part.TRAINING))
        yield f"Of the rows of {recipe.dataset}, the run holds out {len(held_out):,} and trains on {trained:,}."
    seen = recipe.seen()
    for kind in each_kind(replace(deal, seats=()) for each in measured for deal in each.deals if asks(deal)):
        total = deals_left(kind.game, 0, kind.options)
        if total and (count := sum(1 for _ in seen.rows(kind, total))) < total:
            yield f"{count:,} of the {total:,} questions of {kind.game} are held out; training keeps the others."
