"""Markdown and plots over evaluations and training folders."""

from mindgames.evaluation.report.document import write_report
from mindgames.evaluation.report.plots import plot_grouped_bars, plot_learning_curve

__all__ = ["plot_grouped_bars", "plot_learning_curve", "write_report"]
