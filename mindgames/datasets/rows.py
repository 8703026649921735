"""The deal that a dataset row asks for."""

from collections.abc import Mapping
from typing import Any

from mindgames.core import Deal


def deal_from_row(row: Mapping[str, Any]) -> Deal | None:
    """None where the row is not one of ours."""
    config = row.get("env_config")
    if not config:
        return None
    options = {key: value for key, value in config.items() if value is not None}
    return Deal(options.pop("name"), options.pop("seed", None), options, tuple(options.pop("seats", ())))


def row_from_deal(deal: Deal) -> dict[str, Any]:
    config = {"name": deal.game, **deal.options}
    if deal.seed is not None:
        config["seed"] = deal.seed
    if deal.seats:
        config["seats"] = list(deal.seats)
    return {"messages": [{"role": "user", "content": deal.game}], "env_config": config}
