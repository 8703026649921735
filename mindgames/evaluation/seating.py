"""Who sits where, and which seed a deal gets."""

from collections.abc import Sequence

from mindgames.core import Deal, Policy


def seat(deal: Deal, policies: Sequence[Policy]) -> list[Policy]:
    """A lone policy leaves to bots the seats that the deal gives them. One policy for each seat overrides the deal."""
    return deal.table(policies[0]) if len(policies) == 1 else list(policies)
