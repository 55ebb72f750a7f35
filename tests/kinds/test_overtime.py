"""Each kind hands its breakdown's check to the sampler. Replay's test is with its other tests."""

import pytest

from tests import ggufs
from tests.kinds.llm import llms


@pytest.fixture(autouse=True)
def exacting(monkeypatch):
    """No breakdown passes, and nothing else asks for more than the three samples of a spent budget."""
    monkeypatch.setattr("kprof.measure.breakdown.TOLERANCE", 0)
    monkeypatch.setattr("kprof.measure.sampler.needs_more_samples", lambda _: False)
    monkeypatch.setattr("kprof.measure.sampler.OVERTIME_SHARE", 1e9)
    monkeypatch.setattr("kprof.measure.sampler.MAX_SAMPLES", 6)
    monkeypatch.setattr("kprof.measure.sampler.Budget.limit_s", 1e-6)


def assert_sampled_to_the_end(timing):
    assert len(timing.samples_ms) == 6
    assert "coverage" in [warning.code for warning in timing.warnings]


@llms.both
def test_a_language_model(tiny, backend):
    prefill, decode, *_ = llms.profile(tiny("llama"), backend, samples=None, breakdown="decode").timings
    assert len(prefill.samples_ms) == 3
    assert_sampled_to_the_end(decode)


def test_a_feed_forward_block(tmp_path):
    found = ggufs.profile(ggufs.write(tmp_path / "m.gguf", ggufs.dense()), tmp_path, samples=None)
    assert_sampled_to_the_end(found.timings[0])
