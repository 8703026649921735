"""Other people's environments as games, and the sessions that they are played in."""
