"""Text from outside must not command a terminal. It is made plain where it leaves: the streams, and a report."""

import codecs
import re
import sys
from typing import Any, TextIO

# Cursor and colour sequences; other controls but tab and newline; changes of direction; bytes that were not text.
_CODES = re.compile(
    r"(?P<dropped>\x1b\[[0-?]*[@-~]|\r(?=\n))|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_DRAWING = re.compile(r"(\x1b\[\d?[AHJ])+\Z|\r?")


def plain(text: str) -> str:
    """Drop cursor and colour sequences, and spell any other code as JSON does, so that printed JSON stays valid."""
    return _CODES.sub(lambda code: "" if code["dropped"] else f"\\u{ord(code[0]):04x}", text)


def guard_streams() -> None:
    """From here on, all that this process prints is plain, its tracebacks and its libraries' warnings included."""
    sys.stdout, sys.stderr = (Guarded(unguarded(stream)) for stream in (sys.stdout, sys.stderr))


def unguarded(stream: Any) -> Any:
    return stream.stream if isinstance(stream, Guarded) else stream


class Guarded:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.buffer = _GuardedBytes(stream)

    def write(self, text: str) -> int:
        # tqdm begins a bar with a return, and it and `human` move the cursor in writes that hold nothing else.
        drawn = found.end() if (found := _DRAWING.match(text)) else 0
        self.stream.write(text[:drawn] + plain(text[drawn:]))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class _GuardedBytes:
    """For the log of another program, whose progress bars need their returns."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def write(self, data: bytes) -> int:
        self._stream.write("\r".join(map(plain, self._decoder.decode(data).split("\r"))))
        return len(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream.buffer, name)
