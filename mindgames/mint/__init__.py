"""Training on a remote MinT server. Games are played here; no torch is needed."""

import os

os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # or it warns that torch is absent
