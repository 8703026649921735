"""Every setting on every seed: which runs that makes, and running them."""
