"""The files that a config needs, and which of them each rule reads."""

import contextlib
import json
import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from kprof.errors import KprofError
from kprof.kinds import KINDS
from kprof.pipeline.markers import marker, report_markers
from kprof.plan.config import Config, load_config
from kprof.plan.editables import editable_digests
from kprof.plan.environment import installed_as
from kprof.plan.fingerprint import digest, source_digest, versions
from kprof.plan.folders import PROBES, REPORTS, RUN_FILES
from kprof.plan.host import this_host
from kprof.plan.jobs import Job
from kprof.plan.layout import ProbeRequest, job_tasks, manifest_path, probe_path, probe_request
from kprof.plan.llama_build import adopt_library, find_library
from kprof.plan.machines import DEFAULT, Site, site_of
from kprof.plan.python_path import code_digest
from kprof.plan.settings import Settings
from kprof.plan.sources import Source
from kprof.plan.task import Task
from kprof.records.machine import Probe
from kprof.records.manifest import Manifest
from kprof.records.run import INDEX, STAMPS
from kprof.records.store import write_atomically
from kprof.records.tables import table_files
from kprof.redaction import one_line

_FOR_NODES = RUN_FILES / "for-nodes.json"


class _NotYet(Exception):
    """The file that an earlier rule writes is not there."""

    def __init__(self, path: Path) -> None:
        self.path = path


def config_on_node(path: Path) -> Config:
    """As the login node read it."""
    adopt_library(json.loads(_FOR_NODES.read_bytes())[2])
    return load_config(path)


