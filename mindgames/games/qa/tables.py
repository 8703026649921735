"""The rows of a file or of a Hub dataset, each with its place for a message to name. Text is never retyped."""

import codecs
import csv
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from pathlib import Path
from string import ascii_uppercase
from typing import Any, NamedTuple
from unittest.mock import patch

from mindgames.core import InputError
from mindgames.core.errors import require, unknown
from mindgames.core.files import read_jsonl
from mindgames.games.qa.options import HUB

MAX_FILE_BYTES = 2**30
MAX_LINE_CHARS = 4_000_000
_BATCH = 64
_SUSPICIOUS = 1000  # times its stored size, to which no real text inflates
_FILLER = re.compile(r"(?:sep=)?[,;|\s]*+")  # what spreadsheets put above the names


class Record(NamedTuple):
    where: str
    cells: dict[str, Any]
    decimal_commas: bool = False  # spreadsheets separate by semicolons where a comma is the decimal mark


def version_of(file: Path) -> tuple[Any, ...]:
    """What changes when the file does. A Hub dataset is taken not to change while a process runs."""
    if str(file).startswith(HUB):
        return (str(file),)
    try:
        status = (path := file.expanduser()).stat()
    except (FileNotFoundError, NotADirectoryError, RuntimeError, ValueError):
        like_a_name = len(file.parts) == 2 and not (file.suffix or file.is_absolute())
        raise InputError(
            f"{file}: no such file" + f"; for the Hub's dataset, write {HUB}{file}" * like_a_name
        ) from None
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    if not path.is_file():
        raise InputError(f"{file}: not a file that can be read twice, but a folder or a pipe")
    if status.st_size > MAX_FILE_BYTES:
        raise InputError(f"{file}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
    return path.suffix, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def records(file: Path, subset: str | None, split: str | None, column_names: str | None) -> Iterator[Record]:
    if str(file).startswith(HUB):
        return _hub(str(file), subset, split, column_names)
    if subset or split:
        raise InputError(f"{file}: `subset` and `split` are for a dataset on the Hub, and a file has neither")
    if (reader := _READERS.get(file.suffix.lower())) is None:
        raise InputError(f"{file}: the name must end in one of {', '.join(_READERS)}, to say how it is read")
    if column_names and reader is not _csv:
        raise InputError(f"{file}: `column_names` is for a CSV file")
    return _csv(file.expanduser(), column_names) if column_names else reader(file.expanduser())


@cache
def hub_digest(file: Path, subset: str | None, split: str | None) -> str:
    """A digest of the cells as the Hub gives them, so that a new card or another split is no change."""
    digest = hashlib.sha256()
    for record in _hub(str(file), subset, split):
        digest.update(json.dumps(record.cells, sort_keys=True, default=str).encode())
    return digest.hexdigest()


def _json(path: Path) -> Iterator[Record]:
    with suppress(OSError), path.open("rb") as file:
        if file.read(80).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
            return _json_array(path)
    return (Record(f"{path}, line {number}", row) for number, row in read_jsonl(path, MAX_LINE_CHARS))


def _json_array(path: Path) -> Iterator[Record]:
    try:
        rows = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError, OSError) as error:
        raise InputError(f"{path}: not one JSON array in UTF-8 ({error})") from None
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, dict):
            raise InputError(f"{path}, row {number}: expected a JSON object, found {type(row).__name__}")
        yield Record(f"{path}, row {number}", row)


def _csv(path: Path, column_names: str | None = None) -> Iterator[Record]:
    start = 1
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = iter(lambda: file.readline(MAX_LINE_CHARS), "")
            skipped, header = next(((n, line) for n, line in enumerate(lines) if not _FILLER.fullmatch(line)), (0, ""))
            head = [header, *islice(lines, 50)]
            given = _distinct(column_names.split(","), f"{path}, `column_names`") if column_names else []
            delimiter, names = _unnamed(head, given) or (max("\t;,|", key=header.count), given)
            reader = csv.reader(chain(head, lines), delimiter=delimiter, strict=True, skipinitialspace=True)
            start += skipped
            for cells in reader:
                where, start = f"{path}, line {start}", skipped + reader.line_num + 1
                if not names:
                    names = _distinct(cells, where)
                elif any(map(str.strip, cells[len(names) :])):
                    advice = f"put a cell that holds {delimiter!r} in double quotes"
                    raise InputError(f"{where}: {len(cells)} cells under {len(names)} column names; {advice}")
                else:
                    yield Record(where, dict(zip(names, cells + [""] * len(names), strict=False)), delimiter == ";")
    except csv.Error as error:
        raise InputError(f"{path}, line {start}: not CSV ({error}); look for a stray double quote") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _unnamed(head: list[str], given: list[str]) -> tuple[str, list[str]] | None:
    """The delimiter and names of a file with no line of names: the user's, or MMLU's question, choices and letter."""
    for delimiter in "\t,;|":  # a question is full of these, so counting them says little
        with suppress(csv.Error):
            reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
            if not (rows := list(islice(filter(None, map(_trimmed, reader)), 2))):
                continue
            if given and max(map(len, rows)) == len(given):
                return delimiter, given
            letters = list(ascii_uppercase[: max(len(rows[0]) - 2, 0)])
            is_header = re.fullmatch(r"\w*+", rows[0][0], re.ASCII)  # a question is more than one name
            if not (given or is_header) and len(letters) > 1 and all(row[-1].upper() in letters for row in rows):
                return delimiter, ["question", *letters, "answer"]
    return None


