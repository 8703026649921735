"""The arithmetic experiment."""
