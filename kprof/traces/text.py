"""Opens a trace as text, plain or gzipped, and stops a gzip file that expands past the size limit."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import chardet

from kprof.errors import KprofError
from kprof.traces.locate import MAX_TRACE_BYTES, SIZE_LIMIT

HOW_TO_SAVE = "Unpack any archive other than gzip, and save an Excel workbook or other text as UTF-8 CSV."
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")  # What profilers and Excel write.
_HEAD_BYTES = 1 << 18
_SAMPLE_BYTES = 1 << 26  # Once this much is unpacked, the ratio so far stands for the whole file's.


class _LimitedGzip(gzip.GzipFile):
    def __init__(self, packed: io.BufferedReader, packed_bytes: int) -> None:
        super().__init__(fileobj=packed)
        self._packed, self._packed_bytes = packed, packed_bytes
        # Unpacking is far quicker than parsing, so a file that is too large is refused before any of that.
        self.seek(_SAMPLE_BYTES)
        self.read1(1)
        self.seek(0)

    def read1(self, size: int = -1) -> bytes:
        data, unpacked_bytes = super().read1(size), self.tell()
        expected_bytes = unpacked_bytes * self._packed_bytes / self._packed.tell()
        if unpacked_bytes > _SAMPLE_BYTES and expected_bytes > MAX_TRACE_BYTES:
            raise KprofError(f"it would unpack to about {expected_bytes / 1e9:,.0f} GB, and {SIZE_LIMIT}")
        return data


@contextmanager
def open_text(path: Path) -> Iterator[tuple[str, TextIO]]:
    """The start of the text, from which to tell its format, and then all of it."""
    size_bytes = path.stat().st_size
    try:
        with path.open("rb") as raw:
            file = _LimitedGzip(raw, size_bytes) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            head = file.read(_HEAD_BYTES) + file.readline(_HEAD_BYTES)
            found = chardet.detect(head, max_bytes=len(head) + 1, include_encodings=_ENCODINGS)["encoding"]
            if not found:
                raise KprofError(f"it is not text. {HOW_TO_SAVE}")
            text = io.TextIOWrapper(file, "utf-8" if found == "ascii" else found, "replace")
            text.seek(0)
            start = text.read(_HEAD_BYTES)
            text.seek(0)
            yield start, text
    except EOFError:
        raise KprofError(
            f"it is cut off: the gzip data ends early, at byte {size_bytes:,}. Copy the file again."
        ) from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise KprofError(f"its gzip data is damaged: {error}. Copy the file again.") from None