def _trimmed(cells: list[str]) -> list[str]:
    texts = [cell.strip() for cell in cells]
    while texts and not texts[-1]:
        texts.pop()
    return texts


def _distinct(header: list[str], where: str) -> list[str]:
    """The column names, which must differ. Empty ones at the end go, so that a cell which spills over is noticed."""
    names = _trimmed(header)
    if header and len(names) < 2:
        raise InputError(f"{where}: the first line must name the columns, as in question,answer; delete any title")
    seen = set[str]()
    for name in filter(None, names):
        if name.lower() in seen:
            raise InputError(f"{where}: two columns are called {name[:80]!r}; set `column_names` if these are no names")
        seen.add(name.lower())
    return names


def _parquet(path: Path) -> Iterator[Record]:
    require("pyarrow", "qa")
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            _refuse_inflating(path, file.metadata)
            rows = chain.from_iterable(batch.to_pylist() for batch in file.iter_batches(_BATCH))
            yield from (Record(f"{path}, row {number}", row) for number, row in enumerate(rows, start=1))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: cannot be read as Parquet ({error})") from None


def _refuse_inflating(path: Path, metadata: Any) -> None:
    """A few kB may hold gigabytes, and a cell cannot be measured until it is in memory."""
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            size = max(column.total_uncompressed_size, column.num_values)
            plausible = max(MAX_LINE_CHARS, _SUSPICIOUS * column.total_compressed_size)
            if size > min(MAX_FILE_BYTES, max(group.num_rows, 1) * MAX_LINE_CHARS, plausible):
                problem = f"{column.path_in_schema!r} inflates to {size:,} bytes in {group.num_rows:,} rows"
                raise InputError(f"{path}: {problem}, past the limit of what a cell or a row group may hold")


def _hub(name: str, subset: str | None, split: str | None, column_names: str | None = None) -> Iterator[Record]:
    require("datasets", "qa")
    import datasets

    try:
        # Each of these would call a host other than the Hub's: a counter of downloads, and the dataset viewer.
        with patch.multiple(datasets.config, HF_UPDATE_DOWNLOAD_COUNTS=False, USE_PARQUET_EXPORT=False):
            # The prefix keeps a local folder of the same name from being read in its place.
            builder = datasets.load_dataset_builder(f"hf://datasets/{name.removeprefix(HUB)}", subset)
        files = builder.config.data_files  # None offline, where only what was prepared before is known
        split = _chosen(split, list(map(str, files or builder.info.splits)))
        if builder.info.builder_name == "csv":  # the library would make 7 of 007, and nothing of NA
            if not files:
                raise ValueError("a dataset kept as CSV cannot be read offline; download its file and name that")
            paths = datasets.DownloadManager().download_and_extract(list(files[split]))
            return chain.from_iterable(_csv(Path(path), column_names) for path in paths)
        builder.download_and_prepare()
        batches = builder.as_dataset(split).data.to_batches(_BATCH)
    except Exception as error:  # it raises a dozen types, its HTTP client's among them
        raise InputError(f"{name}: {_hub_problem(error)}") from None
    rows = chain.from_iterable(batch.to_pylist() for batch in batches)
    return (Record(f"{name}, row {number}", row) for number, row in enumerate(rows, start=1))


def _chosen(split: str | None, splits: list[str]) -> str:
    """No split is the default: `train` would be wrong to evaluate on, and `test` to train on."""
    if split is None and len(splits) > 1:
        raise ValueError(f"set `split` to one of {', '.join(splits)}")
    if split is not None and split not in splits:
        raise ValueError(unknown("split", split, splits))
    return split or splits[0]


def _hub_problem(error: Exception) -> str:
    cause = f": {error.__cause__}" if error.__cause__ and "generating" in str(error) else ""
    text = " ".join(f"{error}{cause}".partition("Example of usage")[0].split())[:1500]
    return f"{text} (the option `subset` names a config)" if "config" in text.lower() else text


_READERS: dict[str, Callable[[Path], Iterator[Record]]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json),
    **dict.fromkeys((".csv", ".tsv"), _csv),
    ".parquet": _parquet,
}
