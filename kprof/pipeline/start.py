"""Reads what Snakemake was asked to do, and prepares this process for it."""

import atexit
import contextlib
import fcntl
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

from kprof.errors import ConfigError
from kprof.pipeline.graph import Graph
from kprof.plan.config import load_config
from kprof.plan.layout import REPORTS, RESULTS, manifest_path
from kprof.records.run import SUMMARY


def read_graph(workflow: Any, checkpoints: Any) -> Graph:
    """Reads the config itself: Snakemake's copy has no line numbers, and has merged duplicate keys."""
    given = [Path(path) for path in workflow.config_settings.configfiles]
    path = given[-1] if given else Path(workflow.basedir) / "config" / "config.yaml"
    with contextlib.suppress(ValueError):
        path = path.relative_to(Path.cwd())
    # The executor is not known while the Snakefile is read, so the cluster profiles say it.
    options = dict(workflow.config_settings.config or {})
    cluster = str(options.pop("cluster", False)).lower() == "true"
    try:
        if len(given) > 1 or options:
            raise ConfigError("kprof reads one config file: give `--configfile FILE` once, and no `--config`")
        return Graph(load_config(path), checkpoints, cluster, workflow.remote_exec)
    except ConfigError as error:
        print(f"kprof: {error}", file=sys.stderr)
        sys.exit(2)


def begin(graph: Graph, workflow: Any) -> None:
    """Once, before the first job, and not on a compute node."""
    if graph.cluster != workflow.non_local_exec:
        sys.exit("kprof: `--config cluster=true` and a cluster's executor go together: use `--profile`")
    _lock()
    _announce_downloads(graph)
    atexit.register(_print_summary, time.time())  # Snakemake's own last lines come after its hooks.
    if graph.cluster:
        graph.publish_sites()
    else:
        signal.signal(signal.SIGINT, _interrupt_jobs)
    if "execute" in workflow.dag_settings.forcerun or workflow.dag_settings.forceall:
        for settings in {type(job.settings) for job in graph.config.jobs}:
            settings.forget_times(RESULTS)


def _announce_downloads(graph: Graph) -> None:
    wanted = (
        source for source in graph.sources.values() if source.hub and not manifest_path(source).exists()
    )
    names = {source.location + (" (its config only)" if source.config_only else "") for source in wanted}
    if names:
        print(
            "Fetching into the Hugging Face cache, unless there:", *sorted(names), sep="\n  ", file=sys.stderr
        )


def _print_summary(started: float) -> None:
    with contextlib.suppress(OSError):
        if (REPORTS / SUMMARY).stat().st_mtime >= started:
            print(f"\n{(REPORTS / SUMMARY).read_text(encoding='utf-8')}")
            print(f"Report: {(REPORTS / 'report.html').resolve()}")


def _lock() -> None:
    """Keeps a second run out of this folder. The kernel lets go when this process ends, even killed."""
    RESULTS.mkdir(exist_ok=True)
    try:
        fcntl.flock(os.open(RESULTS / ".lock", os.O_CREAT | os.O_RDWR, 0o666), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit(f"kprof: another run is working in {Path.cwd()}: wait for it, or stop it")
    except OSError:
        pass  # Some network file systems have no locks.


def _interrupt_jobs(*_: object) -> None:
    """A terminal interrupts every process. Interrupted alone, Snakemake would wait for the job to end."""
    import psutil

    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.send_signal(signal.SIGINT)
    raise KeyboardInterrupt
