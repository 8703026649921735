"""All that touches ms-swift. `flags` and `limits` load neither ms-swift nor torch."""
