"""Dataset rows in NeMo Gym's format."""

from typing import Any

from mindgames.core import Deal, InputError
from mindgames.datasets.rows import row_from_deal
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
    row = {"game_id": game_id, "seed": deal.seed, **row_from_deal(deal)}
    params: dict[str, Any] = {"input": game.prompt()[:-1]}  # the server's `/reset` gives the last message
    if isinstance(game, Tetris):
        row |= {"dim_board": list(game.options.dim_board), "box_type": game.options.box_type}
        params = {"input": opening(game.options), "tools": [RESPONSES_STEP_TOOL]} if tools else params
    elif tools:
        raise InputError(f"only tetris has a tool; write {deal.game} with --format gymnasium")
    # Each value stands once, where NeMo Gym's users would edit it.
    row["env_config"] = {key: value for key, value in row["env_config"].items() if key not in row}
    agent = {"type": "responses_api_agents", "name": TOOLS_AGENT if tools else GYMNASIUM_AGENT}
    return row | {"responses_create_params": params, "agent_ref": agent}
