import pytest

from kprof.hardware.sheets import SHEETS, sheet_name, sheet_of

GIB = 2**30


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (("NVIDIA H100 80GB HBM3", 85_017_493_504, 132), "h100"),
        (("NVIDIA H100 PCIe",), "h100-pcie"),
        (("NVIDIA H100 NVL",), "h100-nvl"),
        (("NVIDIA H200",), "h200"),
        (("NVIDIA B200", 191_503_138_816, 148), "b200"),
        (("NVIDIA A100-SXM4-40GB",), "a100-40gb"),
        (("NVIDIA A100-PG509-200", 42_297_524_224, 108), "a100-40gb"),
        (("NVIDIA A100 80GB PCIe",), "a100-pcie"),
        (("Tesla T4", 15_828_320_256), "t4"),
        (("NVIDIA GeForce RTX 4090",), "rtx4090"),
        (("NVIDIA GB10",), "dgx-spark"),
        (("AMD Instinct MI300X VF",), "mi300x"),
        (("AMD Instinct MI250X/MI250", 64 * GIB, 110), "mi250x"),
        (("AMD Radeon Graphics", 68_702_699_520, 104), "mi250"),
        (("", 206_141_652_992, 304), "mi300x"),
        (("", 256 * GIB, 304), "mi325x"),
    ],
)
def test_a_device_finds_its_sheet(device, expected):
    assert sheet_of(*device) is SHEETS[expected]


@pytest.mark.parametrize(
    "device",
    [
        ("NVIDIA H100",),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb",),
        ("NVIDIA H100 80GB HBM3", 10 * GIB, 16),
        ("NVIDIA A100-PG509-200",),
        ("NVIDIA GeForce RTX 4090 Laptop GPU",),
        ("NVIDIA GeForce RTX 3090 Ti",),
        ("NVIDIA L40",),
        ("NVIDIA GH200 480GB",),
        ("AMD Radeon Graphics",),
        ("AMD Radeon Graphics", 192 * GIB),  # An MI308X has that memory too.
        ("AMD Radeon Graphics", 288 * GIB, 256),  # An MI350X or an MI355X.
    ],
)
def test_a_device_that_may_have_other_rates_finds_none(device):
    assert sheet_of(*device) is None


@pytest.mark.parametrize(
    ("written", "name"),
    [("RTX 4090", "rtx4090"), ("h100-sxm", "h100"), ("NVIDIA H100 PCIe", "h100-pcie"), ("Tesla T4", "t4")],
)
def test_a_target_may_be_spelt_in_many_ways(written, name):
    assert sheet_name(written) == name
