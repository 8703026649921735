"""Parallel runs and their folders, statistics, tournaments, and the check of a game."""
