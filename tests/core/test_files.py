import errno
import os
import resource
import shutil
from contextlib import contextmanager

import pytest

from mindgames.core.errors import DiskFull, PolicyError
from mindgames.core.files import append_line, content_digest, drafting, full_disk, write_whole, writing

ROOM = 4096


@contextmanager
def little_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_is_named_and_leaves_the_old_file_alone(tmp_path):
    write_whole(file := tmp_path / "notes", "old")
    with pytest.raises(DiskFull, match=f"^the disk is full .* {file} "), little_room():
        write_whole(file, "x" * 2 * ROOM)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(file, "old")]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_a_quota_counts_as_a_full_disk(number, tmp_path):
    with pytest.raises(DiskFull), writing(tmp_path):
        raise OSError(number, os.strerror(number))


def test_a_copied_folder_that_does_not_fit_is_removed(tmp_path):
    write_whole(tmp_path / "source" / "weights", "x" * 2 * ROOM)
    with pytest.raises(DiskFull, match="model"), little_room(), drafting(tmp_path / "model") as draft:
        shutil.copytree(tmp_path / "source", draft)
    assert os.listdir(tmp_path) == ["source"]


@pytest.mark.slow
@pytest.mark.parametrize("library", ["torch", "safetensors", "tokenizers"])
def test_a_full_disk_is_told_from_the_errors_of_model_libraries(library, tmp_path):
    torch, safetensors, tokenizers = map(pytest.importorskip, ["torch", "safetensors.torch", "tokenizers"])
    weights, words = {"weight": torch.zeros(100 * ROOM)}, {f"word{n}": n for n in range(ROOM)}
    save = {
        "torch": lambda path: torch.save(weights, path),
        "safetensors": lambda path: safetensors.save_file(weights, path),
        "tokenizers": lambda path: tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "word0")).save(str(path)),
    }[library]
    with pytest.raises(DiskFull), little_room(), drafting(tmp_path / "model") as draft:
        draft.mkdir()
        save(draft / "file")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), PermissionError(), PolicyError("No space left on device")])
def test_any_other_failure_passes_through_and_leaves_no_draft(error, tmp_path):
    with pytest.raises(type(error)), drafting(tmp_path / "model") as draft:
        write_whole(draft / "file", "half")
        raise error
    assert not os.listdir(tmp_path)


def test_a_draft_that_a_kill_left_is_not_built_on(tmp_path):
    write_whole(tmp_path / ".model.draft" / "stale", "")
    with drafting(tmp_path / "model") as draft:
        draft.mkdir()
    assert list(tmp_path.rglob("*")) == [tmp_path / "model"]


def test_a_line_that_does_not_fit_does_not_spoil_the_next(tmp_path):
    append_line(file := tmp_path / "lines", "first")
    with pytest.raises(DiskFull, match=str(file)), little_room():
        append_line(file, "x" * 2 * ROOM)
    append_line(file, "second")
    assert file.read_text() == "first\nsecond\n"


def test_a_folder_can_be_asked_whether_it_has_room(tmp_path):
    with little_room():
        sentence = full_disk(tmp_path / "not" / "made")
    assert sentence.startswith("the disk is full") and str(tmp_path / "not" / "made") in sentence
    assert full_disk(tmp_path) is None
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (b'{"a": 1, "b": "\\u00e9"}\n{}\n', '\ufeff\r\n{ "b":"é","a":1 }\r\n\r\n{}'.encode(), True),
        (b'{"a": 1}\n{}\n', b'{}\n{"a": 1}\n', False),
        (b'{"a": "x y"}\n', b'{"a": "xy"}\n', False),
        (b"a,b\n1,2\n", b"a,b\n1,3\n", False),
        (b"\xff\x00", b"\xff\x01", False),
    ],
)
def test_a_digest_follows_the_content(first, second, same, tmp_path):
    (tmp_path / "first").write_bytes(first)
    (tmp_path / "second").write_bytes(second)
    assert (content_digest(tmp_path / "first") == content_digest(tmp_path / "second")) == same
