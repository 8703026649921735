"""A trainer that ms-swift's own command started probes its environment."""

import pytest

from mindgames import Outage
from mindgames.core import Deal
from mindgames.swift import trainer
from tests.environments.test_probe import GUESSING
from tests.swift.harness import build, flags_for

pytestmark = pytest.mark.slow


def test_it_warns_of_an_ignored_seed_unless_our_command_has(player, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer.logger, "warning", (said := []).append)
    flags = flags_for(player, tmp_path, [Deal(f"{GUESSING}:OpensByChance")])
    build(flags, run_dir=tmp_path)
    assert "ignores its seed" not in str(said)
    build(flags)
    assert "ignores its seed" in str(said)


def test_it_stops_at_an_absent_server(player, tmp_path):
    with pytest.raises(Outage, match="nobody answers"):
        build(flags_for(player, tmp_path, [Deal(f"{GUESSING}:Down")]))
