import pytest

from tests.environments.openenv_process import openenv  # noqa: F401


@pytest.fixture
def no_waits(monkeypatch):
    """After an outage, an episode is played again at once."""
    monkeypatch.setattr("mindgames.core.loop.REPLAY_WAITS", (0.0,))
