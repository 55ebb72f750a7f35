"""The worker that checks and times, run in this process."""

import sys
from dataclasses import replace

import pytest
import torch

from kprof.backends import cpu
from kprof.errors import KprofError, Skip
from kprof.kinds.kernel.device_worker import DeviceWorker
from kprof.kinds.kernel.float64 import Float64Checker
from kprof.kinds.kernel.implementations import check_implementation
from kprof.kinds.kernel.worker_args import WorkerArgs
from kprof.tuning.context import SweepContext
from kprof.tuning.problem import ProblemSpec
from tests.kinds.kernel.jobs import compared, settings
from tests.tuning.forked import ForkedWorker
from tests.tuning.stand_in import H100


@pytest.fixture
def arguments(tmp_path):
    def make(kernel, cold=True, **values):
        spec = ProblemSpec(settings(kernel, samples=3, warmup=0, **values))
        return spec, WorkerArgs(SweepContext.opener, cpu.info(), 1, cold, tmp_path / "marker")

    return make


@pytest.mark.parametrize("cold", [True, False])
def test_inputs_are_restored_and_only_a_cold_sample_follows_a_flush(arguments, cold, monkeypatch):
    flushes = []
    monkeypatch.setattr("kprof.backends.torch.TorchDevice.flush_cache", lambda _: flushes.append(1))
    timings = DeviceWorker(*arguments("plain.py:in_place", cold)).time(["torch_unfused", "launch"], {})
    assert [len(timing.samples_ms) for timing in timings] == [3, 3]
    assert len(flushes) == (6 if cold else 0)


def test_bytes_are_those_of_the_float32_that_a_cpu_runs(arguments):
    info = DeviceWorker(*arguments("plain.py:in_place")).info()
    assert (info.dtype, info.bytes, info.bytes_from) == ("float32", 2 * 4 * 64, "tensors")


def test_the_reference_is_checked_against_itself_in_float64(arguments):
    assert DeviceWorker(*arguments("plain.py:inexact")).check("torch_unfused", {}).status == "wrong"


def test_a_reference_that_refuses_float64_is_still_used(arguments):
    worker = DeviceWorker(*arguments("plain.py:narrow"))
    assert "RuntimeError" in worker.info().inexact
    assert worker.check("launch", {}).status == "ok"


def test_a_cpu_is_timed_at_a_smaller_shape_but_keeps_the_sizes_that_are_set(arguments):
    info = DeviceWorker(*arguments("plain.py:matmul", shape={"m": 8192})).info()
    assert (info.shape, info.full_shape["n"]) == ({"m": 8192, "n": 512, "k": 512}, 4096)
    assert info.flops == 2 * 8192 * 512 * 512


def test_an_alternative_may_not_take_a_name_of_kprofs(arguments):
    with pytest.raises(KprofError, match="'triton', which is kprof's name"):
        DeviceWorker(*arguments("plain.py:misnamed")).info()


def test_a_misspelt_exclusion_is_refused():
    with pytest.raises(KprofError, match="Did you mean 'torch_compile'"):
        compared("plain.py:in_place", exclude="torch_compiled")


def info_without_triton(arguments):
    sys.modules["triton"] = None
    worker = DeviceWorker(*arguments)
    return worker.info(), worker.check("torch_best", {}).status


def test_the_other_implementations_run_without_triton(arguments):
    with ForkedWorker({}) as worker:
        chosen = arguments("cifg", shape={"tokens": 3})
        info, status = worker.call("tests.kinds.kernel.test_device_worker:info_without_triton", chosen)
    assert (info.lacks_triton, status) == (True, "ok")
    assert (info.shape["batch"], info.shape["dtype"], info.full_shape["dtype"]) == (1, "float32", "float16")


def test_what_cannot_run_here_says_why(monkeypatch):
    from torch._inductor.exc import InvalidCxxCompiler

    from tests.kinds.kernel.kernels.plain import matmul

    def refuse(*_):
        raise RuntimeError("the backend raised") from InvalidCxxCompiler()

    kernel = replace(matmul, mlx=print)
    checker = Float64Checker(lambda: kernel.inputs("cpu", 2, 3, 4), kernel)
    for name, compiled, message in [
        ("mlx", None, "on the CPU and on Apple's GPU only"),
        ("torch_compile", refuse, r"needs a C\+\+ compiler"),
        ("torch_compile", torch.matmul, "compiled nothing"),
    ]:
        monkeypatch.setattr(torch, "compile", lambda *_, made=compiled, **__: made)
        with pytest.raises(Skip, match=message):
            check_implementation(name, kernel, {}, checker, H100, 1)
