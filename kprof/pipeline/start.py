"""Reads what Snakemake was asked to do, and prepares this process for it."""

import contextlib
import logging
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from kprof.errors import ConfigError, KprofError
from kprof.pipeline.folder import locked, prepare, reconcile, require_writable
from kprof.pipeline.graph import Graph, config_on_node
from kprof.pipeline.retries import keep_retries_queued, retry_only_what_may_succeed
from kprof.pipeline.terminal import Terminal
from kprof.pipeline.work import announce_unused_gpus
from kprof.plan.config import Config, load_config
from kprof.plan.folders import REMEASURE, unwatch_own_files
from kprof.plan.layout import manifest_path
from kprof.redaction import one_line


def read_graph(workflow: Any, checkpoints: Any) -> Graph:
    """Reads the config itself: Snakemake's copy has no line numbers, and has merged duplicate keys."""
    given = [Path(path) for path in workflow.config_settings.configfiles]
    path = given[-1] if given else Path(workflow.basedir) / "config" / "config.yaml"
    with contextlib.suppress(ValueError):
        path = path.relative_to(Path.cwd())
    # The executor is not known while the Snakefile is read, so the cluster profiles say it.
    options = dict(workflow.config_settings.config or {})
    cluster = str(options.pop("cluster", False)).lower() == "true"
    with _one_line_errors():
        if len(given) > 1 or options:
            raise ConfigError("kprof reads one config file: give `--configfile FILE` once, and no `--config`")
        if workflow.remote_exec:
            return Graph(config_on_node(path), checkpoints, cluster, on_node=True)
        graph = plan(load_config(path), checkpoints, cluster)
        require_writable(graph)
        reconcile(graph)
    Terminal.current().watch(graph, workflow)
    announce_unused_gpus(graph)
    return graph


def plan(config: Config, checkpoints: Any = None, cluster: bool = False) -> Graph:
    if any(Path(path).is_dir() for job in config.jobs for path in job.settings.depends):
        unwatch_own_files(config.path)
    return Graph(config, checkpoints, cluster)


def refuse_disk(config: Config, cluster: bool) -> None:
    with _one_line_errors():
        require_writable(plan(config, cluster=cluster))


def begin(graph: Graph, workflow: Any) -> None:
    """Once, before the first job, and not on a compute node."""
    if graph.cluster != workflow.non_local_exec:
        sys.exit("kprof: `--config cluster=true` and a cluster's executor go together: use `--profile`")
    logging.raiseExceptions = (
        False  # If the disk fills, each line of Snakemake's log would bring a traceback.
    )
    if not graph.cluster:  # The limit spares a cluster. Here its timer would only delay the exit by a second.
        workflow.scheduler.job_rate_limiter = None
    terminal = Terminal.current()
    with _one_line_errors():
        terminal.enter_context(locked())
        prepare(
            graph, page_only={job.rule.name for job in workflow.dag.needrun_jobs()} <= {"render", "report"}
        )
    retry_only_what_may_succeed()
    keep_retries_queued(workflow)
    _announce_downloads(graph)
    terminal.begin(graph, workflow)
    if graph.cluster:
        graph.publish_sites()
    else:
        signal.signal(signal.SIGINT, _interrupt_jobs)
    REMEASURE.unlink(missing_ok=True)
    if "execute" in workflow.dag_settings.forcerun or workflow.dag_settings.forceall:
        REMEASURE.touch()


@contextlib.contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except (KprofError, OSError) as error:
        print(f"kprof: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)


def _announce_downloads(graph: Graph) -> None:
    wanted = (
        source for source in graph.sources.values() if source.hub and not manifest_path(source).exists()
    )
    names = {
        one_line(source.location) + (" (its config only)" if source.config_only else "") for source in wanted
    }
    if names:
        listed = ", ".join(sorted(names))
        print(f"Fetching into the Hugging Face cache, unless there: {listed}", file=sys.stderr)


def _interrupt_jobs(*_: object) -> None:
    """A terminal interrupts every process. Interrupted alone, Snakemake would wait for the job to end."""
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.terminate()  # Not SIGINT, which a process ignores while it waits in `system()`.
    raise KeyboardInterrupt
