"""Several training runs, with those that differ only by seed taken together."""
