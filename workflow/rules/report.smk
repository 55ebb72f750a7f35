# From results to `reports/`. Each stamp is named by a digest of all that its rule depends on.


rule aggregate:
    input:
        graph.report_inputs(),
    output:
        index="reports/run.json",
        tables=graph.tables(),
        stamp=touch(graph.stamp("aggregate")),
    log:
        "results/aggregate.log",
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
        "results/render.log",
    localrule: True
    message:
        "Rendering the report"
    run:
        work.render()
