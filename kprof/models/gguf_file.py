"""Reads a GGUF file's header, and maps its tensors.

gguf's own reader makes arrays of every word of the vocabulary, which takes seconds, and it names neither
the tensor nor the cause when a file is wrong.
"""

import itertools
import math
import mmap
import os
import struct
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES
from numpy.typing import NDArray

from kprof.errors import KprofError
from kprof.models.checkpoint import DamagedFile, check_length

QUANT_SIZES = {code.name: sizes for code, sizes in GGML_QUANT_SIZES.items()}  # Weights and bytes in a block.
_TYPE_NAMES = {int(code): code.name for code in GGML_QUANT_SIZES}
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_MAX_KEPT_ITEMS = 1024  # An array may give a value for each layer. Longer ones are the vocabulary.


@dataclass(frozen=True)
class GgufTensor:
    """A tensor, with its shape in numpy's order. One that is only planned has no path."""

    name: str
    type: str
    shape: tuple[int, ...]
    path: Path | None = None
    offset: int = 0

    @property
    def type_error(self) -> str | None:
        """Why its size is not known."""
        if self.type not in QUANT_SIZES:
            return (
                f"has the unknown type {self.type}. Upgrade gguf if the file is newer than it; "
                "the types of llama.cpp's forks, and those that ggml has dropped, are not supported"
            )
        if self.shape[-1] % (block := QUANT_SIZES[self.type][0]):
            return (
                f"has rows of {self.shape[-1]:,}, which {self.type} cannot hold: it needs a multiple of "
                f"{block}. Quantise the model again with llama-quantize"
            )
        return None

    @property
    def byte_shape(self) -> tuple[int, ...]:
        weights, size_bytes = QUANT_SIZES[self.type]
        return (*self.shape[:-1], self.shape[-1] // weights * size_bytes)

    @property
    def size_bytes(self) -> int:
        return math.prod(self.byte_shape)

    def mapped(self) -> NDArray[np.uint8]:
        """Rows of bytes, read from the page cache in place."""
        assert self.path
        return _whole_file(self.path)[self.offset :][: self.size_bytes].reshape(self.byte_shape)


@dataclass(frozen=True)
class GgufHeader:
    metadata: dict[str, Any]
    tensors: list[GgufTensor]

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", "unknown"))

    def stated(self, key: str) -> Any:
        """The value of a key that is under the architecture's name, or None."""
        return self.metadata.get(f"{self.architecture}.{key}")


_MAPS: "weakref.WeakValueDictionary[tuple[Path, int], mmap.mmap]" = weakref.WeakValueDictionary()


def _whole_file(path: Path) -> NDArray[np.uint8]:
    """Tensors share one map of their file, because each map holds a file descriptor."""
    with path.open("rb") as file:
        key = path, os.fstat(file.fileno()).st_ino
        found = _MAPS.get(key) or _MAPS.setdefault(key, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return np.frombuffer(found, np.uint8)


def read_model(paths: Sequence[Path]) -> GgufHeader:
    """All splits as one. The first holds the metadata."""
    headers = [read_header(path) for path in paths]
    for number, (path, header) in enumerate(zip(paths, headers, strict=True)):
        own, count = header.metadata.get("split.no", 0), header.metadata.get("split.count") or 1
        if (own, count) != (number, len(paths)):
            raise KprofError(
                f"{path.name} is split {_ordinal(own)} of {count}, and its name does not say so: keep all "
                "splits in one folder, under names that end like -00001-of-00003.gguf"
            )
    tensors = [tensor for header in headers for tensor in header.tensors]
    expected = headers[0].metadata.get("split.tensors.count", len(tensors))
    if not len(tensors) == len({tensor.name for tensor in tensors}) == expected:
        raise KprofError(
            f"{paths[0].name} has a tensor twice or lacks one: it is damaged, or its splits are of "
            "different models. Download or copy it again"
        )
    return GgufHeader(headers[0].metadata, tensors)


def read_header(path: Path) -> GgufHeader:
    """Also checks that every tensor lies within the file, and clear of the next."""
    with path.open("rb") as file:
        _check_start(path.name, file.read(24))
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                header = _parse(path, _Cursor(data))
            except (struct.error, KeyError, ValueError, OverflowError, RecursionError):
                raise DamagedFile(f"{path.name} is cut off or damaged in its header") from None
    ordered = sorted(header.tensors, key=lambda tensor: tensor.offset)
    ends = [tensor.offset + (0 if tensor.type_error else tensor.size_bytes) for tensor in ordered]
    for (tensor, following), end in zip(itertools.pairwise(ordered), ends, strict=False):
        if end > following.offset:
            raise DamagedFile(
                f"{path.name} is damaged: {tensor.name} as {tensor.type} runs into {following.name}"
            )
    check_length(path, max(ends, default=0))
    return header


def _ordinal(index: object) -> object:
    return index + 1 if isinstance(index, int) else index


def _check_start(name: str, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise DamagedFile(f"{name} is a Git LFS pointer, not the weights")
    if start[8:9] == b"{" and not start.startswith(b"GGUF"):
        raise KprofError(f"{name} is a safetensors file: set `model` to its folder, which holds config.json")
    if start[:4] in (b"lmgg", b"fmgg", b"tjgg"):
        raise KprofError(f"{name} has the format that came before GGUF: convert the model again")
    if not b"GGUF".startswith(start[:4]):
        raise DamagedFile(f"{name} is not a GGUF file: it starts with {start[:8]!r}")
    if len(start) < 24:
        raise DamagedFile(f"{name} is cut off at {len(start)} bytes")
    if start[4:6] == b"\0\0" and start[7]:
        raise KprofError(f"{name} is big-endian: convert it with gguf-convert-endian")
    if (version := int.from_bytes(start[4:8], "little")) not in (2, 3):
        raise KprofError(
            f"{name} is GGUF version {version}, and kprof reads 2 and 3: convert the model again"
        )


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.position = data, 8

    def numbers(self, layout: str) -> tuple[Any, ...]:
        found = struct.unpack_from(f"<{layout}", self.data, self.position)
        self.position += struct.calcsize(f"<{layout}")
        return found

    def skip(self, size_bytes: int) -> None:
        self.position += size_bytes
        if self.position > len(self.data):
            raise ValueError

    def text(self) -> str:
        (length,) = self.numbers("Q")
        self.skip(length)
        return self.data[self.position - length : self.position][:4096].decode(errors="replace")

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY:
            return self.numbers(_SCALARS[kind])[0]
        kind, count = self.numbers("IQ")
        if count <= _MAX_KEPT_ITEMS:
            return [self.value(kind) for _ in range(count)]
        if kind != _STRING:
            self.skip(count * struct.calcsize(_SCALARS[kind]))
        elif count * 8 > len(self.data):
            raise ValueError
        else:
            for _ in range(count):
                self.skip(self.numbers("Q")[0])
        return None


def _parse(path: Path, cursor: _Cursor) -> GgufHeader:
    tensor_count, key_count = cursor.numbers("QQ")
    metadata, listed = {}, []
    for _ in range(key_count):
        if not (key := cursor.text()):  # A download that was given its full size first leaves zeros.
            raise ValueError
        metadata[key] = cursor.value(cursor.numbers("I")[0])
    for _ in range(tensor_count):
        name, (rank,) = cursor.text(), cursor.numbers("I")
        if not name or rank > 4:
            raise ValueError
        *sizes, code, offset = cursor.numbers(f"{rank}QIQ")
        listed.append((name, _TYPE_NAMES.get(code, str(code)), tuple(reversed(sizes)) or (1,), offset))
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment <= 0 or any(at % alignment for *_, at in listed):
        raise ValueError
    start = cursor.position + -cursor.position % alignment
    tensors = [GgufTensor(name, kind, shape, path, start + at) for name, kind, shape, at in listed]
    return GgufHeader(metadata, tensors)
