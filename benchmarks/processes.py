"""Runs a command to its end, and gives its time and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

KPROF = (sys.executable, "-c", "from kprof.cli import main; main()")
SNAKEMAKE = (sys.executable, "-m", "snakemake", "--cores", "1", "report")


class Process(NamedTuple):
    seconds: float
    peak_bytes: int
    status: int
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


def run(*command: object, cwd: Path | None = None, check: bool = True) -> Process:
    """With `check`, a command that fails ends the benchmark."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, peak_bytes = time.perf_counter() - start, usage.ru_maxrss
        peak_bytes *= 1 if sys.platform == "darwin" else 1024
        stdout.seek(0)
        stderr.seek(0)
        done = Process(seconds, peak_bytes, os.waitstatus_to_exitcode(status), stdout.read(), stderr.read())
    if check and done.status:
        sys.exit(f"{command[0]} failed:\n{done.output[-4000:]}")
    return done
