"""What all plots share. None touches pyplot, so none needs a display or disturbs a caller's figures."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mindgames.core.files import drafting
from mindgames.evaluation.summary import Summary
from mindgames.terminal import plain

COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6a3d9a", "#8c6d31")  # mostly Okabe-Ito
GREY = "#8a919c"
_STYLE: Any = {
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts, which are the default
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "legend.frameon": False,
}


@contextmanager
def canvas(file: Path, columns: int, width: float, height: float = 3.4, rows: int = 1) -> Iterator[list[Axes]]:
    """Panels, row after row. The file's ending chooses PNG or PDF."""
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables carry such names in full
        figure = Figure(figsize=(width, height), layout="constrained")
        yield list(figure.subplots(rows, columns, squeeze=False).flat)
        with drafting(file) as draft:
            figure.savefig(draft, dpi=130, format=file.suffix[1:] or "png")


def draw_baselines(axes: Axes, baselines: Mapping[str, Summary], figure: str) -> list[Line2D]:
    return [
        axes.axhline(getattr(summary, figure).mean, color=GREY, ls=style, linewidth=1.1, label=short(f"bot:{bot}"))
        for (bot, summary), style in zip(baselines.items(), cycle(("--", ":", "-.", (0, (8, 2)))))
    ]


def column(steps: Sequence[Mapping[str, Any]], name: str) -> np.ndarray:
    """A figure at each of a run's steps. NaN where a step has none."""
    return np.array([value if isinstance(value := line.get(name), int | float) else np.nan for line in steps], float)


def smoothed(values: np.ndarray) -> np.ndarray:
    """A centred moving average over a twentieth of the run."""
    reach = len(values) // 40
    return np.array([values[max(0, index - reach) : index + reach + 1].mean() for index in range(len(values))])


def whole_ticks() -> MaxNLocator:
    return MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)


def short(label: str, most: int = 36) -> str:
    text = "".join(character if character.isprintable() else " " for character in plain(label))
    return text if len(text) <= most else f"{text[: most - 21]}…{text[-20:]}"
