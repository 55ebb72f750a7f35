"""What a run shows in place of Snakemake's output, which stays in its log: progress, then the answer."""

import atexit
import contextlib
import logging
import os
import re
import sys
import time
from pathlib import Path
from typing import Any, Self

from kprof.isolate.output import VERBOSE
from kprof.pipeline.graph import Graph
from kprof.pipeline.markers import marker
from kprof.pipeline.progress import Progress
from kprof.pipeline.status_line import status_line
from kprof.plan.folders import REPORTS
from kprof.plan.jobs import Job
from kprof.plan.task import TIMING_RULES
from kprof.records.run import PAGE, SUMMARY
from kprof.redaction import one_line, printable

_LOGGER = logging.getLogger("snakemake.logging")
_PREAMBLE = "Assuming unrestricted"
_NOTHING_STALE = "Nothing to be done"
# What Snakemake puts around an error's own words.
_FRAME = re.compile(
    r"^(RuleException:|WorkflowError( in .*)?:|  File \".*|Exiting because a job .*|At least one job .*)$",
    re.MULTILINE,
)
# How the Slurm executor and the generic one announce a job.
_SUBMITTED = re.compile(r"(?:Submitted job|Job) (\d+) .*?(?:SLURM|external) jobid '?([^\s']+)")
_INTERRUPTION = re.compile(r"ended on signal (2|15)\b")
_MAX_ERRORS = 10
_open: list["Terminal"] = []


class Terminal(contextlib.ExitStack):
    """Lasts for one run of the workflow, and so does whatever is put on it."""

    def __init__(self, summary: bool = True, most_lines: int | None = None) -> None:
        """Without `summary` the caller gives the answer. `most_lines` is for progress that stays."""
        super().__init__()
        self._summary, self._most_lines = summary, most_lines
        self._verbose = bool(os.environ.get(VERBOSE))
        self._graph: Graph | None = None  # Unless Snakemake is only asked about the workflow.
        self._progress: Progress | None = None
        self._running = self._nothing_stale = self.interrupted = False
        self._began_s, self._log = float("inf"), ""
        self._errors: dict[str, None] = {}
        self._warned: set[str] = set()

    @classmethod
    def current(cls) -> "Terminal":
        """That of the kprof command which runs Snakemake, or else one that lasts until this process ends."""
        if not _open:
            atexit.register(cls().__enter__().close)
        return _open[-1]

    def __enter__(self) -> Self:
        _open.append(self)
        _LOGGER.addFilter(self._see)
        self.callback(_open.remove, self)
        self.callback(_LOGGER.removeFilter, self._see)
        self.callback(self._answer)
        return self

    def watch(self, graph: Graph, workflow: Any) -> None:
        """While the Snakefile is read."""
        self._graph = None if workflow.output_settings.dryrun else graph
        if workflow.output_settings.verbose:
            self._verbose, os.environ[VERBOSE] = True, "1"

    def begin(self, graph: Graph, workflow: Any) -> None:
        """Before the first job."""
        self._running, self._began_s = True, time.time()
        self._log = next(iter(workflow.logger_manager.get_logfile()), "")
        if self._verbose:
            return
        forced = workflow.dag_settings.forceall or set(workflow.dag_settings.forcerun) & set(TIMING_RULES)
        stale = (job for job in graph.config.jobs if forced or not _has_result(graph, job))
        self._progress = Progress(stale, queued=graph.cluster)
        self.enter_context(status_line(self._progress.status, self._most_lines))

    def reached_the_report(self) -> bool:
        """Snakemake also ends well when an option, such as `--dry-run` or `--until`, stops it short."""
        return bool(self._running and self._graph and Path(self._graph.stamp("render")).exists())

    def _see(self, record: logging.LogRecord) -> bool:
        """Every record goes on to the log. Only the handler that writes to the terminal is held back."""
        event, message = getattr(getattr(record, "event", None), "name", ""), str(record.msg)
        self._running |= event == "WORKFLOW_STARTED" and self._graph is not None
        self._nothing_stale |= self._running and message.startswith(_NOTHING_STALE)
        self.interrupted |= message.startswith("Terminating processes on user request")
        if self._verbose:
            return True
        hidden = self._running or message.startswith(_PREAMBLE)
        for handler in (handler for handler in _LOGGER.handlers if handler.name == "DefaultStreamHandler"):
            handler.setLevel(logging.CRITICAL if hidden else logging.NOTSET)
        if self._running:
            self._note(event, message, record)
        return True

    def _note(self, event: str, message: str, record: Any) -> None:
        if event == "JOB_ERROR":
            message = record.rule_msg or ""  # A cluster's executor says there how the job ended.
        if record.levelno >= logging.ERROR:
            self._errors[printable(_FRAME.sub("", message)).strip()] = None
        elif record.levelno == logging.WARNING and message not in self._warned:
            self._warned.add(message)  # Slurm's executor repeats one for each job.
            print(printable(message), file=sys.stderr)
        if not (self._progress and self._graph):
            return
        if event == "JOB_INFO" and record.rule_msg:
            of_a_job = "key" in record.wildcards.keys() and not record.is_checkpoint  # noqa: SIM118
            job = self._graph.task(record.wildcards["key"])[0] if of_a_job else None
            self._progress.start(record.jobid, record.rule_msg, next(map(Path, record.log), None), job)
        elif submitted := _SUBMITTED.match(message):  # A user needs the id to look the job up, or cancel it.
            step = self._progress.message(int(submitted[1]))
            print(one_line(f"{step}: cluster job {submitted[2]}"), file=sys.stderr)
        elif event == "JOB_FINISHED":
            self._progress.end(record.job_id)
        elif event == "JOB_ERROR":
            self._progress.end(record.jobid, failed=True)

    def _answer(self) -> None:
        summary = ""
        with contextlib.suppress(OSError):
            if self._nothing_stale or (REPORTS / SUMMARY).stat().st_mtime >= self._began_s:
                summary = (REPORTS / SUMMARY).read_text(encoding="utf-8")
        if self.interrupted:  # The summary would list as failed what the user has only stopped.
            summary = ""
        # An error names its job or input, and then the cause, which is what the summary has.
        errors = [error for error in self._errors if error and error.split(": ", 1)[-1] not in summary]
        errors = [error for error in errors if not (self.interrupted and _INTERRUPTION.search(error))]
        for error in errors[:_MAX_ERRORS]:
            print(f"kprof: {error}", file=sys.stderr)
        if errors and self._log:
            more = f"{len(errors) - _MAX_ERRORS} more errors, and " if errors[_MAX_ERRORS:] else ""
            print(f"kprof: {self._log} has {more}all of Snakemake's output", file=sys.stderr)
        if self.interrupted:
            print("kprof: interrupted. Finished results are kept", file=sys.stderr)
        if summary and self._summary:
            if self._nothing_stale and not self._verbose:
                print(f"{_NOTHING_STALE}: no job is stale.", file=sys.stderr)
            print(f"\n{summary}\nReport: {(REPORTS / PAGE).resolve()}")


def _has_result(graph: Graph, job: Job) -> bool:
    tasks = graph.known_tasks(job)
    return bool(tasks and marker(tasks[-1].output).exists())
