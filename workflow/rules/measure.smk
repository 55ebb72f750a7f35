# The tasks of a job.
#
# How many threads one starts is its own setting. Inputs are ancient: the fingerprint in the output's name says
# whether it is stale. The output is a marker beside the result: see kprof/pipeline/markers.py.


rule profile:
    input:
        ancient(graph.task_inputs),
    output:
        touch("results/profile/{key}.done"),
    log:
        "results/profile/{key}.log",
    threads: ALONE
    resources:
        **resources(graph),
    params:
        job=graph.task_label,
    message:
        "Profiling {params.job}"
    run:
        work.run_task(wildcards.key)


rule quantise:
    input:
        ancient(graph.task_inputs),
    output:
        touch("results/quantise/{key}.done"),
    log:
        "results/quantise/{key}.log",
    threads: ALONE
    resources:
        **resources(graph),
    params:
        job=graph.task_label,
    message:
        "Quantising {params.job}"
    run:
        work.run_task(wildcards.key)


rule prune:
    input:
        ancient(graph.task_inputs),
    output:
        touch("results/prune/{key}.done"),
    log:
        "results/prune/{key}.log",
    threads: ALONE
    resources:
        **resources(graph),
    params:
        job=graph.task_label,
    message:
        "Pruning {params.job}"
    run:
        work.run_task(wildcards.key)


rule execute:
    input:
        ancient(graph.task_inputs),
    output:
        touch("results/execute/{key}.done"),
    log:
        "results/execute/{key}.log",
    threads: ALONE
    resources:
        **resources(graph),
    params:
        job=graph.task_label,
    message:
        "Executing {params.job}"
    run:
        work.run_task(wildcards.key)


# These three time nothing, so they may share the machine, and are not worth a place in a cluster's queue.
rule import_trace:
    input:
        ancient(graph.task_inputs),
    output:
        touch("results/import_trace/{key}.done"),
    log:
        "results/import_trace/{key}.log",
    localrule: True
    params:
        job=graph.task_label,
    message:
        "Importing {params.job}"
    run:
        work.run_task(wildcards.key)


rule estimate_steps:
    input:
        ancient(graph.task_inputs),
    output:
        touch("results/estimate_steps/{key}.done"),
    log:
        "results/estimate_steps/{key}.log",
    localrule: True
    params:
        job=graph.task_label,
    message:
        "Estimating {params.job}"
    run:
        work.run_task(wildcards.key)


rule skip:
    output:
        touch("results/skip/{key}.done"),
    log:
        "results/skip/{key}.log",
    localrule: True
    params:
        job=graph.task_label,
    message:
        "Skipping {params.job}"
    run:
        work.run_task(wildcards.key)
