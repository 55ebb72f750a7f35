# The stages of a job.
#
# Each takes every core that Snakemake has, so that nothing else runs beside it. How many threads it starts
# is its own setting. Inputs are ancient: the fingerprint in the output's name says whether it is stale.


rule profile:
    input:
        ancient(pipeline.stage_inputs),
    output:
        result="results/profile/{key}.json",
    log:
        "results/profile/{key}.log",
    threads: workflow.cores
    params:
        job=pipeline.stage_label,
    message:
        "Profiling {params.job}"
    run:
        pipeline.run_stage(wildcards.key)


rule prune:
    input:
        ancient(pipeline.stage_inputs),
    output:
        result="results/prune/{key}.json",
    log:
        "results/prune/{key}.log",
    threads: workflow.cores
    params:
        job=pipeline.stage_label,
    message:
        "Pruning {params.job}"
    run:
        pipeline.run_stage(wildcards.key)


rule execute:
    input:
        ancient(pipeline.stage_inputs),
    output:
        result="results/execute/{key}.json",
    log:
        "results/execute/{key}.log",
    threads: workflow.cores
    params:
        job=pipeline.stage_label,
    message:
        "Executing {params.job}"
    run:
        pipeline.run_stage(wildcards.key)


# This one times nothing, so it may share the machine with other such work.
rule import_trace:
    input:
        ancient(pipeline.stage_inputs),
    output:
        result="results/import_trace/{key}.json",
    log:
        "results/import_trace/{key}.log",
    params:
        job=pipeline.stage_label,
    message:
        "Importing {params.job}"
    run:
        pipeline.run_stage(wildcards.key)
