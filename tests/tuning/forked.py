"""Workers forked from a process that has imported torch, which is most of a fresh worker's start."""

import multiprocessing
import os
import sys
import threading

import psutil

from kprof import isolate

_SERVER = multiprocessing.get_context("forkserver")
# Not Triton, which reads TRITON_INTERPRET when it is imported.
_SERVER.set_forkserver_preload(["torch", "torch.fx.experimental.symbolic_shapes", "kprof.tuning.correctness"])
_reaping = threading.Lock()  # multiprocessing reads an exit status once, and any start polls for them all.


class ForkedWorker(isolate.Worker):
    """Still a process of its own, with kprof's loop at both ends, so crashes and hangs are real."""

    def __init__(self, env):
        self._connection, theirs = _SERVER.Pipe()
        lifeline, self._lifeline = _SERVER.Pipe(duplex=False)
        self._process = _Process(target=_serve, args=(theirs, lifeline, {**os.environ, **env}))
        with theirs, lifeline, _reaping:
            self._process.start()
        self.process = psutil.Process(self._process.pid)

    def close(self, kill=False):
        self._connection.close()
        self._process.kill()
        self._process.wait()
        self._lifeline.close()


class _Process(_SERVER.Process):
    def wait(self):
        with _reaping:
            self.join()
            return self.exitcode


def _serve(connection, lifeline, env):
    os.environ.clear()
    os.environ.update(env)
    os.dup2(lifeline.fileno(), 0)
    sys.argv = ["", "", str(connection.fileno())]
    isolate._serve()
