"""The empty files that stand for results in Snakemake's DAG.

Snakemake deletes a job's outputs before it starts and when it fails, so a result must not be one.
"""

from collections.abc import Container, Iterable
from pathlib import Path

from kprof.plan.folders import stored_files


def marker(result: Path) -> Path:
    return result.with_suffix(".done")


def report_markers(results: Iterable[Path]) -> list[Path]:
    """Those that the report waits for, of one job's tasks in order: all but the missing that none needs.

    The last is not enough. Snakemake looks no further than a job that runs, and a compute node leaves its
    marker early: as only an ancient input of the next task, that would end the run with no report.
    """
    markers = list(map(marker, results))
    return [m for n, m in enumerate(markers, 1) if m.exists() or not any(map(Path.exists, markers[n:]))]


def sync_markers(wanted_again: Container[Path]) -> None:
    """Leaves one beside each result and no older than it, but for those that are to be made again."""
    files = {path for path in stored_files() if path.parent.name != "sources"}
    for result in {path.with_suffix(".json") for path in files if path.suffix in (".json", ".done")}:
        done = marker(result)
        if result not in files or result in wanted_again:
            done.unlink(missing_ok=True)
        elif done not in files or done.stat().st_mtime_ns < result.stat().st_mtime_ns:
            done.touch()
