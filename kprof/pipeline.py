"""What the Snakefile calls: the paths that a config needs, and the work behind each rule."""

import contextlib
import fcntl
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from snakemake.exceptions import WorkflowError

from kprof.errors import ConfigError, KprofError
from kprof.isolate import Raised, Worker
from kprof.plan.backends import BACKENDS
from kprof.plan.config import Config, load_config
from kprof.plan.fingerprint import digest, edited_source, source_digest, versions
from kprof.plan.host import this_host
from kprof.plan.jobs import Job
from kprof.plan.layout import JOB_RUNNER, PROBE_RUNNER, REPORTS, RESULTS, job_tasks, manifest_path, probe_path
from kprof.plan.settings import Settings
from kprof.plan.sources import Source
from kprof.plan.task import Task
from kprof.records.aggregate import FAILURE_MARK, Expected, aggregate
from kprof.records.machine import Probe
from kprof.records.manifest import Manifest
from kprof.records.store import Corrupt
from kprof.records.tables import table_paths

_STAMPS = REPORTS / ".stamps"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class _NotYet(Exception):
    """The file that an earlier rule writes is not there."""

    def __init__(self, path: Path) -> None:
        self.path = path


class Pipeline:
    def __init__(self, config: Config, checkpoints: Any) -> None:
        self._config, self._checkpoints = config, checkpoints
        self._command = shlex.join(
            [Path(sys.argv[0]).name.replace("__main__.py", "snakemake"), *sys.argv[1:]]
        )
        self.sources = {source.key: source for job in config.jobs for source in job.settings.sources()}
        # A ceiling is the best that any backend reaches, so all are probed if one is needed.
        self._backends = list(BACKENDS) if any(job.settings.backend_name() for job in config.jobs) else []
        self._stages: dict[str, tuple[Job, Task[Settings]]] = {}
        self._read_probe, self._read_manifest = cache(Probe.read), cache(Manifest.read)
        self._drop_damaged_checkpoints()

    @classmethod
    def from_snakemake(cls, workflow: Any, checkpoints: Any) -> Self:
        """Reads the config itself: Snakemake's copy has no line numbers, and has merged duplicate keys."""
        given = [Path(path) for path in workflow.config_settings.configfiles]
        path = given[-1] if given else Path(workflow.basedir) / "config" / "config.yaml"
        with contextlib.suppress(ValueError):
            path = path.relative_to(Path.cwd())
        try:
            if len(given) > 1 or workflow.config_settings.config:
                raise ConfigError(
                    "kprof reads one config file: give `--configfile FILE` once, and no `--config`"
                )
            return cls(load_config(path), checkpoints)
        except ConfigError as error:
            print(f"kprof: {error}", file=sys.stderr)
            sys.exit(2)

    # The graph.

    def report_inputs(self) -> list[str | Callable[[Any], list[str]]]:
        """One function per job, so that a checkpoint that fails holds up only the jobs that need it."""
        probes = [str(probe_path(backend)) for backend in self._backends]
        return [*probes, *(partial(self._job_files, job) for job in self._config.jobs)]

    def stage_inputs(self, wildcards: Any) -> list[str]:
        _, task = self._stage(wildcards.key)
        return [str(path) for path in (task.previous, *task.upstream) if path]

    def stage_label(self, wildcards: Any) -> str:
        return self._stage(wildcards.key)[0].label

    def tables(self) -> list[str]:
        return [str(path) for path in table_paths(REPORTS)]

    def stamp(self, rule: str) -> str:
        """Known before any checkpoint has run, so it covers what decides each fingerprint."""
        stages = {stage for job in self._config.jobs for stage in job.settings.stages()}
        parts: list[object] = [
            [str(self._config.path), self._config.text],
            [(job.settings.model_dump(mode="json"), job.settings.obstacle()) for job in self._config.jobs],
            sorted(self.sources),
            [str(probe_path(backend)) for backend in self._backends],
            sorted(
                digest(source_digest([s.runner, *s.modules], s.data), versions(s.libraries)) for s in stages
            ),
            source_digest([__name__, JOB_RUNNER]),
            this_host().model_dump(exclude={"memory_bytes"}),
        ]
        if rule == "render":
            parts.append(source_digest(["kprof.report.page"], ["report/**/*.py", "report/templates/*"]))
        return str(_STAMPS / f"{rule}-{digest(*parts)}")

    # The rules' work.

    def lock(self) -> None:
        """Keeps a second run out of this folder. The kernel lets go when this process ends, even killed."""
        RESULTS.mkdir(exist_ok=True)
        try:
            fcntl.flock(
                os.open(RESULTS / ".lock", os.O_CREAT | os.O_RDWR, 0o666), fcntl.LOCK_EX | fcntl.LOCK_NB
            )
        except BlockingIOError:
            sys.exit(f"kprof: another run is working in {Path.cwd()}: wait for it, or stop it")
        except OSError:
            pass  # Some network file systems have no locks.

    def download(self, key: str) -> None:
        source = self.sources[key]
        output = manifest_path(source)
        _run("kprof.models.download:fetch", (source, output), output.with_suffix(".log"), source.location)

    def probe(self, backend: str) -> None:
        output = probe_path(backend)
        threads = _thread_environment(this_host().threads)
        _run(PROBE_RUNNER, (backend, output), output.with_suffix(".log"), f"probing {backend}", threads)

    def run_stage(self, key: str) -> None:
        job, task = self._stage(key)

        def refuse_if_edited() -> None:
            """The job read its files later than they were hashed, so it may not be what its name says."""
            modules = [name for stage in job.settings.stages() for name in (stage.runner, *stage.modules)]
            edited = [source.location for source in job.settings.sources() if source.changed()]
            if edited := edited + edited_source([JOB_RUNNER, *modules]):
                task.output.unlink()
                raise KprofError(f"{edited[0]} changed during the run, so the result is not kept: run again")

        env = _thread_environment(task.threads)
        _run(JOB_RUNNER, (task, self._command), task.log, job.label, env, refuse_if_edited)

    def aggregate(self) -> None:
        # An old stamp would vouch for files that are about to change.
        shutil.rmtree(_STAMPS, ignore_errors=True)
        _STAMPS.mkdir(parents=True)
        if damaged := self._aggregate():
            raise WorkflowError("\n".join(damaged))

    def render(self) -> None:
        for stamp in _STAMPS.glob("render-*"):
            stamp.unlink()
        _run("kprof.report.page:render", (REPORTS,), RESULTS / "render.log", "the report")

    def report_despite_failures(self) -> None:
        """Leaves no stamp, so that the next run renders again."""
        shutil.rmtree(_STAMPS, ignore_errors=True)
        self._aggregate()
        self.render()

    def _aggregate(self) -> list[str]:
        probes = {backend: probe_path(backend) for backend in self._backends}
        jobs = [(job, self._furthest(job)) for job in self._config.jobs]
        listed = [
            Expected(job.experiment, job.label, job.kind, job.settings.axis_values(), path)
            for job, path in jobs
        ]
        return aggregate(REPORTS, listed, probes, str(self._config.path), self._config.text, self._command)

    def _furthest(self, job: Job) -> Path:
        """The job's result, or else the first file on the way to it that is missing."""
        try:
            tasks = self._tasks(job)
        except _NotYet as missing:
            return missing.path
        outputs = [*(map(self._furthest, job.after) if tasks[0].upstream else ()), *(t.output for t in tasks)]
        return outputs[-1] if outputs[-1].exists() else next(path for path in outputs if not path.exists())

    def _job_files(self, job: Job, wildcards: Any) -> list[str]:
        tasks = self._tasks(job, wait=True)
        manifests = [] if tasks[-1].skip else [manifest_path(source) for source in job.settings.sources()]
        return [str(path) for path in (*manifests, tasks[-1].output)]

    def _tasks(self, job: Job, wait: bool = False) -> list[Task[Settings]]:
        """With `wait`, asks Snakemake for the checkpoints that are needed. Without, takes what is on disk."""

        def probe(backend: str) -> Probe:
            path = probe_path(backend)
            if wait:
                self._checkpoints.machine.get(backend=backend, key=path.stem.rpartition("-")[2])
            return self._read_probe(_present(path))

        def manifest(source: Source) -> Manifest:
            if wait:
                self._checkpoints.download.get(key=source.key)
            return self._read_manifest(_present(manifest_path(source)))

        tasks = job_tasks(job, probe, manifest)
        self._stages |= {task.fingerprint: (job, task) for task in tasks}
        return tasks

    def _stage(self, key: str) -> tuple[Job, Task[Settings]]:
        for job in self._config.jobs:
            if key in self._stages:
                break
            with contextlib.suppress(_NotYet):
                self._tasks(job)
        return self._stages[key]

    def _drop_damaged_checkpoints(self) -> None:
        """They hold nothing that cannot be found out again, and would otherwise stop every run."""
        probes = [(self._read_probe, probe_path(backend)) for backend in self._backends]
        manifests = [(self._read_manifest, manifest_path(source)) for source in self.sources.values()]
        for read, path in (*probes, *manifests):
            try:
                read(path)
            except FileNotFoundError:
                pass
            except Corrupt:
                path.unlink()


def _present(path: Path) -> Path:
    if not path.exists():
        raise _NotYet(path)
    return path


def _thread_environment(threads: int) -> dict[str, str]:
    return dict.fromkeys(_THREAD_VARIABLES, str(threads))


def _run(
    function: str,
    arguments: tuple[object, ...],
    log: Path,
    what: str,
    env: Mapping[str, str] | None = None,
    check: Callable[[], None] = lambda: None,
) -> None:
    """Calls the function in a new process. If it fails, the log's last line says why, for the report."""
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("")
    try:
        with Worker(env, log) as worker:
            worker.call(function, *arguments)
        check()
    except KprofError as error:
        details = error.details if isinstance(error, Raised) else ""
        with log.open("a", encoding="utf-8") as file:
            file.write(f"\n{details}{FAILURE_MARK}{error}\n")
        raise WorkflowError(f"{what}: {error}") from None
