"""All that touches ms-swift. `settings` and `flags` load neither ms-swift nor torch."""
