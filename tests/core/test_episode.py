import asyncio
import json
from pathlib import Path

import pytest

import mindgames
from mindgames import Episode, InputError, Reply, read_episodes
from mindgames.core import Tokens, Usage
from mindgames.core.files import read_jsonl
from tests.core import toy


@pytest.fixture
def episode():
    awkward = Reply("\u2028\ud800\n\x00é", "why", "stop", "host", Usage(3, 2, cost=0.5), Tokens([1], [2], [-0.25]))
    return asyncio.run(mindgames.play(mindgames.make(f"{toy.__file__}:Count"), toy.Script(awkward, *"1234")))


@pytest.mark.parametrize("layout", ["{}\n{}\n", "\ufeff{}\r\n{}\r\n", "\n{}\n \n\n{}"])
def test_an_episode_comes_back_whole_however_its_file_was_saved(tmp_path, episode, layout):
    (tmp_path / "episodes.jsonl").write_bytes(layout.format(episode.to_json(), episode.to_json()).encode())
    assert list(read_episodes(tmp_path)) == [episode, episode]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"version": 2}', "line 1: format version 2, but this release reads version 1"),
        (b'\n{"version": 1}', "line 2: game: Field required"),
        (b'{"version": 1, "ga', "line 1: not JSON"),
        (b"[]", "line 1: expected one JSON object a line, found list"),
        (b"[" * 100_000, "line 1: nested too deeply"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_its_line_and_cause(tmp_path, content, message):
    (tmp_path / "episodes.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read_episodes(tmp_path))


def test_a_line_past_the_limit_is_refused(tmp_path):
    (tmp_path / "rows").write_text('{"a":1}\n{"a":12}\n')
    with pytest.raises(InputError, match="line 2: longer than the limit of 7"):
        list(read_jsonl(tmp_path / "rows", 7))


def test_a_field_that_a_tool_wrote_as_null_is_one_that_was_left_out(episode):
    record = episode.to_dict() | {"scores": None, "successes": None, "step": None}
    assert Episode.from_dict(record) == episode


def test_ids_and_logprobs_must_agree():
    with pytest.raises(ValueError, match="2 token ids but 1 log-probs"):
        Tokens([1], [2, 3], [-0.1])


def test_the_stored_sample_of_version_1_opens_whole():
    sample = Path(__file__).parents[1] / "formats" / "episodes.v1.jsonl"
    stored = [json.loads(line) for line in sample.read_text().splitlines()]
    episodes = list(read_episodes(sample))
    assert [episode.game for episode in episodes] == ["hanabi", "tetris", "arithmetic"]
    for record, episode in zip(stored, episodes, strict=True):
        assert record.items() <= json.loads(episode.to_json()).items()
    assert (episodes[0].scores, episodes[0].competitive) == ([episodes[0].score] * 2, False)
