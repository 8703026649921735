"""Models that are built on the spot, small enough for a CPU."""
