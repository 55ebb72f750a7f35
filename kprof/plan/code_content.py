"""Which files are code, and what of each goes into a digest."""

from pathlib import Path

CODE_SUFFIXES = {".py", ".so", ".dylib", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".metal"}
_HASHED_BYTES = 4 * 2**20


def code_content(path: Path) -> bytes:
    """A large file is a built library, and goes by its size and time."""
    stat = path.stat()
    return (
        f"{stat.st_size} {stat.st_mtime_ns}".encode() if stat.st_size > _HASHED_BYTES else path.read_bytes()
    )
