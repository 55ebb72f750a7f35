"""Versioned JSON files, written atomically."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kprof.errors import KprofError
from kprof.records.warning import ResultWarning
from kprof.redaction import redact

FORMAT = 1
PARTIAL_FILES = f".*{'[0-9a-f]' * 32}.partial"  # The glob of what a killed writer leaves.


class Corrupt(KprofError):
    """A stored file that is cut off or is not what its name says."""


class Record(BaseModel):
    """A piece of a stored file. A figure that is not known is None, never NaN."""

    model_config = ConfigDict(
        allow_inf_nan=False, defer_build=True, validate_by_name=True, serialize_by_alias=True
    )


Warnings = Annotated[list[ResultWarning], Field(alias="notices")]  # Their name in a file.


class Stored(Record):
    """A whole file."""

    format: int = FORMAT

    def text(self) -> str:
        return self.model_dump_json() + "\n"

    def write(self, path: Path) -> None:
        write_atomically(path, self.text())

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            data = json.loads(path.read_bytes())
            if data["format"] > FORMAT:
                raise KprofError(
                    f"{path} has format {data['format']}, and this kprof reads up to {FORMAT}: upgrade kprof"
                )
            return cls.model_validate(data)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise Corrupt(f"{path} is damaged ({where}: {first['msg']})") from None
        except (ValueError, KeyError, TypeError) as error:
            raise Corrupt(f"{path} is damaged ({type(error).__name__}: {error})") from None


def encode(text: str) -> bytes:
    return redact(text).encode(errors="replace")


def write_atomically(path: Path, text: str) -> None:
    write_bytes_atomically(path, encode(text))


def write_bytes_atomically(path: Path, content: bytes) -> None:
    with unwritable(path), replacing(path) as partial:
        partial.write_bytes(content)


@contextlib.contextmanager
def replacing(path: Path, prefix: str = "") -> Iterator[Path]:
    """Yields the file to write. Readers see the old one or all of the new, whatever stops the writer."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{prefix}{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def unwritable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KprofError(f"{path} could not be written: {error.strerror or error}") from None
