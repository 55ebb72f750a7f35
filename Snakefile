# kprof's workflow. Run it with `snakemake --cores 1 report`; add `--configfile FILE` for your own config.

import sys

from snakemake.utils import min_version

min_version("9.20")

# A checkout runs its own code, whichever kprof is installed.
sys.path.insert(0, workflow.basedir)
from kprof.pipeline import Pipeline

pipeline = Pipeline.from_snakemake(workflow, checkpoints)


wildcard_constraints:
    key="[0-9a-f]+",


include: "workflow/rules/prepare.smk"
include: "workflow/rules/measure.smk"
include: "workflow/rules/report.smk"


rule report:
    default_target: True
    input:
        # Listing the results here, and not only the stamp, is what retries a job that failed.
        pipeline.report_inputs(),
        rules.render.output,


onstart:
    pipeline.lock()


onerror:
    pipeline.report_despite_failures()
