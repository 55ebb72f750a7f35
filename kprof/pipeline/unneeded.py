"""The files of `results/` that a config has no use for."""

import contextlib
from pathlib import Path

from kprof.errors import KprofError
from kprof.pipeline.graph import used_a_cluster
from kprof.pipeline.start import plan
from kprof.plan.config import Config
from kprof.plan.folders import PROBES, RESULTS, stored_files
from kprof.plan.jobs import Job
from kprof.plan.layout import manifest_path
from kprof.records.result import Result


def unneeded_files(config: Config) -> list[Path]:
    """What the config needs on a cluster is kept too. So is what it may need, where that is not known yet."""
    graphs = [plan(config, cluster=cluster) for cluster in (False, True)]
    needed = {
        path for graph in graphs for path in (*graph.probes, *map(manifest_path, graph.sources.values()))
    }
    folders = {RESULTS / job.settings.cache_folder for job in config.jobs if job.settings.cache_folder}
    unknown = []
    for job in config.jobs:
        local, on_cluster = (graph.known_tasks(job) or [] for graph in graphs)
        needed |= {task.output for task in (*local, *on_cluster)}
        if not (on_cluster if used_a_cluster() else local):
            unknown.append(job)
            folders.add(PROBES)
    files = [path for path in stored_files() if path.parent not in folders]
    needed |= {path for path in files if unknown and path.suffix == ".json" and _may_be_of(path, unknown)}
    leftovers = (".pending", ".damaged")
    return [path for path in files if path.suffix in leftovers or path.with_suffix(".json") not in needed]


def _may_be_of(path: Path, jobs: list[Job]) -> bool:
    """Whether it is a result with the settings of one of these jobs."""
    with contextlib.suppress(KprofError):
        result = Result.read(path)
        for job in (job for job in jobs if job.kind == result.kind):
            settings = job.settings.model_dump(mode="json", exclude={"machine", "timeout_seconds"})
            for spec in job.settings.task_specs():
                if all(result.settings.get(key) == settings[key] for key in settings.keys() - spec.ignores):
                    return True
    return False
