"""A change that `kprof profile --try` may time, and the changes that more than one kind proposes.

A kind's `candidates.py` supplies `candidates(job)`: those that can run here, the most promising first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kprof.records.run import JobView

CANDIDATES_MODULE = "candidates"
_MANY_THREADS = 4


@dataclass(frozen=True)
class Candidate:
    name: str
    changes: dict[str, object]  # To the experiment.
    in_code: Sequence[str]  # The same change in a user's own program: lines of Python, or a flag.
    start_s: float = 0  # What it takes beyond loading the model, such as compiling.


def thread_counts(job: JobView) -> Iterator[int]:
    """All cores, or half: hyperthreads share a core's units, and each op waits for its slowest thread."""
    threads, usable = job.result.threads, job.result.host.threads
    if job.result.on_cpu and job.result.backend != "mlx":  # MLX has no such setting.
        if threads != usable:
            yield usable
        elif threads >= _MANY_THREADS:
            yield threads // 2


def torch_threads(job: JobView) -> Iterator[Candidate]:
    for count in thread_counts(job):
        yield Candidate(f"threads-{count}", {"threads": count}, [f"torch.set_num_threads({count})"])
