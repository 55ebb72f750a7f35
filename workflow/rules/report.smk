# From results to `reports/`. Each stamp is named by a digest of all that its rule depends on.


rule aggregate:
    input:
        pipeline.report_inputs(),
    output:
        index="reports/run.json",
        tables=pipeline.tables(),
        stamp=touch(pipeline.stamp("aggregate")),
    log:
        "results/aggregate.log",
    message:
        "Writing the tables"
    run:
        pipeline.aggregate()


rule render:
    input:
        rules.aggregate.output,
    output:
        page="reports/report.html",
        stamp=touch(pipeline.stamp("render")),
    log:
        "results/render.log",
    message:
        "Rendering the report"
    run:
        pipeline.render()
