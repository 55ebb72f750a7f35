import pytest

from kprof.kinds.llm import settings as llm
from kprof.plan import fingerprint, layout
from kprof.plan.fingerprint import PACKAGE, import_closure
from kprof.plan.jobs import Job
from kprof.plan.machines import Site
from kprof.records.machine import DeviceInfo
from kprof.records.manifest import Manifest
from tests.records.samples import CPU, ceiling, probe

GPUS = [DeviceInfo(id="cuda:0", name="A"), DeviceInfo(id="cuda:1", name="B")]


def task(found=None, commit="a" * 40, name="a", site=None, **settings):
    valid = llm.LlmSettings.model_validate({"model": "owner/model", **settings}, context={"folder": PACKAGE})
    manifest = Manifest(location="owner/model", commit=commit, files={})
    [only] = layout.job_tasks(
        Job(name, name, "llm", valid), lambda _: found or probe(), lambda _: manifest, site
    )
    return only


def with_devices(*devices):
    return probe().model_copy(update={"devices": list(devices)})


def test_names_defaults_and_ceilings_are_not_in_the_fingerprint():
    same = [task(), task(name="b"), task(batch=1), task(probe(ceilings=[ceiling(5)]))]
    assert len({one.fingerprint for one in same}) == 1


def test_settings_revision_and_gpu_are():
    different = [
        task(),
        task(context=9),
        task(commit="b" * 40),
        *(task(env={"MY_KEY": value}) for value in "12"),
        *(task(with_devices(gpu)) for gpu in GPUS),
    ]
    assert len({one.fingerprint for one in different}) == len(different)


def test_another_processor_has_other_results_and_another_probe(monkeypatch):
    before = task().output, layout.probe_path.__wrapped__(layout.ProbeRequest("torch"))
    identity = layout.cpu_identity()
    monkeypatch.setattr(layout, "cpu_identity", lambda: {**identity, "chip": "Other"})
    assert task().output != before[0]
    assert layout.probe_path.__wrapped__(layout.ProbeRequest("torch")) != before[1]


def test_a_library_stales_only_the_jobs_that_use_it(monkeypatch):
    before, real = (task().fingerprint, task(backend="mlx").fingerprint), fingerprint.installed_version
    monkeypatch.setattr(
        fingerprint, "installed_version", lambda name: "99" if name == "mlx-lm" else real(name)
    )
    assert task().fingerprint == before[0]
    assert task(backend="mlx").fingerprint != before[1]


def test_a_missing_library_skips_with_the_fix_and_downloads_nothing(monkeypatch):
    installed = task(backend="mlx")
    monkeypatch.setattr("kprof.plan.backends.installed_version", lambda name: name != "mlx-lm")
    missing = task(backend="mlx")
    assert "mlx-lm is not installed: run `pip install" in missing.skip
    assert missing.manifests == ()
    assert missing.output != installed.output


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [("auto", "cuda:0"), ("gpu", "cuda:0"), ("rocm", "cuda:0"), ("cuda:1", "cuda:1"), ("cpu", "cpu")],
)
def test_a_device_is_chosen_automatically_or_by_name(wanted, chosen):
    assert task(with_devices(*GPUS, CPU), device=wanted).device.id == chosen


def test_an_absent_device_skips_and_never_falls_back_to_the_cpu():
    assert task(device="gpu").skip == "torch has no device 'gpu' here, only cpu"


def test_source_closure_follows_imports_but_not_the_other_backend_or_the_report():
    [spec] = task().settings.task_specs()
    files = {str(path.relative_to(PACKAGE)) for path in import_closure([spec.runner, *spec.modules])}
    assert {"measure/sampler.py", "records/stats.py", "kinds/llm/torch_model.py", "backends/cpu.py"} <= files
    assert [name for name in files if "mlx" in name or name.startswith(("report/", "sweep/"))] == []


def test_a_clusters_result_is_of_one_driver_and_one_gpu():
    def on_node(**changes):
        node = with_devices(*GPUS).model_copy(update={"hardware": ["H100"], "drivers": ["570", ""]} | changes)
        found = task(node, site=Site("a", "key", scheduled=True))
        return found.fingerprint, found.site

    nodes = [
        on_node(),
        on_node(drivers=["580", ""]),
        on_node(hardware=["H200"]),
        on_node(variables={"OMP_X": "1"}),
    ]
    assert len({digest for pair in nodes for digest in pair}) == 2 * len(nodes)


def test_a_time_limit_is_not_in_the_fingerprint():
    assert task(timeout_seconds=5).fingerprint == task().fingerprint
