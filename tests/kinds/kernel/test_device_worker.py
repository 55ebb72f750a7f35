"""The worker that checks and times, run in this process."""

import sys
from dataclasses import replace

import pytest
import torch

from kprof.backends import cpu
from kprof.errors import KprofError, Skip
from kprof.kinds.kernel.device_worker import Ring
from kprof.kinds.kernel.float64 import Judge
from kprof.kinds.kernel.implementations import entrant
from kprof.kinds.kernel.worker_args import Bout
from kprof.tuning.context import Workshop
from kprof.tuning.problem import Request
from tests.kinds.kernel.jobs import held, settings
from tests.tuning.forked import ForkedWorker
from tests.tuning.stand_in import H100


@pytest.fixture
def bout(tmp_path):
    def make(kernel, cold=True, **values):
        request = Request(settings(kernel, samples=3, warmup=0, **values).as_sweep())
        return Bout(request, Workshop.opener, cpu.info(), 1, cold, tmp_path / "trail")

    return make


@pytest.mark.parametrize("cold", [True, False])
def test_inputs_are_restored_and_only_a_cold_sample_follows_a_flush(bout, cold, monkeypatch):
    flushes = []
    monkeypatch.setattr("kprof.backends.torch.TorchDevice.flush_cache", lambda _: flushes.append(1))
    timings = Ring(bout("plain.py:in_place", cold)).time(["torch_unfused", "launch"], {})
    assert [len(timing.samples_ms) for timing in timings] == [3, 3]
    assert len(flushes) == (6 if cold else 0)


def test_bytes_are_those_of_the_float32_that_a_cpu_runs(bout):
    card = Ring(bout("plain.py:in_place")).card()
    assert (card.dtype, card.bytes, card.bytes_from) == ("float32", 2 * 4 * 64, "tensors")


def test_the_reference_is_held_to_itself_in_float64(bout):
    assert Ring(bout("plain.py:inexact")).check("torch_unfused", {}).status == "wrong"


def test_a_reference_that_refuses_float64_is_still_used(bout):
    ring = Ring(bout("plain.py:narrow"))
    assert "RuntimeError" in ring.card().inexact
    assert ring.check("launch", {}).status == "ok"


def test_a_cpu_is_timed_at_a_smaller_shape_but_keeps_the_sizes_that_are_set(bout):
    card = Ring(bout("plain.py:matmul", shape={"m": 8192})).card()
    assert (card.shape, card.full_shape["n"]) == ({"m": 8192, "n": 512, "k": 512}, 4096)
    assert card.flops == 2 * 8192 * 512 * 512


def test_an_alternative_may_not_take_a_name_of_kprofs(bout):
    with pytest.raises(KprofError, match="'triton', which is kprof's name"):
        Ring(bout("plain.py:misnamed")).card()


def test_a_misspelt_exclusion_is_refused():
    with pytest.raises(KprofError, match="Did you mean 'torch_compile'"):
        held("plain.py:in_place", exclude="torch_compiled")


def card_without_triton(bout):
    sys.modules["triton"] = None
    ring = Ring(bout)
    return ring.card(), ring.check("torch_best", {}).status


def test_the_other_implementations_run_without_triton(bout):
    with ForkedWorker({}) as worker:
        chosen = bout("cifg", shape={"tokens": 3})
        card, status = worker.call("tests.kinds.kernel.test_device_worker:card_without_triton", chosen)
    assert (card.lacks_triton, status) == (True, "ok")
    assert (card.shape["batch"], card.shape["dtype"], card.full_shape["dtype"]) == (1, "float32", "float16")


def test_what_cannot_run_here_says_why(monkeypatch):
    from torch._inductor.exc import InvalidCxxCompiler

    from tests.kinds.kernel.kernels.plain import matmul

    def refuse(*_):
        raise RuntimeError("the backend raised") from InvalidCxxCompiler()

    kernel = replace(matmul, mlx=print)
    judge = Judge(lambda: kernel.inputs("cpu", 2, 3, 4), kernel)
    for name, compiled, message in [
        ("mlx", None, "on the CPU and on Apple's GPU only"),
        ("torch_compile", refuse, r"needs a C\+\+ compiler"),
        ("torch_compile", torch.matmul, "compiled nothing"),
    ]:
        monkeypatch.setattr(torch, "compile", lambda *_, made=compiled, **__: made)
        with pytest.raises(Skip, match=message):
            entrant(name, kernel, {}, H100, 1)(judge)
