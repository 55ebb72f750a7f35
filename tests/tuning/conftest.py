import os

import pytest

from tests.project import ROOT
from tests.tuning.forked import ForkedWorker


@pytest.fixture(scope="module", autouse=True)
def _workers(request):
    """They find the tests, and are forked, except on a GPU. The workflow and CLI tests start fresh ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        if not request.node.get_closest_marker("gpu"):
            patch.setattr("kprof.tuning.pool.Worker", ForkedWorker)
            patch.setattr("kprof.kinds.sweep.script.Worker", ForkedWorker)
        yield


@pytest.fixture
def in_every_worker(monkeypatch):
    """`in_every_worker(code)` runs the code in each worker before it loads the kernel."""

    def arrange(code):
        def start(env):
            worker = ForkedWorker(env)
            worker.call("builtins:exec", code, {})
            return worker

        monkeypatch.setattr("kprof.tuning.pool.Worker", start)

    return arrange
