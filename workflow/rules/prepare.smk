# What must be known before a job's fingerprint is: its inputs' versions, and the machine.


checkpoint download:
    output:
        manifest="results/sources/{key}.json",
    log:
        "results/sources/{key}.log",
    localrule: True
    params:
        source=graph.source_label,
    message:
        "Fetching or checking {params.source}"
    run:
        work.download(wildcards.key)


checkpoint machine:
    output:
        touch("results/machine/{backend}-{key}.done"),
    log:
        "results/machine/{backend}-{key}.log",
    threads: ALONE
    resources:
        **resources(graph),
    params:
        machine=graph.probe_label,
    message:
        "Probing {params.machine} with {wildcards.backend}"
    run:
        work.probe(graph.probe_output(wildcards))
