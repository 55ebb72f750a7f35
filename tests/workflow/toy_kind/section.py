from kprof.report.parts import Finding, Section


def section(job):
    return Section([Finding(f"The largest item is {job.facts.largest}.", job.anchor())])
