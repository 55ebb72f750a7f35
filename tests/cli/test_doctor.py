"""What `kprof doctor` runs on a GPU, and what it says of Triton's needs."""

import sys

import pytest

from kprof.cli import checkup
from kprof.records.machine import DeviceInfo
from tests.project import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton runs only on Linux")
LAUNCH = "kprof.kernels.smoke_test:launch"


def test_each_gpu_gets_a_matmul_and_a_launch_and_a_failure_is_its_own(monkeypatch):
    gpu = DeviceInfo(id="cuda:99", name="An absent GPU")
    monkeypatch.setattr(checkup, "BACKENDS", {"torch": checkup.BACKENDS["torch"]})
    monkeypatch.setattr(checkup, "_call", lambda *_: (True, [gpu]))
    assert [(works, what, detail.partition(":")[0]) for works, what, detail in checkup._backends()][1:] == [
        (False, "torch on cuda:99", "a matmul failed"),
        (False, "Triton on cuda:99", "a kernel launch failed"),
    ]


def test_the_launch_is_right_in_the_interpreter():
    with checkup.Worker({"TRITON_INTERPRET": "1", "PYTHONPATH": str(ROOT)}) as worker:
        assert worker.call(LAUNCH, "cpu") is None  # It raises on a wrong answer.


@pytest.mark.gpu
def test_both_run_on_a_real_gpu():
    found = {what: works for works, what, _ in checkup._backends()}
    assert (found["torch on cuda:0"], found["Triton on cuda:0"]) == (True, True)


def test_what_triton_lacks_is_named(monkeypatch, tmp_path):
    assert all(works for works, _, _ in checkup._triton_setup())
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(checkup.sysconfig, "get_path", lambda *_: str(tmp_path))
    monkeypatch.setattr(checkup, "installed_version", {"triton": "3.7.1", "triton-rocm": "3.7.0"}.get)
    found = {what: detail for works, what, detail in checkup._triton_setup() if not works}
    assert list(found) == ["triton-rocm", "C compiler", "Python.h"]
    assert "pip uninstall triton triton-rocm" in found["triton-rocm"]
