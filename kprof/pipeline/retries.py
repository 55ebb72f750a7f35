"""Corrects which failed jobs Snakemake tries again."""

from pathlib import Path
from typing import Any

from kprof.pipeline.failures import log_text, worth_retrying


def retry_only_what_may_succeed() -> None:
    """Snakemake has one count of retries for a whole rule, and no hook for a job."""
    from snakemake.jobs import Job

    def restart_times(job: Job) -> int:
        allowed: int = job.rule.restart_times
        return allowed if allowed and all(worth_retrying(log_text(Path(log))) for log in job.log) else 0

    Job.restart_times = property(restart_times)


def keep_retries_queued(workflow: Any) -> None:
    """Snakemake counts a waiting retry as running, and so leaves it out of the queue after a checkpoint."""
    scheduler, handle_error = workflow.scheduler, workflow.scheduler._handle_error

    def requeue(job: Any, **options: Any) -> None:
        handle_error(job, **options)
        if job not in scheduler.failed:
            workflow.dag._running.discard(job)

    scheduler._handle_error = requeue
