"""Print the table of docs/games.md: every game's bots on the same held-out deals, with 95% intervals."""

import argparse
from dataclasses import dataclass, field
from typing import Any

from mindgames.core import game_class
from mindgames.datasets.mixes import standard_deals
from mindgames.evaluation.baselines import baselines
from mindgames.evaluation.summary import Summary


@dataclass(frozen=True)
class Setting:
    game: str
    options: dict[str, Any] = field(default_factory=dict)
    measures: tuple[str, ...] = ("score",)
    deals: int = 1000


SETTINGS = [
    Setting("hanabi", {"players": 2}, ("score", "kept_score", "reward", "success")),
    *(Setting("hanabi", {"players": players}) for players in (3, 4, 5)),
    *(Setting("hanabi", {"variant": variant}, ("score", "reward")) for variant in ("small", "mini")),
    *(Setting("hanabi", {"variant": variant}) for variant in ("very_small", "simple", "three_by_three")),
    Setting("tetris", {}, ("success", "score"), deals=3600),
    Setting("tetris", {"dim_board": "4x4", "box_type": 2}, ("success", "score")),
    *(Setting("tetris", {"dim_board": size, "box_type": 3}, ("success",)) for size in ("5x5", "6x6")),
    Setting("arithmetic", {}, ("success",)),
    Setting("arithmetic", {"difficulty": 1}, ("success",)),
    Setting("addition", {}, ("success",)),
    Setting("chat"),
    Setting("code", {}, ("score", "success"), deals=100),
]


def cell(summary: Summary, measure: str) -> str:
    if measure == "success":
        return f"{summary.success:.1%}"
    return f"{summary.metrics[measure] if measure in summary.metrics else getattr(summary, measure):z.2f}"


def rows(setting: Setting, deals: int) -> list[str]:
    played = baselines(standard_deals(setting.game, deals, options=setting.options))
    options = " ".join(f"`{name}={value}`" for name, value in setting.options.items())
    lines, lead = [], [f"{setting.game} {options}".strip(), f"{deals:,}"]
    for measure in setting.measures:
        blind = "<br>".join(f"`{bot}` {cell(played[bot], measure)}" for bot in game_class(setting.game).blind_bots)
        cells = [*lead, measure, cell(played["random"], measure), blind, cell(played["expert"], measure)]
        lines.append(f"| {' | '.join(cells)} |")
        lead = ["", ""]
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", choices=sorted({each.game for each in SETTINGS}), help="only this game's rows")
    parser.add_argument("--deals", type=int, help="for every row, in place of its own number")
    arguments = parser.parse_args()
    print("| Game | Deals | Measure | `random` | Blind | `expert` |\n|---|--:|---|---|---|---|")
    for setting in SETTINGS:
        if arguments.game in (None, setting.game):
            print("\n".join(rows(setting, arguments.deals or setting.deals)), flush=True)


if __name__ == "__main__":
    main()
