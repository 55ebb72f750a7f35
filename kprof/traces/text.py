"""Opens a trace as text, plain or gzipped, and stops a gzip file that expands past the size limit."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from kprof.errors import KprofError
from kprof.traces.locate import LIMIT_BYTES, SMALLER

_HEAD_BYTES = 1 << 18
# Once this much is unpacked, the ratio so far stands for the whole file's.
_SAMPLE_BYTES = 1 << 26
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"\x1f\x8b": "gzipped twice. Unpack it once",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"BZh": "compressed with bzip2. Unpack it, or use gzip",
}


class _Unpacked(io.RawIOBase):
    def __init__(self, packed: BinaryIO, packed_bytes: int) -> None:
        self._packed, self._packed_bytes = packed, packed_bytes
        self._stream, self._bytes = gzip.GzipFile(fileobj=packed), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._stream.readinto1(buffer)
        except EOFError:
            raise KprofError(
                f"it is cut off: the gzip data ends early, at byte {self._packed_bytes:,}, "
                f"after {self._bytes:,} unpacked bytes. Copy the file again."
            ) from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise KprofError(f"its gzip data is damaged after {self._bytes:,} bytes: {error}") from None
        self._bytes += count
        expected_bytes = self._bytes * self._packed_bytes / self._packed.tell()
        if self._bytes > _SAMPLE_BYTES and expected_bytes > LIMIT_BYTES:
            raise KprofError(
                f"it would unpack to about {expected_bytes / 1e9:,.0f} GB, going by its start, "
                f"and the limit is {LIMIT_BYTES / 1e9:g} GB. {SMALLER}"
            )
        return count


@contextmanager
def open_text(path: Path) -> Iterator[tuple[str, TextIO]]:
    """The start of the text, from which to tell its format, and then all of it."""
    with _open_bytes(path) as file:
        head = file.read(_HEAD_BYTES)
        # Unpacking is far quicker than parsing, so the sample is taken before any of that.
        if isinstance(getattr(file, "raw", None), _Unpacked):
            for _ in range(_SAMPLE_BYTES // _HEAD_BYTES):
                file.read(_HEAD_BYTES)
    encoding = _encoding(head)
    with _open_bytes(path) as file:
        yield head.decode(encoding, "replace"), io.TextIOWrapper(file, encoding, "replace")


@contextmanager
def _open_bytes(path: Path) -> Iterator[BinaryIO]:
    with path.open("rb") as file:
        gzipped = file.peek(2).startswith(b"\x1f\x8b")
        yield io.BufferedReader(_Unpacked(file, path.stat().st_size), _HEAD_BYTES) if gzipped else file


def _encoding(head: bytes) -> str:
    for magic, what in _OTHER_FILES.items():
        if head.startswith(magic):
            raise KprofError(f"it is {what}.")
    if head[257:262] == b"ustar":
        raise KprofError("it is a tar archive. Unpack it, and name the folder.")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"  # What Excel writes as plain CSV on Windows.
    return "utf-8-sig"
