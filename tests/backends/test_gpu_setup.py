"""Why torch cannot use a GPU, on machines that are simulated."""

import pytest

from kprof.backends import gpu_setup
from kprof.hardware.gpus import TARGETS, is_device
from kprof.records.machine import DeviceInfo

NOTHING = {"nvidia": [], "nodes": [], "tools": [], "pci": [], "drivers": ["", ""]}
NVIDIA = NOTHING | {"nodes": ["nvidia0"], "drivers": ["550.54", ""]}
TOO_OLD = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12040)."


def explained(monkeypatch, machine, cuda=None, hip=None, complaint=""):
    monkeypatch.setattr(gpu_setup, "gpu_identity", lambda: machine)
    warning = gpu_setup.explain_unused_gpu("2.13.0", cuda, hip, complaint)
    return warning and f"{warning.message}. {warning.next_step}"


@pytest.mark.parametrize(
    ("machine", "build", "words"),
    [
        (NVIDIA, {}, "built for the CPU only. Install torch's CUDA build"),
        (NVIDIA, {"cuda": "13.0", "complaint": TOO_OLD}, "(nvidia 550.54) is too old for CUDA 13.0. Update"),
        (
            NVIDIA,
            {"cuda": "13.0", "complaint": "Error 802: not ready (Triggered at x)"},
            "Error 802: not ready. Check",
        ),
        (NOTHING | {"nodes": ["kfd"]}, {"cuda": "13.0"}, "built for CUDA. Install torch's ROCm build"),
        (NOTHING | {"pci": ["0x10de"]}, {"cuda": "13.0"}, "its driver is not loaded"),
    ],
)
def test_the_cause_and_the_fix(monkeypatch, machine, build, words):
    assert words in explained(monkeypatch, machine, **build)


def test_no_gpu_and_a_hidden_gpu_are_no_fault(monkeypatch):
    assert explained(monkeypatch, NOTHING) is None
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert explained(monkeypatch, NVIDIA) is None


@pytest.mark.parametrize(
    ("name", "gib", "matches"),
    [
        ("AMD Radeon Graphics", 191.98, True),
        ("AMD Radeon Graphics", 255.98, False),
        ("AMD Instinct MI308X", 192, False),
    ],
)
def test_an_mi300x_with_no_name_is_still_the_target(name, gib, matches):
    device = DeviceInfo(id="cuda:0", name=name, architecture="gfx942", memory_bytes=int(gib * 2**30))
    assert is_device(TARGETS["mi300x"], device) == matches
