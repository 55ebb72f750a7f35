"""Profiling a callable with torch's own profiler."""

import pytest

from kprof.errors import KprofError
from kprof.measure.labels import Labeller, signpost
from kprof.traces.measurement import phase_measurement
from kprof.traces.phases import split_phases

torch = pytest.importorskip("torch")

from kprof.traces.torch_profiler import eager_section, profile_on_gpu  # noqa: E402


def labelled_work(device):
    x = torch.ones(64, 64, device=device)

    def work():
        with eager_section((), Labeller()), signpost("block", "linear"):
            x @ x

    return work


def test_the_section_and_its_labels_reach_the_profiler():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        labelled_work("cpu")()
    assert {"eager", "m:block", "c:linear", "aten::mm"} <= {event.name for event in profiler.events()}


@pytest.mark.filterwarnings("ignore:.*CUDA")
def test_work_that_launches_no_kernel_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    with pytest.raises(KprofError, match="holds no GPU kernel"):
        profile_on_gpu(labelled_work("cpu"))


@pytest.mark.gpu
def test_on_a_gpu_a_block_gets_its_device_time():
    trace = profile_on_gpu(labelled_work("cuda"))
    (span,) = phase_measurement(trace, split_phases(trace)[0], "measured").spans
    assert (span.phase, span.stage, span.layer_kind) == ("eager", "block", "linear")
    assert span.self_ms > 0
