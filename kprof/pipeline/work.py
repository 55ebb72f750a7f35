"""The work behind each rule. All that could crash or import a framework runs in a child process."""

import contextlib
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError

from kprof.errors import KprofError
from kprof.isolate import Died, Raised, TimedOut, Worker
from kprof.pipeline import probe_cache
from kprof.pipeline.aggregate import Expected, ExpectedVariant, aggregate, set_aside
from kprof.pipeline.failures import DEVICE_FAULT, FAILURE_MARK, NODE_CHANGED, failure, log_text
from kprof.pipeline.folder import withdraw_report
from kprof.pipeline.graph import Graph, read_probe
from kprof.pipeline.markers import marker
from kprof.pipeline.spares import RENDER_VARIABLES, RENDERER
from kprof.plan.backends import BACKENDS
from kprof.plan.environment import installed_as
from kprof.plan.fingerprint import edited_source, versions
from kprof.plan.folders import REMEASURE, REPORTS, RESULTS, RUN_FILES
from kprof.plan.host import this_host
from kprof.plan.jobs import JOB_RUNNER, Job
from kprof.plan.layout import PROBE_RUNNER, manifest_path
from kprof.plan.machines import Site
from kprof.plan.python_path import edited_entries
from kprof.plan.settings import Settings
from kprof.plan.task import Task, thread_variables
from kprof.records.result import Result
from kprof.records.run import ceilings_for
from kprof.records.store import Corrupt, write_atomically
from kprof.redaction import printable, redact

PROBE_TIMEOUT_S = 600


class Work:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._started = graph, time.time()

    def download(self, key: str) -> None:
        source = self._graph.sources[key]
        output = manifest_path(source)
        with _logged(output.with_suffix(".log"), source.location) as call:
            call("kprof.models.download:fetch", source, output)

    def probe(self, output: Path) -> None:
        request, site = self._graph.probes[output]
        usable = site.machine.threads(this_host().threads)
        threads = min(request.threads or usable, usable)
        with _logged(output.with_suffix(".log"), f"probing {request.backend}", site, request.backend) as call:
            self._refuse_off_cluster(site)
            call(
                PROBE_RUNNER,
                request,
                output,
                site,
                threads,
                env=thread_variables(threads),
                timeout_s=PROBE_TIMEOUT_S,
            )
        if not site.key:
            probe_cache.keep(output)
        announce_unused_gpus(self._graph)

    def run_task(self, key: str) -> None:
        """An earlier result stays in place until the new one is whole, and has been checked."""
        job, task = self._graph.task(key)
        settings, site = job.settings, Site() if task.skip else self._graph.site(job)
        if site.scheduled and not task.timed:
            # This is not the node whose threads the planner counted.
            task = replace(task, threads=min(task.threads, this_host().threads, site.helper_threads))
        if task.timed and REMEASURE.exists():
            task = replace(task, remeasure_ns=REMEASURE.stat().st_mtime_ns)
        pending, timeout_s = task.output.with_suffix(".pending"), settings.job_timeout_s()
        if timeout_s and task.variant and not settings.timeout_seconds:
            timeout_s += task.variant.check.variant_seconds or 0
        with _logged(task.log, job.label, site, settings.backend_name()) as call:
            self._refuse_off_cluster(site)
            if task.previous:
                _check_readable(task.previous)
            try:
                call(
                    JOB_RUNNER,
                    task,
                    self._graph.command,
                    pending,
                    env=task.environment(),
                    timeout_s=timeout_s,
                )
            except TimedOut as error:
                raise KprofError(f"{error}. If it needs longer, raise `timeout_seconds`") from None
            if edited := self._edited(job, task):
                pending.unlink()
                raise KprofError(f"{edited[0]} changed during the run, so the result is not kept: run again")
            pending.replace(task.output)

    def aggregate(self) -> None:
        try:
            self._probe_again_if_beaten()
            problems = self._aggregate()
        except (KprofError, OSError) as error:
            problems = [str(error)]
        if problems:
            raise WorkflowError("\n".join(problems))

    def render(self) -> None:
        with _logged(RUN_FILES / "render.log", "the report") as call:
            call(f"{RENDERER}:render", REPORTS, env=RENDER_VARIABLES)

    def report_despite_failures(self) -> None:
        """Leaves no stamp, so that the next run renders again."""
        try:
            withdraw_report()
            self._revise_probes()
            self._probe_again_if_beaten()
            self._aggregate()
            self.render()
        except (KprofError, OSError, WorkflowError) as error:
            print(f"kprof: {error}. Finished results are kept in {RESULTS}/.", file=sys.stderr)

    def _aggregate(self) -> list[str]:
        graph, config = self._graph, self._graph.config
        jobs: dict[str, Expected] = {}
        for job in config.jobs:
            path = graph.furthest(job)
            if variant := job.variant:
                expected = ExpectedVariant(variant.name, job.label, variant.changes, path)
                jobs[variant.base.label].variants.append(expected)
            else:
                jobs[job.label] = Expected(
                    job.experiment, job.label, job.kind, job.settings.axis_values(), path
                )
        return aggregate(
            REPORTS,
            list(jobs.values()),
            graph.probes_by_machine(),
            str(config.path),
            config.text,
            graph.command,
            config.copied(),
            config.baseline,
        )

    def _edited(self, job: Job, task: Task[Settings]) -> list[str]:
        """The job read its files later than they were hashed, so it may not be what its name says."""
        edited = edited_entries(job.python_path(on_this_host=not task.scheduled))
        for side in job.sides():
            edited += [name for source in side.settings.sources() for name in source.changed_files()]
            edited += edited_source(
                name for spec in side.settings.task_specs() for name in side.modules(spec)
            )
        node = self._graph.node(job)
        with installed_as(node.inventory if node else None):
            now = versions(task.versions.keys() - {"python"}, fresh=True)
        return edited + [name for name, version in task.versions.items() if now.get(name) != version]

    def _probe_again_if_beaten(self) -> None:
        """Nothing else runs at this point. A cluster's node is probed by the next run."""
        graph, machines = self._graph, self._graph.probes_by_machine()
        for job in graph.config.jobs:
            path, tasks = graph.probe_of(job), graph.known_tasks(job)
            if not path or not tasks:
                continue
            try:
                result, probe = Result.read(tasks[-1].output), read_probe(path)
            except (KprofError, OSError):
                continue  # Aggregation says what is wrong.
            probes = [read_probe(each) for each in machines[job.settings.machine_name()] if each.exists()]
            if probe.beaten or not probe_cache.beats(result, probe, ceilings_for(result, probes)):
                continue
            probe.model_copy(update={"beaten": True}).write(path)
            if not graph.site(job).scheduled:
                print(f"{job.label} ran faster than a ceiling allows: probing again", file=sys.stderr)
                with contextlib.suppress(WorkflowError):  # The report then says that the ceiling is too low.
                    self.probe(path)
            marker(path).touch()

    def _revise_probes(self) -> None:
        """By what this run's failures say of the machines."""
        graph, changed = self._graph, {}

        def failed(output: Path) -> str:
            log = output.with_suffix(".log")
            return (log.exists() and log.stat().st_mtime >= self._started and failure(log_text(log))) or ""

        for path, (_, site) in graph.probes.items():
            if site.scheduled and graph.cluster and path.exists() and (reason := failed(path)):
                changed[site.key] = reason
        for job in graph.config.jobs:
            for task in graph.known_tasks(job) or ():
                reason, probe = failed(task.output), graph.probe_of(job)
                if NODE_CHANGED in reason:
                    changed[graph.site(job).key] = reason
                elif probe and task.device and DEVICE_FAULT.search(reason):  # The next probe picks another.
                    fault = {"faults": {task.device.id: reason}, "attempt": 1}
                    read_probe(probe).model_copy(update=fault).write(probe)
        # What was measured on such a machine may be from a driver or GPU that it no longer has.
        for path, (_, site) in graph.probes.items():
            if site.key in changed:
                write_atomically(path.with_suffix(".log"), f"{FAILURE_MARK}{changed[site.key]}\n")
                path.unlink(missing_ok=True)

    def _refuse_off_cluster(self, site: Site) -> None:
        if site.scheduled and not self._graph.cluster:
            raise KprofError(
                f"machine '{site.name}' is on a cluster, and this host must not stand in for it: "
                "use a cluster profile, as in `kprof run -- --profile slurm`"
            )


