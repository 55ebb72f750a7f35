"""A job refuses to store a result under a fingerprint that does not describe where it ran."""

from dataclasses import replace

import pytest

from kprof.errors import KprofError
from kprof.pipeline import job
from kprof.plan import host
from kprof.plan.fingerprint import versions
from kprof.plan.settings import Settings
from kprof.plan.task import Task
from kprof.records.result import Measurement


def nothing(task):
    return Measurement()


@pytest.fixture
def task(tmp_path):
    return Task("llm", Settings(), f"{__name__}:nothing", "0", tmp_path / "0.json", versions(["pydantic"]), 1)


@pytest.mark.parametrize("name", ["pydantic", "python", "uninstalled-since"])
def test_a_library_that_changed_after_planning_is_refused_on_any_machine(task, name):
    with pytest.raises(KprofError, match=f"planned for {name} 0.1,"):
        job.run(replace(task, versions=task.versions | {name: "0.1"}), "", task.output)
    assert not task.output.exists()
    job.run(task, "", task.output)
    assert task.output.exists()


def test_a_node_with_the_same_chip_in_fewer_sockets_is_refused(task, monkeypatch):
    here = host.this_host()
    with monkeypatch.context() as patch:
        patch.setattr(host, "this_host", lambda: here.model_copy(update={"cpus": 2 * here.cpus}))
        probed = tuple(host.node_hardware())
    with pytest.raises(KprofError, match="is not what its machine's probe found"):
        job.run(replace(task, hardware=probed), "", task.output)
    job.run(replace(task, hardware=tuple(host.node_hardware())), "", task.output)
    assert task.output.exists()


def test_a_node_with_another_driver_is_refused(task, monkeypatch):
    monkeypatch.setattr(job, "gpu_identity", lambda: {"drivers": ["580.65", ""]})
    with pytest.raises(KprofError, match=r"has .*nvidia 580.65, not .*nvidia 570.1"):
        job.run(replace(task, hardware=(*host.node_hardware(), "nvidia 570.1")), "", task.output)
    job.run(replace(task, hardware=(*host.node_hardware(), "nvidia 580.65")), "", task.output)
    assert task.output.exists()
