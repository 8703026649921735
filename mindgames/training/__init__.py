"""Recipes, GPU plans, process supervision, warm starts and publishing."""
