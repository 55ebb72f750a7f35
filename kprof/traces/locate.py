"""Finds the trace that a path names, or those of its ranks, and checks their size."""

from pathlib import Path

from kprof.errors import KprofError

MAX_TRACE_BYTES = 16 * 10**9
SIZE_LIMIT = f"the limit is {MAX_TRACE_BYTES / 1e9:g} GB. Profile fewer steps."
# The first pattern that matches anything decides. Tracy leaves other CSV files beside its report, vLLM its
# captures in a folder below, and SGLang a merged file beside those of the ranks.
_PATTERNS = (
    *("ops_perf_results*.csv", "**/ops_perf_results*.csv", "merged-*.trace.json", "*.trace.json"),
    *("**/*.trace.json", "**/trace_view.json", "*.sqlite", "*.csv", "*.json", "*.nsys-rep"),
)


def trace_files(path: Path) -> list[Path]:
    """The file itself, the one trace in a folder, or its several PyTorch traces."""
    try:
        files = _in_folder(path) if path.is_dir() else [path]
        size_bytes = sum(file.stat().st_size for file in files)
    except OSError as error:
        raise KprofError(f"{path} cannot be read: {error.strerror}") from None
    if not files[0].is_file():
        raise KprofError(f"{files[0]} is not a regular file. Save the trace, and name that file.")
    if size_bytes > MAX_TRACE_BYTES:
        raise KprofError(f"{path} has {size_bytes / 1e9:,.1f} GB, and {SIZE_LIMIT}")
    return files


def several_traces(folder: Path, files: list[Path]) -> KprofError:
    names = ", ".join(str(path.relative_to(folder)) for path in files[:8]) + (
        ", ..." if len(files) > 8 else ""
    )
    return KprofError(
        f"{folder} holds {len(files)} possible traces, which are not one run's ranks. Name one: {names}"
    )


def _in_folder(folder: Path) -> list[Path]:
    for pattern in _PATTERNS:
        found = sorted(path for end in ("", ".gz") for path in folder.glob(pattern + end) if path.is_file())
        if len(found) > 1 and not pattern.endswith(".json"):
            raise several_traces(folder, found)
        if found:
            return found
    raise KprofError(
        f"{folder} holds no ops_perf_results CSV (from Tracy's `-r`) and no PyTorch or Nsight trace"
    )
