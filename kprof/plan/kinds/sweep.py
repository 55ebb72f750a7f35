"""Settings of `kind: sweep`: the configs of a Triton kernel, pruned and then executed."""

from kprof.plan.settings import Timed


class SweepSettings(Timed):
    kernel: str
