"""Dataset rows: reading them as deals, and writing them."""
