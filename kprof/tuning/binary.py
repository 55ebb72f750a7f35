"""A digest of the code in a cubin or an hsaco, whichever file and line it was compiled from."""

import hashlib
import struct

_ELF64 = b"\x7fELF\x02\x01"
_NO_BYTES = 8  # The type of a section that has only a size.


def binary_digest(binary: bytes) -> str:
    """Debug sections hold the source's path and date, and Triton's cache mixes binaries of many dates."""
    parts = [(name, body) for name, body in _sections(binary) if b"debug" not in name]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _sections(binary: bytes) -> list[tuple[bytes, bytes | int]]:
    if not binary.startswith(_ELF64):
        return [(b"", binary)]
    table, entry_bytes, count, names_index = struct.unpack_from("<Q10x3H", binary, 0x28)
    headers = [struct.unpack_from("<II16xQQ", binary, table + n * entry_bytes) for n in range(count)]
    names = headers[names_index][2]
    return [
        (
            binary[names + name : binary.index(0, names + name)],
            size if kind == _NO_BYTES else binary[start : start + size],
        )
        for name, kind, start, size in headers
    ]
