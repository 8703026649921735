"""The back end that trains with ms-swift's commands. It plans, checks and starts them, and imports none of it."""
