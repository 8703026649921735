"""Where the code of TextArena 0.7.4 pays wrongly, breaks its own rules or leaves a seat with no move."""
