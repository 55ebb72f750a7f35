"""The empty files that stand for results in Snakemake's DAG.

Snakemake deletes a job's outputs before it starts and when it fails, so a result must not be one.
"""

from collections.abc import Container
from pathlib import Path

from kprof.plan.folders import stored_files


def marker(result: Path) -> Path:
    return result.with_suffix(".done")


def sync_markers(wanted_again: Container[Path]) -> None:
    """Leaves one beside each result and no older than it, but for those that are to be made again."""
    files = {path for path in stored_files() if path.parent.name != "sources"}
    for result in {path.with_suffix(".json") for path in files if path.suffix in (".json", ".done")}:
        done = marker(result)
        if result not in files or result in wanted_again:
            done.unlink(missing_ok=True)
        elif done not in files or done.stat().st_mtime_ns < result.stat().st_mtime_ns:
            done.touch()
