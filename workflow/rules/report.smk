# From results to `reports/`. Each stamp is named by a digest of all that its rule depends on.
# A cluster's retries are not for these: a second `aggregate` would wait for the damaged result that the first set aside.


rule aggregate:
    input:
        graph.report_inputs(),
    output:
        index="reports/run.json",
        tables=graph.tables(),
        stamp=touch(graph.stamp("aggregate")),
    log:
        "results/.run/aggregate.log",
    retries: 0
    localrule: True
    message:
        "Writing the tables"
    run:
        work.aggregate()


rule render:
    input:
        rules.aggregate.output,
    output:
        page="reports/report.html",
        stamp=touch(graph.stamp("render")),
    log:
        "results/.run/render.log",
    retries: 0
    localrule: True
    message:
        "Rendering the report"
    run:
        work.render()
