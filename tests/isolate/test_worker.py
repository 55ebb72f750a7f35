import pathlib
import subprocess
import sys
import time

import psutil
import pytest

from kprof.errors import ConfigError
from kprof.isolate import Died, Raised, TimedOut, Worker, output, spare_worker


def test_a_worker_serves_calls_in_turn_and_logs_its_output(tmp_path):
    with Worker({"COLOUR": "red"}, tmp_path / "log", echo=False) as worker:
        assert worker.call("os:getenv", "COLOUR", timeout_s=1e9) == "red"
        with pytest.raises(Raised, match=r"^ValueError: ") as caught:
            worker.call("math:sqrt", -1)
        assert "Traceback" in caught.value.details
        with pytest.raises(ConfigError, match="cannot be read"):
            worker.call("kprof.plan.config:load_config", tmp_path / "absent.yaml")
        worker.call("builtins:print", "hello")
    assert (tmp_path / "log").read_text() == "hello\n"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (("signal:raise_signal", 9), "memory ran out"),
        (("signal:raise_signal", 15), "signal 15"),
        (("signal:raise_signal", 4), "built for a newer processor"),
        (("os:_exit", 3), "status 3"),
    ],
)
def test_a_death_is_described(call, words):
    with Worker() as worker, pytest.raises(Died, match=words):
        worker.call(*call)


def test_a_path_reaches_a_python_that_keeps_its_class_elsewhere(monkeypatch):
    monkeypatch.setitem(sys.modules, "newer_pathlib", pathlib)
    monkeypatch.setattr(pathlib.PosixPath, "__module__", "newer_pathlib")
    with Worker() as worker:
        assert worker.call("os:fspath", pathlib.Path("a b/c")) == "a b/c"


def test_a_hang_is_killed():
    with Worker() as worker:
        pid = worker.call("os:getpid")
        with pytest.raises(TimedOut):
            worker.call("time:sleep", 600, timeout_s=0.1)
        assert not psutil.pid_exists(pid)


def test_a_busy_child_does_not_outlive_a_killed_parent():
    script = "import kprof.isolate as i; w = i.Worker()\n"
    script += "print(w.call('os:getpid'), flush=True); w.call('time:sleep', 60)"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    _, alive = psutil.wait_procs([child], timeout=20)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


HANGS = """import re, time
from kprof.isolate import Worker, spare_worker
def sleeps():
    time.sleep(600)
def holds_the_gil():
    re.match("(a+)+$", "a" * 99 + "!")
def in_its_own_worker():
    Worker().call("hanging:sleeps")
"""


@pytest.mark.parametrize(
    ("function", "where"),
    [
        ("sleeps", r"in sleeps \(.*hanging.py, line 4\)$"),
        ("holds_the_gil", r"in holds_the_gil \(.*hanging.py, line 6\), and below that in match"),
        ("in_its_own_worker", r"in sleeps \(.*hanging.py, line 4\)$"),
    ],
)
def test_a_hang_is_located(tmp_path, function, where):
    (tmp_path / "hanging.py").write_text(HANGS)
    with Worker({"PYTHONPATH": str(tmp_path)}) as worker:
        worker.call("builtins:exec", "import hanging")
        with pytest.raises(TimedOut, match=f"it was {where}"):
            worker.call(f"hanging:{function}", timeout_s=5 if "worker" in function else 0.5)


def test_a_log_is_bounded_and_keeps_both_ends(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv(output.VERBOSE, "1")
    loud = "print('first\\x1b]0;t\\a'); [print('x' * 9999) for _ in range(999)]; print('last')"
    loud += "; raise ValueError('y' * 10**7)"
    with Worker(log=tmp_path / "log") as worker, pytest.raises(Raised) as caught:
        worker.call("builtins:exec", loud)
    log = (tmp_path / "log").read_text()
    assert (log[:10], log[-6:], log.count("bytes left out")) == ("first]0;t\n", "\nlast\n", 1)
    assert len(log) <= 3 * output.END_BYTES
    assert len(capfd.readouterr().err) < output.ECHO_BYTES + 200
    assert len(str(caught.value) + caught.value.details) < 50_000


def test_a_spare_that_has_ended_is_not_taken():
    before = psutil.Process().children()
    with spare_worker({}, []):
        [spare] = (child for child in psutil.Process().children() if child not in before)
        spare.kill()
        while spare.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
        with Worker() as worker:
            assert worker.call("os:getpid") != spare.pid


def test_a_spare_goes_to_the_first_worker_with_its_environment_and_never_outlasts_its_use():
    def has_imported(env):
        with Worker(env) as worker:
            return worker.call("builtins:eval", "'colorsys' in __import__('sys').modules")

    with spare_worker({"COLOUR": "red"}, ["colorsys", "no_such_module"]):
        assert [has_imported({"COLOUR": colour}) for colour in ("blue", "red", "red")] == [False, True, False]
    before = psutil.Process().children()
    with spare_worker({}, []):
        assert psutil.Process().children() != before
    assert psutil.Process().children() == before
