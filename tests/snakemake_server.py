"""Forks Snakemake from a process that has imported it, which is a quarter of a small run's time.

It holds nothing of kprof, and each run is still a process of its own. As a script, this file is that server.
"""

import atexit
import functools
import gc
import json
import os
import subprocess
import sys
import tempfile
import threading

_one_at_a_time = threading.Lock()


def _python_variables(env):
    return {name: value for name, value in env.items() if name.startswith("PYTHON")}


_AT_START = _python_variables(os.environ)


def can_fork(env):
    """Python reads its own variables when it starts."""
    return _python_variables(env) == _AT_START


@functools.cache
def _server():
    server = subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    atexit.register(server.communicate)
    return server


def run_forked(arguments, cwd, env):
    """The exit status and all output of `python -m snakemake`."""
    with _one_at_a_time, tempfile.NamedTemporaryFile("r") as output:
        request = [list(map(str, arguments)), str(cwd), env, output.name]
        print(json.dumps(request, default=str), file=_server().stdin, flush=True)
        return int(_server().stdout.readline()), output.read()


def _serve():
    import scipy.special  # noqa: F401  The tables need it for the few samples that tests take.
    import snakemake.cli

    snakemake.cli.get_argument_parser()  # It imports the plugins.
    gc.freeze()
    for line in sys.stdin:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        arguments, cwd, env, output = json.loads(line)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), 1)
        os.dup2(1, 2)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        sys.path.insert(0, cwd)
        sys.argv = ["snakemake", *arguments]
        sys.exit(snakemake.cli.main())


if __name__ == "__main__":
    _serve()
