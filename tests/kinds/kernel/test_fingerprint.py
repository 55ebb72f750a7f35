"""A sweep's code is behind a `kind: kernel` result only if that job reads a sweep."""

from kprof.plan.fingerprint import PACKAGE, import_closure
from kprof.plan.jobs import Job
from tests.kinds.kernel.jobs import settings


def other_kinds_files(**values):
    job = Job("k", "k", "kernel", settings("cifg", **values))
    (spec,) = job.settings.task_specs()
    files = {path.relative_to(PACKAGE).as_posix() for path in import_closure(job.modules(spec))}
    return {file for file in files if file.startswith("kinds/") and not file.startswith("kinds/kernel/")}


def test_only_a_tuned_job_depends_on_the_sweeps_facts():
    assert other_kinds_files() == set()
    assert "kinds/sweep/facts.py" in other_kinds_files(tuned_by="s")
