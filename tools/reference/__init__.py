"""Writes docs/settings.md from `template.md` and the code's own fields and tables: `python -m tools.reference`."""
