import pytest

import mindgames
from mindgames import InputError
from mindgames.core import game_names, registry


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("hanbi", {}, "unknown game 'hanbi'; did you mean 'hanabi'"),
        ("hanabi", {"player": 2}, "unknown option 'player'; did you mean 'players'"),
        ("hanabi", {"players": "many"}, "players=many"),
        ("hanabi", {"seed": -1}, "seed must be a whole number from 0 up"),
        ("hanabi", {"seed": None}, "seed must be a whole number from 0 up"),
        ("absent.py:Game", {}, "no such file"),
        ("mine.py", {}, "as in mine.py:MyGame"),
        (f"{__file__}:InputError", {}, "not a subclass of mindgames.Game"),
    ],
    ids=range(8),
)
def test_a_wrong_name_or_option_says_what_would_work(name, options, message):
    with pytest.raises(InputError, match=message):
        mindgames.make(name, **options)


def test_names_may_be_in_any_case():
    assert mindgames.make(" Tetris").name == "tetris"
    assert mindgames.make_policy("Bot:Expert").name == "bot:expert"


@pytest.mark.parametrize(("spec", "message"), [("opnai:x", "did you mean 'openai'"), ("bot", "needs a name")])
def test_a_wrong_policy_says_what_would_work(spec, message):
    with pytest.raises(InputError, match=message):
        mindgames.make_policy(spec)


def test_another_package_adds_a_game_through_its_entry_point(tmp_path, monkeypatch, request):
    info = tmp_path / "toys-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: toys\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[mindgames.games]\ncount = tests.core.toy:Count\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry._games.cache_clear()
    request.addfinalizer(registry._games.cache_clear)
    assert "count" in game_names()
    assert mindgames.make("count").step("7") == 7
