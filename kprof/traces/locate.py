"""Finds the trace that a path names, and checks its size."""

from pathlib import Path

from kprof.errors import KprofError

MAX_TRACE_BYTES = 16 * 10**9
SIZE_LIMIT = f"the limit is {MAX_TRACE_BYTES / 1e9:g} GB. Profile fewer steps."
# The first pattern that matches anything decides. Tracy leaves other CSV files beside its report.
_PATTERNS = ("ops_perf_results*.csv", "**/ops_perf_results*.csv", "**/*.pt.trace.json", "*.csv", "*.json")


def trace_file(path: Path) -> Path:
    """The file itself, or the one trace in a folder."""
    try:
        found = _in_folder(path) if path.is_dir() else path
        size_bytes = found.stat().st_size
    except OSError as error:
        raise KprofError(f"{path} cannot be read: {error.strerror}") from None
    if not found.is_file():
        raise KprofError(f"{found} is not a regular file. Save the trace, and name that file.")
    if size_bytes > MAX_TRACE_BYTES:
        raise KprofError(f"{found} has {size_bytes / 1e9:,.1f} GB, and {SIZE_LIMIT}")
    return found


def _in_folder(folder: Path) -> Path:
    for pattern in _PATTERNS:
        found = sorted(path for end in ("", ".gz") for path in folder.glob(pattern + end) if path.is_file())
        if len(found) == 1:
            return found[0]
        if found:
            names = ", ".join(str(path.relative_to(folder)) for path in found[:8])
            more = ", ..." if len(found) > 8 else ""
            raise KprofError(f"{folder} holds {len(found)} possible traces. Name one of them: {names}{more}")
    raise KprofError(f"{folder} holds no ops_perf_results CSV (from Tracy's `-r`) and no PyTorch trace")
