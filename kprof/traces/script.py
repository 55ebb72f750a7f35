"""Runs a user's script under torch's profiler, in a process of its own, and reads the trace."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from kprof.errors import KprofError

PROFILER = "kprof.traces.script_profiler"


@contextmanager
def script_trace(script: Path, arguments: Sequence[str]) -> Iterator[Path]:
    """The trace's file, until the block ends. What the script prints goes to standard error."""
    if not script.is_file():
        raise KprofError(f"there is no script {script}")
    if not find_spec("torch"):
        raise KprofError("profiling a script needs torch: pip install 'kprof[torch]'")
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        command = [sys.executable, "-P", "-m", PROFILER, str(trace), str(script), *arguments]
        if status := subprocess.run(command, stdout=2, check=False).returncode:
            raise KprofError(f"{script} ended with status {status}. Its own output says why.")
        if not trace.exists():
            raise KprofError(f"{script} left its process before the profiler could write a trace")
        try:
            yield trace
        except KprofError as error:
            raise KprofError(str(error).replace(str(trace), f"the trace of {script}")) from None
