"""The stand-in must try what Triton's own Autotuner tries. `.ci/tritons` repeats this on other versions."""

import runpy
from unittest import mock

import pytest
import torch

from kprof.tuning.pinning import PinnedLaunch
from tests.tuning.sweeps import KERNELS, pruned, screened_script

triton = pytest.importorskip("triton")

NAMES = ("PARTS", "BLOCK", "num_warps", "num_stages")


def launched(tuner, run):
    """With only the launch itself replaced: each one's config, and whether its output had been cleared."""
    seen = []

    def record(kernel, x, y, n, **given):
        seen.append(({name: given[name] for name in (*NAMES, "EVEN")}, y.item() == 0))
        y.fill_(1)

    def bench(autotuner):
        return lambda call, quantiles: call() or [1.0] * 3

    launch = runpy.run_path(str(KERNELS / "autotuned.py"))["launch"]
    with (
        mock.patch.object(triton.JITFunction, "run", record),
        mock.patch.object(triton.runtime.Autotuner, "do_bench", property(bench)),
        mock.patch.object(torch, "empty", torch.ones),
    ):
        _, best_block = run(launch, torch.ones(96), tuner)
    return seen, best_block.item()


def by_triton(launch, x, tuner):
    return launch(x, tuner)


def test_a_script_has_a_row_for_each_config_that_triton_tries():
    facts = screened_script("autotuned.py").facts
    assert not facts.unfit()
    for launch, tuner in zip(facts.launches, ("early", "model", "single"), strict=True):
        tried = dict.fromkeys(tuple(config[n] for n in NAMES) for config, _ in launched(tuner, by_triton)[0])
        assert [tuple(row.config[name] for name in NAMES) for row in launch.rows] == list(tried)
    assert [len(launch.rows) for launch in facts.launches] == [4, 3, 1]


@pytest.mark.parametrize("tuner", ["early", "model", "single"])
def test_with_nothing_swept_a_launch_is_tritons_own_when_all_configs_tie(tuner):
    def pinned(launch, x, tuner):
        with PinnedLaunch(launch, (x, tuner), {}) as once:
            return once()

    (theirs, their_best), (ours, our_best) = launched(tuner, by_triton), launched(tuner, pinned)
    assert (ours, our_best) == (theirs[-1:], their_best)


def test_each_config_runs_with_its_own_pre_hook():
    def pinned(launch, x, tuner):
        for parts in (1, 4):
            with PinnedLaunch(launch, (x, tuner), {"PARTS": parts, "BLOCK": 64}) as once:
                answer = once()
        return answer

    seen, best_block = launched("early", pinned)
    assert (seen, best_block) == (launched("early", by_triton)[0][2:4], 64)
    assert [cleared for _, cleared in seen] == [False, True]


def test_a_config_that_the_autotuner_drops_supplies_nothing():
    (row,) = pruned("autotuned.py:options_only", target="l40s").facts.rows
    assert (row.autotuned[0].kernel, row.autotuned[0].values["BLOCK"]) == ("sums", "32")


def test_an_autotuner_left_to_itself_passes_over_what_does_not_fit():
    (row,) = pruned("literal.py:as_it_is", target="l40s").facts.rows
    assert (row.outcome, row.autotuned[0].values["BLOCK"]) == ("fits", "32")