def announce_unused_gpus(graph: Graph) -> None:
    for path in filter(Path.exists, graph.probes):
        if warning := read_probe(path).unused_gpu:
            _say_once(f"kprof: {warning.message}. {warning.next_step}")


@cache
def _say_once(line: str) -> None:
    print(line, file=sys.stderr)


def _check_readable(result: Path) -> None:
    """No report reads an earlier task's result, so nothing else would ever clear a damaged one."""
    try:
        Result.read(result)
    except Corrupt as error:
        raise KprofError(set_aside(result, error)) from None


@contextlib.contextmanager
def _logged(
    log: Path, what: str, site: Site | None = None, backend: str | None = None
) -> Iterator[Callable[..., None]]:
    """Gives a way to call a function in a new process. On failure, the log's last line says why."""
    machine = (site or Site()).machine

    def call(
        function: str, *arguments: Any, env: Mapping[str, str] | None = None, timeout_s: float | None = None
    ) -> None:
        try:
            with Worker(env, log, python=machine.launcher()) as worker:
                worker.call(function, *arguments, timeout_s=timeout_s)
        except (Died, FileNotFoundError, PermissionError) as error:
            if isinstance(error, Died) and error.status == -signal.SIGILL and backend:
                raise KprofError(f"{error}. {BACKENDS[backend].rebuild}") from None
            crashed = isinstance(error, Died) and -error.status in (signal.SIGSEGV, signal.SIGABRT)
            if crashed and backend and BACKENDS[backend].crashed:
                raise KprofError(f"{error}. {BACKENDS[backend].crashed}") from None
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
        details = printable(error.details) if isinstance(error, Raised) else ""
        with contextlib.suppress(OSError), log.open("a", encoding="utf-8", errors="replace") as file:
            file.write(redact(f"\n{details}{FAILURE_MARK}{error}\n"))
        raise WorkflowError(redact(printable(f"{what}: {error}"))) from None