class Graph:
    def __init__(
        self, config: Config, checkpoints: Any = None, cluster: bool = False, on_node: bool = False
    ) -> None:
        self.config, self.cluster, self._checkpoints = config, cluster, checkpoints
        self.sources = {source.key: source for job in config.jobs for source in job.settings.sources()}
        names = dict.fromkeys(
            job.settings.machine_name() for job in config.jobs if job.settings.backend_name()
        )
        self._sites = {
            name: site_of(name or DEFAULT, config.machines.get(name or DEFAULT), cluster) for name in names
        }
        typed = [Path(sys.argv[0]).name.replace("__main__.py", "snakemake"), *sys.argv[1:]]
        self.command = os.environ.get("KPROF_COMMAND") or shlex.join(typed)
        if on_node:
            # A key covers what the login node sees of the machine's Python, and this node may see another.
            self.command, pairs, _ = json.loads(_FOR_NODES.read_bytes())
            keys = dict(pairs)
            self._sites = {name: replace(site, key=keys.get(name)) for name, site in self._sites.items()}
        self._probe_of: dict[str, Path] = {}  # By a job's label.
        self.probes: dict[Path, tuple[ProbeRequest, Site]] = {}
        for job in config.jobs:
            if request := probe_request(job.settings, self.site(job)):
                self._probe_of[job.label] = probe_path(request, self.site(job).key)
                self.probes.setdefault(self._probe_of[job.label], (request, self.site(job)))
        self._by_key: dict[str, tuple[Job, Task[Settings]]] = {}
        self._read_manifest = cache(Manifest.read)

    def publish_sites(self) -> None:
        """For the compute nodes, which plan again."""
        keys = [[name, site.key] for name, site in self._sites.items()]
        libllama = str(found.absolute()) if (found := find_library()) else None
        write_atomically(_FOR_NODES, json.dumps([self.command, keys, libllama]))

    def report_inputs(self) -> list[str | Callable[[Any], list[str]]]:
        """One function per job, so that a checkpoint that fails holds up only the jobs that need it."""
        return [
            *(str(marker(path)) for path in self.probes),
            *(partial(self._job_files, job) for job in self.config.jobs),
        ]

    def task_inputs(self, wildcards: Any) -> list[str]:
        _, task = self.task(wildcards.key)
        return [str(marker(path)) for path in (task.previous, *task.upstream) if path]

    def task_label(self, wildcards: Any) -> str:
        return self.task(wildcards.key)[0].label

    def source_label(self, wildcards: Any) -> str:
        return one_line(self.sources[wildcards.key].location)

    def probe_label(self, wildcards: Any) -> str:
        _, site = self.probes[self.probe_output(wildcards)]
        return f"machine '{site.name}'" if site.key else "this machine"

    def tables(self) -> list[str]:
        return [str(REPORTS / name) for name in table_files()]

    def stamp(self, rule: str) -> str:
        """Known before any checkpoint has run, so it covers what decides each fingerprint."""
        config = self.config
        specs = {(spec, not job.variant): job for job in config.jobs for spec in job.settings.task_specs()}
        libraries = {name for spec, _ in specs for name in spec.libraries}
        others = [*config.copied().values(), *filter(None, [config.baseline])]
        tables = [name for kind in KINDS.values() for name in (kind.module("facts"), *kind.facts().writers)]
        parts: list[object] = [
            [str(config.path), config.text],
            [(job.settings.model_dump(mode="json"), job.settings.skip_reason()) for job in config.jobs],
            [job.settings.env for job in config.jobs],
            [code_digest(e) for job in config.jobs for e in job.python_path(not self.site(job).scheduled)],
            sorted(self.sources),
            list(map(str, self.probes)),
            sorted(source_digest(job.modules(spec), spec.data) for (spec, _), job in specs.items()),
            [versions(libraries), self._editables_elsewhere()],
            [Source(str(folder / INDEX)).key for folder in others],
            source_digest(["kprof.pipeline.work", *tables]),
            this_host().model_dump(exclude={"memory_bytes"}),
        ]
        if rule == "render":
            sections = [kind.module("section") for kind in KINDS.values()]
            parts.append(source_digest(["kprof.report.page", *sections], ["report/templates/*"]))
        return str(REPORTS / STAMPS / f"{rule}-{digest(*parts)}")

    def site(self, job: Job) -> Site:
        return self._sites[job.settings.machine_name()] if job.settings.backend_name() else Site()

    def probe_of(self, job: Job) -> Path | None:
        return self._probe_of.get(job.label)

    def probes_by_machine(self) -> dict[str | None, dict[Path, str]]:
        """Each machine's probes, with their backends."""
        found: dict[str | None, dict[Path, str]] = {}
        for job in self.config.jobs:
            if path := self.probe_of(job):
                found.setdefault(job.settings.machine_name(), {})[path] = self.probes[path][0].backend
        return found

    def node(self, job: Job) -> Probe | None:
        """What was found where the job runs, unless that is this host and this Python."""
        return read_probe(self._probe_of[job.label]) if self.site(job).key else None

    def probe_output(self, wildcards: Any) -> Path:
        path = PROBES / f"{wildcards.backend}-{wildcards.key}.json"
        if path not in self.probes:
            raise _changed()
        return path

    def known_tasks(self, job: Job) -> list[Task[Settings]] | None:
        """None until its probe and its inputs' manifests are there."""
        try:
            return self._tasks(job)
        except _NotYet:
            return None

    def task(self, key: str) -> tuple[Job, Task[Settings]]:
        for job in self.config.jobs:
            if key in self._by_key:
                break
            with contextlib.suppress(_NotYet):
                self._tasks(job)
        if key not in self._by_key:
            raise _changed()
        return self._by_key[key]

    def furthest(self, job: Job) -> Path:
        """The job's result, or else the first file on the way to it that is missing."""
        try:
            tasks = self._tasks(job)
        except _NotYet as missing:
            return missing.path
        before = [*job.sides()[:-1], *job.after] if tasks[-1].upstream else []
        outputs = [*map(self.furthest, before), *(task.output for task in tasks)]
        return outputs[-1] if outputs[-1].exists() else next(path for path in outputs if not path.exists())

    def _editables_elsewhere(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for path in filter(Path.exists, self.probes):
            if inventory := read_probe(path).inventory:
                with installed_as(inventory):
                    edited = editable_digests(inventory.editables)
                found |= {f"{path} {name}": content for name, content in edited.items()}
        return found

    def _job_files(self, job: Job, wildcards: Any) -> list[str]:
        tasks = self._tasks(job, wait=True)
        manifests = [] if tasks[-1].skip else [manifest_path(source) for source in job.settings.sources()]
        return [str(path) for path in (*manifests, *report_markers(task.output for task in tasks))]

    def _tasks(self, job: Job, wait: bool = False) -> list[Task[Settings]]:
        """With `wait`, asks Snakemake for the checkpoints that are needed. Without, takes what is on disk."""
        site = self.site(job)

        def probe(of: Job) -> Probe:
            path = self._probe_of[of.label]
            if wait:
                backend, _, key = path.stem.rpartition("-")
                self._checkpoints.machine.get(backend=backend, key=key)
            return read_probe(_present(path))

        def manifest(source: Source) -> Manifest:
            if wait:
                self._checkpoints.download.get(key=source.key)
            return self._read_manifest(_present(manifest_path(source)))

        tasks = job_tasks(job, probe, manifest, site)
        self._by_key |= {task.fingerprint: (job, task) for task in tasks}
        return tasks


def used_a_cluster() -> bool:
    """Whether a run in this folder has. Format 1's release kept the file one level up."""
    return _FOR_NODES.exists() or (RUN_FILES.parent / _FOR_NODES.name).exists()


def read_probe(path: Path) -> Probe:
    """A run may take a probe again."""
    return _read_probe(path, path.stat().st_mtime_ns)


@cache
def _read_probe(path: Path, mtime_ns: int) -> Probe:
    return Probe.read(path)


def _present(path: Path) -> Path:
    if not path.exists():
        raise _NotYet(path)
    return path


def _changed() -> KprofError:
    return KprofError("the config, an input or kprof changed since this job was queued: run again")
