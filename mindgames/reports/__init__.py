"""Markdown, plots and the viewer, over evaluations and training folders."""
