# What must be known before a job's fingerprint is: its inputs' versions, and the machine.


checkpoint download:
    output:
        manifest="results/sources/{key}.json",
    log:
        "results/sources/{key}.log",
    params:
        source=lambda wildcards: pipeline.sources[wildcards.key].location,
    message:
        "Fetching or checking {params.source}"
    run:
        pipeline.download(wildcards.key)


checkpoint machine:
    output:
        probe="results/machine/{backend}-{key}.json",
    log:
        "results/machine/{backend}-{key}.log",
    threads: workflow.cores
    message:
        "Probing this machine with {wildcards.backend}"
    run:
        pipeline.probe(wildcards.backend)
