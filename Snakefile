# kprof's workflow. Run it with `snakemake --cores 1 report`; add `--configfile FILE` for your own config.

import gc
import sys

from snakemake.utils import min_version

min_version("9.20")

# Snakemake's own objects live to the end. Searching them for cycles would be a tenth of a rerun's time.
gc.freeze()

# A checkout runs its own code, whichever kprof is installed.
sys.path.insert(0, workflow.basedir)
from kprof.pipeline.resources import resources
from kprof.pipeline.start import begin, read_graph
from kprof.pipeline.work import Work

graph = read_graph(workflow, checkpoints)
work = Work(graph)
# Here a job is alone because it takes every core that Snakemake has. On a cluster, the scheduler sees to that.
ALONE = 1 if graph.cluster else workflow.cores


wildcard_constraints:
    key="[0-9a-f]+",


include: "workflow/rules/prepare.smk"
include: "workflow/rules/measure.smk"
include: "workflow/rules/report.smk"


rule report:
    default_target: True
    input:
        # Listing the results here, and not only the stamp, is what retries a job that failed.
        graph.report_inputs(),
        rules.render.output,


onstart:
    begin(graph, workflow)


onerror:
    work.report_despite_failures()
