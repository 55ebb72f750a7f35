import pytest

from kprof.hardware.gpus import GPUS, TARGETS, is_device, of_architecture, target_name
from kprof.records.machine import DeviceInfo


@pytest.mark.parametrize(
    ("written", "architecture"),
    [("NVIDIA A100", "sm_80"), ("sm90", "sm_90"), ("rtx-5090", "sm_120"), ("AMD Instinct MI250", "gfx90a")],
)
def test_a_target_may_be_spelt_as_on_the_box(written, architecture):
    assert TARGETS[target_name(written)].architecture == architecture


@pytest.mark.parametrize(
    ("name", "architecture", "targets"),
    [
        ("NVIDIA H100 80GB HBM3", "sm_90", {"h100", "sm_90"}),
        ("NVIDIA L40S", "sm_89", {"l40s", "sm_89"}),
        ("NVIDIA GeForce RTX 4090", "sm_89", {"rtx4090", "sm_89"}),
        ("NVIDIA A100-SXM4-80GB", "sm_80", {"a100", "sm_80"}),
        ("NVIDIA A100-PCIE-40GB", "sm_80", {"a100", "a100-40gb", "sm_80"}),
        ("NVIDIA GB10", "sm_121", {"dgx-spark", "sm_121"}),
        ("AMD Instinct MI250X/MI250", "gfx90a", {"mi250", "gfx90a"}),
    ],
)
def test_one_gpus_times_are_never_anothers(name, architecture, targets):
    device = DeviceInfo(id="cuda:0", name=name, architecture=architecture)
    assert {key for key, target in TARGETS.items() if is_device(target, device)} == targets
    assert not is_device(of_architecture(architecture, name="next-gpu"), device)
    assert is_device(of_architecture(architecture, name=name), device)


@pytest.mark.parametrize("name", GPUS)
def test_a_drivers_name_finds_its_own_row_alone(name):
    gpu = GPUS[name]
    device = DeviceInfo(id="cuda:0", name=gpu.driver_name, architecture=gpu.architecture)
    assert target_name(gpu.driver_name) == name
    assert [key for key in GPUS if is_device(TARGETS[key], device)] == ["a100"] * (name == "a100-40gb") + [
        name
    ]


@pytest.mark.parametrize(
    "written", ["a1000", "a40", "v100", "p100", "t400", "rtx6000", "rtx a6000", "mi350x", "sm_110", "gfx1101"]
)
def test_a_gpu_with_other_limits_is_never_suggested(written):
    with pytest.raises(ValueError, match=r"is not a target\. Valid: t4, "):
        target_name(written)


@pytest.mark.parametrize(
    ("written", "meant"), [("dgx-sprk", "dgx-spark"), ("mi300", "mi300x"), ("l40", "l40s")]
)
def test_a_slip_is_corrected(written, meant):
    with pytest.raises(ValueError, match=f"Did you mean '{meant}'"):
        target_name(written)
