import pytest

from mindgames import InputError
from mindgames.runtime.log import Log

CLEAN = '{"step": 1}\n{"step": 2}\n'


def steps(log):
    return [record["step"] for record in log.records()]


def test_a_reader_waits_for_whole_lines_and_starts_over_on_a_new_file(tmp_path):
    file, log = tmp_path / "metrics.jsonl", Log(tmp_path / "metrics.jsonl")
    assert steps(log) == []
    file.write_text('{"step": 1}\n{"st')
    assert steps(log) == [1]
    file.write_text(CLEAN)
    assert steps(log) == [2]
    file.write_text('{"step": 1}\n{"step": 3}\n{"step": 4}\n')
    assert steps(log) == [1, 3, 4]


@pytest.mark.parametrize(
    "saved",
    [CLEAN.strip(), "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"), CLEAN.replace("\n", "\r"), CLEAN + '{"step": 3'],
)
def test_a_log_that_was_saved_again_or_torn_is_read_and_continued_whole(tmp_path, saved):
    file = tmp_path / "metrics.jsonl"
    file.write_bytes(saved.encode())
    assert steps(Log(file)) == [1, 2]
    Log(file).mend()
    Log(file).append({"step": 3})
    assert steps(Log(file)) == [1, 2, 3]
    Log(file).mend(last_step=1)
    assert steps(Log(file)) == [1]


@pytest.mark.parametrize(
    ("content", "cause"), [(f"oops\n{CLEAN}".encode(), "line 1: not JSON"), (CLEAN.encode("utf-16"), "UTF-8")]
)
def test_a_damaged_log_is_named_and_left_as_it_is(tmp_path, content, cause):
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        Log(tmp_path / "log").mend()
        steps(Log(tmp_path / "log"))
    assert (tmp_path / "log").read_bytes() == content


def test_a_reader_waits_for_a_character_that_is_half_written(tmp_path):
    log, content = Log(tmp_path / "rollouts.jsonl"), '{"step": "é"}\n{"step": "ü"}\n'.encode()
    log.path.write_bytes(content[:-4])
    assert steps(log) == ["é"]
    log.path.write_bytes(content)
    assert steps(log) == ["ü"]


def test_no_line_holds_a_number_that_json_lacks(tmp_path):
    log = Log(tmp_path / "metrics.jsonl")
    log.append({"loss": float("nan"), "norms": [float("-inf"), 1.5], "note": "NaN"})
    assert log.path.read_text() == '{"loss": null, "norms": [null, 1.5], "note": "NaN"}\n'
