"""A training run as data: its recipe, and the folder that holds it and its results."""
