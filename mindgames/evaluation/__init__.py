"""Parallel runs, run folders, statistics, reports and the viewer."""
