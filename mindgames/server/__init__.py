"""A NeMo Gym resource server for any single-seat game."""
