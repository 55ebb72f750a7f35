import pytest

from kprof.measure import queued
from kprof.measure.sampler import Case
from tests.tuning.stand_in import FLUSH_MS, H100, StandIn


@pytest.mark.parametrize(("host_ms", "fillers"), [(0, 1), (1.9 * FLUSH_MS, 4), (1e6, 32)])
def test_fillers_outlast_the_hosts_launch_and_are_not_timed(monkeypatch, host_ms, fillers):
    monkeypatch.setattr(queued, "_host_ms", lambda *_: host_ms)
    device = StandIn(H100)
    case = Case("work", lambda: device.queue.append(0.5))
    timer = queued.queued_timer(device, [case], device.flush_cache)
    before_ms = device.now_ms
    assert timer(case.run) == 0.5
    assert device.now_ms - before_ms == fillers * FLUSH_MS + 0.5
