"""What `kprof profile --try` times for a module or a denoiser. Its replay is timed in any case."""

from collections.abc import Iterator

from kprof.plan.candidates import Candidate, torch_threads
from kprof.records.rates import faster_matmul
from kprof.records.run import JobView


def candidates(job: JobView) -> Iterator[Candidate]:
    if (best := faster_matmul(job.result, job.ceilings)) and (dtype := best.dtype):
        yield Candidate(dtype, {"dtype": dtype}, [f"model.to(torch.{dtype})  # And its float inputs."])
    yield from torch_threads(job)
