import pytest

from kprof.pipeline.failures import FAILURE_MARK, NODE_CHANGED, worth_retrying


@pytest.mark.parametrize(
    ("reason", "retried"),
    [
        ("the process was killed (SIGKILL), which usually means that memory ran out", True),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory", True),
        ("m needs 9 GB, and 4 GB is left under this job's memory limit of 4 GB", True),
        ("RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable", True),
        (f"node n1 {NODE_CHANGED}: it has", True),
        ("OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB", False),
        ("m.py, line 3: NameError: name 'x' is not defined", False),
        ("no answer within 60 s. If it needs longer, raise `timeout_seconds`", False),
        ("machine 'a' expects H100, but on node n1 the installed backends see only a CPU", False),
        ("the process met an illegal instruction (SIGILL)", False),
    ],
)
def test_only_what_another_attempt_may_cure_is_retried(reason, retried):
    assert worth_retrying(f"It printed MemoryError.\n{FAILURE_MARK}{reason}\n") == retried


def test_a_job_that_the_scheduler_ended_is_retried():
    assert worth_retrying("Loading the model")
