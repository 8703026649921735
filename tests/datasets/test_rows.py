import json

import pytest

from mindgames.core import Deal, InputError
from mindgames.datasets.files import read_deals, write_rows
from mindgames.datasets.mixes import standard_deals
from mindgames.datasets.nemo_gym import nemo_row
from mindgames.datasets.rows import deal_from_row, row_from_deal

OLD_HANABI = {"messages": [], "env_config": {"name": "hanabi_env", "env_id": "Hanabi-v0-train", "num_players": 2}}
NEMO = {"game_id": 1, "seed": 60494, "dim_board": [5, 4], "box_type": 2, "responses_create_params": {"input": []}}
DEALS = [
    Deal("tetris", 2**48 + 1, {"dim_board": [5, 4], "style": "terse"}),
    Deal("hanabi", None, {"players": 3}, ("model", "bot:expert", "model")),
    Deal("arithmetic", 0, {"difficulty": 3}),
]


def saved(tmp_path, *rows):
    write_rows(tmp_path / "rows.jsonl", rows)
    return tmp_path / "rows.jsonl"


def test_our_rows_come_back_as_they_went(tmp_path):
    assert read_deals(saved(tmp_path, *map(row_from_deal, DEALS))) == DEALS


def test_two_deals_never_share_their_messages():
    assert len({str(row_from_deal(deal)["messages"]) for deal in standard_deals("tetris", 50)}) == 50


@pytest.mark.parametrize("suffix", ["", "-train", "-raw"])
@pytest.mark.parametrize("env_id", ["Hanabi-v0", "HanabiStandard-v0", "hanabi-V0"])
def test_the_old_hanabi_row_has_no_seed_of_its_own(env_id, suffix):
    row = {"env_config": OLD_HANABI["env_config"] | {"env_id": env_id + suffix}}
    assert deal_from_row(row) == Deal("hanabi", None, {"players": 2})


def test_every_old_hanabi_key_reaches_the_game(tmp_path):
    config = OLD_HANABI["env_config"] | {"seed": 7, "max_steps": 90, "info_tokens": 5, "fuse_tokens": 4}
    game = read_deals(saved(tmp_path, {"env_config": config}))[0].make()
    options = game.options
    assert (game.seed, options.max_steps, options.max_info_tokens, options.max_life_tokens) == (7, 90, 5, 4)


def test_nemo_gym_rows():
    expected = Deal("tetris", 60494, {"dim_board": [5, 4], "box_type": 2})
    assert deal_from_row(NEMO) == expected
    assert deal_from_row({"seed": 60494, "dim_x": 5, "dim_y": 4, "box_type": 2}) == expected


@pytest.mark.parametrize("tools", [True, False])
def test_editing_one_of_our_nemo_gym_rows_changes_its_deal(tools):
    row = nemo_row(DEALS[0], 0, tools=tools)
    assert deal_from_row(row) == DEALS[0]
    edited = deal_from_row(row | {"seed": 1, "dim_board": [6, 6]})
    assert edited == Deal("tetris", 1, {"dim_board": [6, 6], "style": "terse"})


def test_gaps_json_text_floats_and_letter_case_change_nothing():
    config = {"Name": " Tetris", "seed": 3.0, "players": None, "seats": None, "box_type": 2}
    for form in (config, json.dumps(config)):
        assert deal_from_row({"env_config": form, "dim_board": None}) == Deal("tetris", 3, {"box_type": 2})


@pytest.mark.slow
def test_a_mixed_file_survives_hf_datasets(tmp_path):
    datasets = pytest.importorskip("datasets")
    rows = [*map(row_from_deal, DEALS), OLD_HANABI, NEMO, {"messages": [{"role": "user", "content": "2+2?"}]}]
    loaded = datasets.Dataset.from_json(str(saved(tmp_path, *rows)), cache_dir=str(tmp_path))
    assert list(map(deal_from_row, loaded)) == list(map(deal_from_row, rows))


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [{"role": "user", "content": "2+2?"}], "solution": "4", "seed": "x"},
        {"env_config": None},
        {"env_config": "not JSON"},
        {"env_config": {"name": "math_env", "seed": -1}},
        {"env_config": {"name": "other_tetris"}, "box_type": 1},
        {"game_id": 1, "seed": 5, "dim_x": 6, "dim_y": 6, "num_boxes": 1, "responses_create_params": {}},
    ],
)
def test_other_peoples_rows_are_left_alone(row):
    assert deal_from_row(row) is None


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"name": "tetriss"}, "did you mean 'tetris'"),
        ({}, "names no game"),
        ({"name": "tetris", "boxtype": 1}, "did you mean 'box_type'"),
        ({"name": "tetris", "seed": -1}, "seed must be"),
        ({"name": "tetris", "seed": 1.5}, "seed must be"),
        ({"name": "tetris", "seed": True}, "seed must be"),
        ({"name": "hanabi_env", "env_id": "Chess-v0"}, "unknown env_id"),
        ({"name": "hanabi", "seats": "model"}, "must be a list"),
        ({"name": "hanabi", "seats": ["model"]}, "lists 1, but hanabi has 2"),
        ({"name": "hanabi", "seats": ["model", "bot:exprt"]}, "did you mean 'bot:expert'"),
        ({"name": "hanabi", "seats": ["bot:random", "bot:expert"]}, "only bots"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, config, cause):
    with pytest.raises(InputError, match=f"rows.jsonl, line 2: .*{cause}"):
        read_deals(saved(tmp_path, NEMO, {"env_config": config}))


def test_a_file_from_windows_reads_the_same(tmp_path):
    path = saved(tmp_path, NEMO, OLD_HANABI)
    clean = read_deals(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert read_deals(path) == clean


def test_an_empty_file_is_refused(tmp_path):
    (tmp_path / "empty").write_text("\n")
    with pytest.raises(InputError, match="no rows"):
        read_deals(tmp_path / "empty")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = saved(tmp_path, NEMO)
    with pytest.raises(TypeError):
        write_rows(path, [OLD_HANABI, {"not JSON": object()}])
    assert json.loads(path.read_text()) == NEMO
    assert list(tmp_path.iterdir()) == [path]
