import pytest

from kprof.backends import find_devices, open_device
from kprof.measure.ceilings import measure_ceilings
from kprof.measure.sampler import cold_timer, wall_timer
from kprof.records.machine import DeviceInfo


class Event:
    made = 0

    def __init__(self, enable_timing):
        assert enable_timing
        Event.made += 1

    def record(self):
        self.at_ms = Event.now_ms = getattr(Event, "now_ms", 0) + 2

    def elapsed_time(self, later):
        if later.at_ms <= self.at_ms:
            raise RuntimeError("End event was not recorded after start event")
        return later.at_ms - self.at_ms


@pytest.mark.parametrize(("name", "api", "events"), [("cuda:0", "cuda", 3), ("metal", "mps", 6)])
def test_an_accelerator_synchronises_in_finish_alone_and_only_cuda_reuses_events(
    monkeypatch, name, api, events
):
    waits = []
    monkeypatch.setattr(Event, "made", 0)
    monkeypatch.setattr(f"torch.{api}.Event", Event)
    monkeypatch.setattr(f"torch.{api}.synchronize", lambda: waits.append(api))
    monkeypatch.setattr("torch.cuda.set_device", lambda _: None)
    device = open_device("torch", DeviceInfo(id=name, name="GPU"), 1)
    for _ in range(2):
        marks = [device.mark() for _ in range(3)]
        device.finish()
        assert device.read_marks(marks) == [0, 2, 4]
    assert (waits, Event.made) == ([api, api], events)


def test_mps_events_stamped_out_of_order_never_give_a_negative_time():
    marks = [Event(True) for _ in range(5)]
    for mark, at_ms in zip(marks, [10, 9, 15, 14, 20], strict=True):
        mark.at_ms = at_ms
    assert open_device("torch", DeviceInfo(id="metal", name="GPU"), 1).read_marks(marks) == [0, 0, 5, 5, 10]


@pytest.mark.gpu
def test_a_gpu_has_ceilings_and_both_timers_agree():
    device = open_device("torch", find_devices("torch")[0], 1)
    ceilings, warnings = measure_ceilings(device, "torch", wall_timer(device))
    assert warnings == []
    assert 50e9 < max(c.per_second for c in ceilings if c.resource == "bandwidth") < 20e12
    work = device.matmul(8192, 8192, "float32")
    wall_ms, event_ms = (
        min(timer(work) for _ in range(5)) for timer in (wall_timer(device), cold_timer(device))
    )
    assert event_ms == pytest.approx(wall_ms, rel=0.2)
