import pytest

from kprof.measure.ceilings import buffer_bytes, measure_ceilings
from kprof.measure.sampler import wall_timer
from kprof.records.machine import best_ceilings
from tests.fakes import FakeClock, QueueDevice
from tests.records.samples import probe


class KnownDevice(QueueDevice):
    """1 TB/s at best, and 10 TFLOP/s in float32. It has no bfloat16."""

    def streams(self, size_bytes):
        return {
            "fast": (lambda: self.launch(size_bytes / 1e9), size_bytes),
            "slow": (lambda: self.launch(size_bytes / 1e8), 2 * size_bytes),
        }

    def matmul(self, rows, size, dtype):
        if dtype == "bfloat16":
            raise TypeError("no such type")
        return lambda: self.launch(2 * rows * size**2 / (1e10 if dtype == "float32" else 4e10))


def measured(**settings):
    clock = FakeClock()
    device = KnownDevice(clock, **settings)
    ceilings, warnings = measure_ceilings(device, "fake", wall_timer(device, clock), seconds=0.02)
    return best_ceilings([probe(ceilings=ceilings)], "cuda:0"), [warning.message for warning in warnings]


def test_ceilings_are_the_devices_known_rates():
    best, warnings = measured()
    rates = {name: ceiling.per_second for name, ceiling in best.items()}
    assert rates == pytest.approx({"bandwidth": 1e12, "float32": 1e13, "float16": 4e13}, rel=0.01)
    assert warnings == ["fake has no bfloat16 matmul ceiling on cuda:0: no such type"]


def test_the_buffer_is_far_beyond_the_cache():
    assert buffer_bytes(QueueDevice(FakeClock(), cache_bytes=2**30)) == 8 * 2**30


def test_no_bandwidth_is_better_than_the_bandwidth_of_the_cache():
    best, warnings = measured(cache_bytes=2**28, free=2**30)
    assert "bandwidth" not in best
    assert "too little memory" in warnings[0]
