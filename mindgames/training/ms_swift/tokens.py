"""The tokens of one step, estimated from a few games that bots play."""

from collections import Counter
from collections.abc import Sequence

from mindgames.core import Deal, Message
from mindgames.core.deal import some_kinds
from mindgames.core.registry import SERVERS, library_of
from mindgames.runs.recipe import Recipe
from mindgames.training.ms_swift.preflight import ModelFacts, as_counted, bot_games, characters, without_servers

_PROMPTS_COUNTED = 16  # of each kind of game; the rest go by their characters


def step_tokens(recipe: Recipe, deals: Sequence[Deal], facts: ModelFacts) -> str:
    """The line that a dry run prints."""
    weights, kinds, sums = Counter(deal.kind for deal in deals), some_kinds(deals), Counter[str]()
    episodes = recipe.group_size * recipe.groups_per_step
    for deal in kinds:
        is_here = library_of(deal.game) not in SERVERS
        if not (figures := _of_an_episode(recipe, without_servers([deal])[0], facts) if is_here else None):
            return f"Tokens of a step: not estimated, since no bot plays {deal.game} in a dry run"
        share = weights[deal.kind] / sum(weights[each.kind] for each in kinds)
        sums.update({name: value * share * episodes for name, value in figures.items()})
    read, written, most, trained = (_rounded(sums[name]) for name in ("read", "written", "most", "trained"))
    turns = round(sums["turns"] / episodes, 1)
    basis = [f"{episodes} episodes of {turns:g} turn{'s' * (turns != 1)}, as bots play them"]
    basis += [f"replies from a bot's length to {recipe.max_tokens} tokens"]
    basis += [] if facts.tokenizer else ["a word counts as a token"]
    if recipe.trainer.dynamic_sample and (again := recipe.trainer.max_resample_times):
        basis += [f"tied groups can make play {1 + again} times as much"]
    amounts = f"play reads {read} and writes {written} to {most}; training reads at most {trained}"
    return f"Tokens of a step, estimated: {amounts} ({'; '.join(basis)})"


def _of_an_episode(recipe: Recipe, deal: Deal, facts: ModelFacts) -> dict[str, float] | None:
    """An episode's mean figures for the seats that learn. Play reads each prompt, and training a conversation once."""
    played, seats = list(bot_games(deal)), deal.model_seats
    conversations = [
        [(as_counted(turn.messages, game), turn.reply.text) for turn in turns]
        for game, episode in played
        for turns in episode.conversations
        if not seats or turns[0].seat in seats
    ]
    if not (turns := [turn for each in conversations for turn in each]):
        return None
    counted = turns[:: -(-len(turns) // _PROMPTS_COUNTED)]
    rate = sum(facts.tokens(prompt) for prompt, _ in counted) / max(1, sum(characters(prompt) for prompt, _ in counted))

    def longest(prompt: list[Message], replies: int) -> float:
        return min(characters(prompt) * rate + replies * recipe.max_tokens, recipe.max_length + recipe.max_tokens)

    totals = {
        "turns": len(turns),
        "read": rate * sum(characters(prompt) for prompt, _ in turns),
        "written": sum(min(facts.text_tokens(reply) + 1, recipe.max_tokens) for _, reply in turns),  # with its end
        "most": len(turns) * recipe.max_tokens,
        "trained": sum(longest(each[-1][0], len(each)) for each in conversations),
    }
    return {name: total / len(played) for name, total in totals.items()}


def _rounded(tokens: float) -> str:
    return f"{float(f'{tokens:.2g}'):,.0f}"
