"""Runners for a fresh process to call. They load no framework."""

import os
import signal

from kprof.errors import Skip
from kprof.records.result import Measurement
from kprof.records.timing import Timing


def own_id(task):
    return Measurement(timings=[Timing(phase="step", samples_ms=[os.getpid()] * 2)])


def skips(task):
    raise Skip("not on this device")


def dies(task):
    os.kill(os.getpid(), signal.SIGKILL)
