import os

import pytest


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No test may meet a developer's key or `.env`, and so none can call a real server."""
    clean = {name: value for name, value in os.environ.items() if not name.upper().startswith(("MINT", "TINKER"))}
    monkeypatch.setattr(os, "environ", clean)
    monkeypatch.chdir(tmp_path)
