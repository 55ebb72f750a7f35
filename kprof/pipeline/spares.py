"""Starts the processes of a run of one job early, so that their imports overlap Snakemake's start."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from kprof.isolate import spare_worker
from kprof.pipeline.graph import Graph
from kprof.pipeline.markers import marker
from kprof.plan.backends import BACKENDS
from kprof.plan.config import Config
from kprof.plan.host import this_host
from kprof.plan.task import thread_variables

RENDERER = "kprof.report.page"
# A spare goes to the first worker with the same variables, and no other has these.
RENDER_VARIABLES = {"MPLBACKEND": "svg"}


@contextlib.contextmanager
def importing_ahead(config: Config) -> Iterator[None]:
    """Only while the job has to import too: nothing may run beside its samples."""
    job, *variants = config.jobs
    graph = Graph(config)
    tasks, backend = graph.known_tasks(job), job.settings.backend_name()
    if variants or not backend or (tasks and marker(tasks[-1].output).exists()):
        yield
        return
    threads = job.settings.axis_values()["threads"] or this_host().threads
    modules = [name.partition(":")[0] for name in job.modules(job.settings.task_specs()[-1])]
    if not (probed := all(map(Path.exists, map(marker, graph.probes)))):
        modules = [BACKENDS[backend].module]  # The probe takes this process, and needs no more.
    with contextlib.ExitStack() as spares:
        spares.enter_context(spare_worker(thread_variables(threads), modules))
        # A probe and the other backends sample sooner than matplotlib is imported, and its fonts are listed.
        if probed and backend == "torch":
            spares.enter_context(spare_worker(RENDER_VARIABLES, [RENDERER, "kprof.report.canvas"]))
        yield
