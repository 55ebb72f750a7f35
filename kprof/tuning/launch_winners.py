"""Finds what each autotuner inside a launch is tuning for, and the whole config that a sweep gives it."""

from typing import Any
from unittest import mock

from kprof.tuning.pinning import HAS_TRITON, PinnedLaunch
from kprof.tuning.winners import Winner, config_values, tuning_key


def winners_of(launch: PinnedLaunch) -> list[Winner]:
    """Runs it once. What an autotuner adds to the arguments that it is given is its config."""
    if not HAS_TRITON:
        return []
    from triton.runtime.autotuner import Autotuner

    found: list[Winner] = []

    def run(tuner: Any, *args: Any, **given: Any) -> Any:
        key, inner = tuning_key(tuner, dict(zip(tuner.arg_names, args, strict=False)) | given), tuner.fn.run

        def note(*args: Any, **whole: Any) -> Any:
            launched = inner(*args, **whole)  # A config that does not fit raises, and another follows.
            winner = Winner(key, config_values({name: whole[name] for name in whole if name not in given}))
            found.extend([winner] * (winner not in found))
            return launched

        with mock.patch.object(tuner.fn, "run", note):
            return pinned(tuner, *args, **given)

    with launch:
        pinned = Autotuner.run
        with mock.patch.object(Autotuner, "run", run):
            launch()
    return found
