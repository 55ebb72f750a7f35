import pytest

from kprof.measure.breakdown import coverage, coverage_warnings, typical_ms, with_remainder
from kprof.measure.sampler import Budget, Case, sample, wall_timer
from kprof.measure.signposts import CallSite, Signposts
from kprof.measure.timeline import Timeline
from kprof.records.timing import Span, Timing
from tests.fakes import FakeClock, QueueDevice


class Layer:
    def __init__(self, device, ms, *inner):
        self.device, self.ms, self.inner = device, ms, inner

    def __call__(self, fail=False):
        if fail:
            raise ZeroDivisionError
        self.device.launch(self.ms)
        return [layer() for layer in self.inner]


def test_self_times_come_from_the_device_without_a_synchronise_per_block():
    clock = FakeClock()
    device = QueueDevice(clock)
    twice, unobserved = Layer(device, 3), Layer(device, 0.5)
    outer = Layer(device, 10, twice, unobserved, twice)
    sites = [CallSite(outer, "outer", "ffn"), CallSite(twice, "twice", "experts")]
    timeline = Timeline(Case("step", outer), sites, device)
    sample([timeline.case], wall_timer(device, clock), Budget(samples=2, warmup=1), clock)
    times = {span.stage: span.samples_ms for span, _ in timeline.spans(2)}
    assert times == {
        "outer": pytest.approx([10.51] * 2),
        **dict.fromkeys(("outer.twice0", "outer.twice1"), pytest.approx([3] * 2)),
    }
    assert [(one.name, one.start_us, one.duration_us) for one in timeline.slices(2)] == [
        ("outer.twice0", 10_010, 3000),
        ("outer.twice1", 13_510, 3000),
        ("outer", 0, 16_510),
    ]
    assert device.finishes == 2 * 3  # Before and after each of three runs.


def test_signposts_touch_only_their_objects_and_leave_after_an_exception():
    device = QueueDevice(FakeClock())
    watched, other, seen = Layer(device, 1), Layer(device, 1), []

    def observer(site, call, args, kwargs):
        seen.append(site.stage)
        return call(*args, **kwargs)

    signposts = Signposts([CallSite(watched, "a", "ffn")], observer)
    with signposts.installed():
        assert (watched(), other()) == ([], [])
        assert (type(watched).__name__, type(other)) == ("Layer", Layer)
    with pytest.raises(ZeroDivisionError), signposts.installed():
        watched(fail=True)
    watched()
    assert (seen, type(watched)) == (["a", "a"], Layer)


def test_typical_times_add_up_where_medians_would_not():
    # Each run has one slow part, and one run is an outlier.
    parts = [[5, 1, 1, 5, 1, 1, 900], [1, 5, 1, 1, 5, 1, 1], [1, 1, 5, 1, 1, 5, 1]]
    assert sum(typical_ms(parts)) == pytest.approx(7)


@pytest.mark.parametrize(
    ("step_ms", "rest_ms", "warned"), [(10.5, 0.5, False), (8, -2, True), (20, 10, True)]
)
def test_the_remainder_is_signed_and_nothing_is_rescaled(step_ms, rest_ms, warned):
    part = Span(phase="decode", stage="mlp", layer_kind="ffn", self_ms=10, bytes=70)
    spans = with_remainder([part], step := Timing(phase="decode", samples_ms=[step_ms], bytes=100))
    assert [(s.layer_kind, s.self_ms, s.bytes) for s in spans] == [("ffn", 10, 70), ("other", rest_ms, 30)]
    assert coverage(spans) == pytest.approx(10 / step_ms)
    assert bool(coverage_warnings(spans, step)) == warned
