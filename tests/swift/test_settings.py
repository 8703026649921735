import pytest

from mindgames import InputError
from mindgames.swift.settings import PluginSettings, plugin_variables


def test_settings_survive_the_trip_through_the_environment(monkeypatch, tmp_path):
    curriculum = {"game": "tetris", "levels": [{"dim_board": [4, 4]}], "promote_at": 5}
    settings = PluginSettings(
        held_out_sampling={"temperature": 0},
        discount=0.5,
        overlap=True,
        curriculum=curriculum,
        run_dir=tmp_path / "a b",
    )
    for name, value in plugin_variables(dict(settings)).items():
        monkeypatch.setenv(name, value)
    assert PluginSettings.read().model_dump() == settings.model_dump()


@pytest.mark.parametrize("value", ["1", "True", "yes"])
def test_a_switch_may_be_spelt_in_any_usual_way(monkeypatch, value):
    monkeypatch.setenv("MINDGAMES_OVERLAP", value)
    assert PluginSettings.read().overlap


@pytest.mark.parametrize(("name", "value"), [("token_budget", "lots"), ("curriculum", "{levels")])
def test_a_wrong_value_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"MINDGAMES_{name.upper()}", value)
    with pytest.raises(InputError, match=name):
        PluginSettings.read()
