"""Dataset rows in NeMo Gym's format."""

from typing import Any

from mindgames.core import Deal, Game, InputError
from mindgames.core.dialogue import tools_of
from mindgames.core.lifetime import at_the_start
from mindgames.core.scaffolds import Scaffolds
from mindgames.datasets.rows import NEMO_TETRIS_KEYS, row_from_deal
from mindgames.games.tetris import Tetris
from mindgames.games.tetris.tools import STEP_TOOL, opening

# The agents' names in the config that `mindgames serve` ships.
TOOLS_AGENT = "mindgames_tools_agent"
GYMNASIUM_AGENT = "mindgames_gymnasium_agent"
RESPONSES_STEP_TOOL = {"type": "function", **STEP_TOOL}


def nemo_row(deal: Deal, game_id: int, *, tools: bool) -> dict[str, Any]:
    """A row for the tool-calling protocol or for the Gymnasium one. Our trainer and evaluation read both."""
    game = deal.make()
    if game.seats != 1:
        raise InputError(f"NeMo Gym plays one seat, but {deal.game} has {game.seats}; use --format grpo")
    offered, prompt = at_the_start(
        game, lambda game: (tools_of(game), Scaffolds.of(game.options).around(game.prompt()))
    )
    if offered and not isinstance(game, Tetris):
        raise InputError(f"NeMo Gym is served only the tool of tetris; write {deal.game} with --format grpo")
    if not tools:
        params: dict[str, Any] = {"input": prompt[:-1]}  # the server's `/reset` gives the last message
    elif isinstance(game, Tetris):
        refuse_notes(game)
        params = {"input": Scaffolds.of(game.options).around(opening(game.options)), "tools": [RESPONSES_STEP_TOOL]}
    else:
        raise InputError(f"only tetris has a tool; write {deal.game} with --format gymnasium")
    agent = {"type": "responses_api_agents", "name": TOOLS_AGENT if tools else GYMNASIUM_AGENT}
    row = {"game_id": game_id, **deal_columns(deal), "responses_create_params": params, "agent_ref": agent}
    return row | {"messages": row_from_deal(deal)["messages"]}


def refuse_notes(game: Game) -> None:
    if Scaffolds.of(game.options).notes:
        raise InputError("NeMo Gym's tool protocol sends no reply to take notes from; use --format gymnasium")


def deal_columns(deal: Deal) -> dict[str, Any]:
    """NeMo Gym's own keys, and `env_config` for the rest. Each value stands once, so that editing it works."""
    columns: dict[str, Any] = {"seed": deal.seed}
    if deal.game == "tetris":
        columns |= {key: deal.options[key] for key in NEMO_TETRIS_KEYS if key in deal.options}
    rest = {key: value for key, value in deal.options.items() if key not in columns}
    return columns | {"env_config": {"name": deal.game, **rest}}
