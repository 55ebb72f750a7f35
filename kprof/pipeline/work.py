"""The work behind each rule. All that could crash or import a framework runs in a child process."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError

from kprof.errors import KprofError
from kprof.isolate import Died, Raised, Worker
from kprof.pipeline.aggregate import FAILURE_MARK, Expected, aggregate, set_aside
from kprof.pipeline.graph import STAMPS, Graph
from kprof.plan.environment import installed_as
from kprof.plan.fingerprint import edited_source, versions
from kprof.plan.host import this_host
from kprof.plan.jobs import JOB_RUNNER
from kprof.plan.layout import PROBE_RUNNER, REPORTS, RESULTS, manifest_path, probe_path
from kprof.plan.machines import Site
from kprof.records.result import Result
from kprof.records.run import SUMMARY
from kprof.records.store import Corrupt
from kprof.redaction import learn_secrets, redact, redact_config

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Work:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        learn_secrets(graph.config.text)

    def download(self, key: str) -> None:
        source = self._graph.sources[key]
        output = manifest_path(source)
        with _logged(output.with_suffix(".log"), source.location) as call:
            call("kprof.models.download:fetch", source, output)

    def probe(self, wildcards: Any) -> None:
        site = self._graph.probed_site(wildcards)
        output = probe_path(wildcards.backend, site.key)
        threads = site.machine.threads(this_host().threads)
        with _logged(output.with_suffix(".log"), f"probing {wildcards.backend}", site, threads) as call:
            self._refuse_off_cluster(site)
            call(PROBE_RUNNER, wildcards.backend, output, site)

    def run_task(self, key: str) -> None:
        job, task = self._graph.task(key)
        site = Site() if task.skip else self._graph.site(job)
        if site.scheduled and not task.timed:
            # This is not the node whose threads the planner counted.
            task = replace(task, threads=min(task.threads, this_host().threads, site.helper_threads))
        with _logged(task.log, job.label, site, task.threads) as call:
            self._refuse_off_cluster(site)
            if task.previous:
                _check_readable(task.previous)
            call(JOB_RUNNER, task, self._graph.command)
            # The job read its files later than they were hashed, so it may not be what its name says.
            modules = [name for spec in job.settings.task_specs() for name in job.modules(spec)]
            edited = [source.location for source in job.settings.sources() if source.changed()]
            edited += edited_source(modules)
            node = self._graph.node(job)
            with installed_as(node.inventory if node else None):
                now = versions(task.versions.keys() - {"python"}, fresh=True)
            edited += [name for name, version in task.versions.items() if now.get(name) != version]
            if edited:
                task.output.unlink()
                raise KprofError(f"{edited[0]} changed during the run, so the result is not kept: run again")

    def aggregate(self) -> None:
        # An old stamp would vouch for files that are about to change.
        shutil.rmtree(STAMPS, ignore_errors=True)
        STAMPS.mkdir(parents=True)
        try:
            problems = self._aggregate()
        except (KprofError, OSError) as error:
            problems = [str(error)]
        if problems:
            raise WorkflowError("\n".join(problems))

    def render(self) -> None:
        for stamp in STAMPS.glob("render-*"):
            stamp.unlink()
        with _logged(RESULTS / "render.log", "the report") as call:
            call("kprof.report.page:render", REPORTS)

    def report_despite_failures(self) -> None:
        """Leaves no stamp, so that the next run renders again."""
        shutil.rmtree(STAMPS, ignore_errors=True)
        try:
            self._aggregate()
            self.render()
        except (KprofError, OSError, WorkflowError) as error:
            print(f"kprof: {error}. Finished results are kept in {RESULTS}/.", file=sys.stderr)

    def _aggregate(self) -> list[str]:
        graph, config = self._graph, self._graph.config
        # If no new page can be made, the last run's must not pass for it.
        for name in ("report.html", SUMMARY):
            (REPORTS / name).unlink(missing_ok=True)
        jobs = [
            Expected(job.experiment, job.label, job.kind, job.settings.axis_values(), graph.furthest(job))
            for job in config.jobs
        ]
        text = redact_config(config.text)
        return aggregate(
            REPORTS,
            jobs,
            graph.probes,
            str(config.path),
            text,
            graph.command,
            config.copied(),
            config.baseline,
        )

    def _refuse_off_cluster(self, site: Site) -> None:
        if site.scheduled and not self._graph.cluster:
            raise KprofError(
                f"machine '{site.name}' is on a cluster, and this host must not stand in for it: "
                "use a cluster profile, as in `kprof run -- --profile slurm`"
            )


def _check_readable(result: Path) -> None:
    """No report reads an earlier task's result, so nothing else would ever clear a damaged one."""
    try:
        Result.read(result)
    except Corrupt as error:
        raise KprofError(set_aside(result, error)) from None


@contextlib.contextmanager
def _logged(
    log: Path, what: str, site: Site | None = None, threads: int | None = None
) -> Iterator[Callable[..., None]]:
    """Gives a way to call a function in a new process. On failure, the log's last line says why."""

    def call(function: str, *arguments: object) -> None:
        env = dict.fromkeys(_THREAD_VARIABLES, str(threads)) if threads else None
        machine = (site or Site()).machine
        try:
            with Worker(env, log, python=machine.launcher()) as worker:
                worker.call(function, *arguments)
        except (Died, FileNotFoundError, PermissionError) as error:
            if not machine.python and not machine.setup:
                raise
            raise KprofError(
                f"{error}. If the log shows no work, check the machine's `setup` and `python`"
            ) from None

    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text("")
        yield call
    except (KprofError, OSError) as error:
        details = error.details if isinstance(error, Raised) else ""
        with contextlib.suppress(OSError), log.open("a", encoding="utf-8") as file:
            file.write(redact(f"\n{details}{FAILURE_MARK}{error}\n"))
        raise WorkflowError(redact(f"{what}: {error}")) from None
