"""The keys of llama.cpp, how its build is found, and what is said of a build that does not work."""

import json
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest

from kprof.cli import checkup
from kprof.errors import KprofError
from kprof.isolate import Worker
from kprof.kinds.backend import check_backend
from kprof.pipeline.graph import Graph, config_on_node
from kprof.pipeline.probe import probe
from kprof.plan import llama_build
from kprof.plan.config import load_config
from kprof.plan.folders import RUN_FILES
from kprof.plan.layout import probe_path, probe_request
from kprof.plan.llama_build import LIBRARY, SUFFIX, find_library, include_folders, library_files, library_in
from kprof.plan.machines import Site
from kprof.plan.schema import schema_text
from kprof.plan.variables import speed_variables
from kprof.records.machine import Probe
from tests.project import ROOT


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch(0o755)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """The files of a llama.cpp that was built in place. No other can be found."""
    monkeypatch.setenv("PATH", str(tmp_path / "src/build/bin"))
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(llama_build, "_SYSTEM", ())
    built = (LIBRARY, f"libggml{SUFFIX}", f"libggml-cpu{SUFFIX}", "llama-bench")
    touch(
        tmp_path / "src", "include/llama.h", "ggml/include/ggml.h", *(f"build/bin/{name}" for name in built)
    )
    return tmp_path / "src"


@pytest.fixture
def job(tmp_path):
    def settings(**values):
        experiment = {"name": "x", "kind": "llm", "backend": "llama.cpp", "model": "m.gguf", **values}
        (tmp_path / "c.yaml").write_text(json.dumps({"experiments": [experiment]}, default=str))
        return load_config(tmp_path / "c.yaml").jobs[0].settings

    return settings


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"backend": "torch"}, "GGUF file, which torch does not run: write `backend: llama.cpp`"),
        ({"backend": "llamacpp"}, "llama.cpp"),
        ({"libllama": "."}, "holds no libllama.*BUILD_SHARED_LIBS"),
        ({"cache_type_k": "q8"}, "q8_0"),
    ],
)
def test_a_wrong_config_says_what_to_write(job, values, message):
    with pytest.raises(KprofError, match=message):
        job(**values)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"quantize": 4}, "`quantize` does not apply to llama.cpp"),
        ({"dtype": "f16"}, "`dtype` does not apply"),
        ({"mode": "compiled"}, "`mode` does not apply"),
        ({"flash_attention": False, "cache_type_v": "q8_0"}, "needs flash attention"),
        ({"backend": "mlx", "model": "a/b", "gpu_layers": 0}, "`gpu_layers` is for `backend: llama.cpp`"),
    ],
)
def test_a_key_that_does_not_apply_skips_the_job(job, values, reason):
    assert reason in job(**values).skip_reason()


def test_a_gguf_file_without_a_suffix_is_known_by_its_content(job, tmp_path):
    (tmp_path / "sha256-blob").write_bytes(b"GGUF")
    assert job(model="sha256-blob").sources()[0].gguf == "sha256-blob"
    with pytest.raises(KprofError, match="GGUF file, which mlx does not run"):
        job(model="sha256-blob", backend="mlx")


def test_other_kinds_say_that_it_is_for_language_models():
    with pytest.raises(ValueError, match=r"llama\.cpp runs only `kind: llm`"):
        check_backend("llama.cpp")


def test_a_hub_model_is_named_as_llama_cpp_names_it(job):
    source = job(model="owner/name-GGUF:Q4_K_M").sources()[0]
    assert (source.location, source.hub, source.gguf) == ("owner/name-GGUF", True, "Q4_K_M")
    assert (job(gpu_layers=0, device="gpu").device, job(gpu_layers=1).device) == ("cpu", "auto")


def test_a_build_that_was_found_is_an_input_of_the_job_and_the_probe(job, checkout):
    found, named = job(), job(libllama=checkout)
    assert found == named
    files = {Path(source.location).name for source in found.sources()}
    assert files == {"m.gguf", LIBRARY, f"libggml{SUFFIX}", f"libggml-cpu{SUFFIX}"}
    assert include_folders(Path(found.libllama)) == [checkout / "include", checkout / "ggml/include"]
    other = job(libllama=shutil.copytree(checkout, checkout.with_name("other")))
    assert len({probe_path(probe_request(settings, Site())) for settings in (found, other)}) == 2


@pytest.mark.parametrize("on_login_node", [True, False])
def test_a_compute_node_plans_with_the_build_that_the_login_node_found(
    job, checkout, tmp_path, monkeypatch, on_login_node
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(llama_build, "_adopted", [])
    module = shutil.copytree(checkout, checkout.with_name("module"))
    if not on_login_node:
        library_in(checkout).unlink()
    job()
    RUN_FILES.mkdir(parents=True)
    login = Graph(load_config(tmp_path / "c.yaml"), cluster=True)
    login.publish_sites()
    monkeypatch.setenv("PATH", str(module / "build/bin"))
    node = Graph(config_on_node(tmp_path / "c.yaml"), cluster=True, on_node=True)
    assert (node.config.jobs, node.probes, node.sources) == (login.config.jobs, login.probes, login.sources)


def test_a_machine_without_a_build_is_probed_and_does_not_fail(job, checkout, tmp_path):
    library_in(checkout).unlink()
    probe(probe_request(job(), Site("other", "key")), tmp_path / "probe.json", Site(), 1)
    assert "no llama.cpp was found" in Probe.read(tmp_path / "probe.json").unavailable


def test_its_axes_are_columns_only_where_they_apply(job):
    assert "gpu_layers" in job().axis_values()
    axes = job(backend="mlx", model="a/b", gpu_layers=0).axis_values()
    assert (axes["gpu_layers"], "file" in axes, "quantize" in axes) == (0, False, True)


def test_its_switches_in_the_environment_make_results_stale():
    counted = {"LLAMA_GRAPH_REUSE_DISABLE": "1"}
    assert speed_variables(counted | {"LLAMA_CACHE": "/models", "LLAMA_ARG_PORT": "1"}) == counted


def test_the_extra_comes_last_and_without_any_build_the_job_is_skipped(job, checkout, tmp_path, monkeypatch):
    touch(tmp_path / "site", "llama_cpp/__init__.py", f"llama_cpp/lib/{LIBRARY}")
    touch(tmp_path / "site", "include/llama.h", "include/ggml.h")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert find_library() == library_in(checkout)
    (checkout / "include/llama.h").unlink()
    assert find_library() == tmp_path / "site/llama_cpp/lib" / LIBRARY
    with pytest.raises(KprofError, match=r"has no llama\.h.*same release"):
        include_folders(library_in(checkout))
    for library in (library_in(checkout), find_library()):
        library.unlink()
    assert "no llama.cpp was found: set `libllama`" in job().skip_reason()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "needs a C compiler, and no-such-compiler does not run"),
        (("flash_attn_type;", "flash_attn;"), "could not compile.*flash_attn_type.*September 2025"),
        (("uint32_t n_seq_max; ", "uint64_t added[4]; uint32_t n_seq_max; "), "of another version"),
    ],
)
def test_a_callback_that_cannot_be_made_says_why(build, tmp_path, change, message):
    (tmp_path / "include").mkdir()
    headers = (folder.glob("*.h") for folder in include_folders(library_in(build)))
    for header in (header for some in headers for header in some if header.name.startswith(("gg", "llama"))):
        (tmp_path / "include" / header.name).write_text(header.read_text().replace(*change or ("", "")))
    (tmp_path / LIBRARY).symlink_to(library_in(build))
    assert len(library_files(tmp_path / LIBRARY)) == len(library_files(library_in(build)))
    env = {} if change else {"CC": "no-such-compiler"}
    with Worker(env) as worker, pytest.raises(KprofError, match=message):
        worker.call("kprof.backends.llama_cpp:use_library", str(tmp_path / LIBRARY))


def test_a_file_that_is_not_libllama_is_named(tmp_path):
    (tmp_path / "text.so").write_text("text")
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / "empty.so"], input=b"", check=True)
    with Worker() as worker:
        for name, message in (("text.so", "does not load"), ("empty.so", "is not llama.cpp's library")):
            with pytest.raises(KprofError, match=f"{name} {message}"):
                worker.call("kprof.backends.llama_cpp:use_library", str(tmp_path / name))


def test_the_doctor_names_the_build_that_would_be_used(build, monkeypatch):
    monkeypatch.setenv("PATH", str(build / "bin"), prepend=":")
    monkeypatch.setattr(checkup, "BACKENDS", {"llama.cpp": checkup.BACKENDS["llama.cpp"]})
    works, what, detail = next(checkup._backends())
    assert (works, what) == (True, "llama.cpp")
    assert detail.startswith(f"{library_in(build)} (ggml ")


def test_the_example_is_valid_and_an_editor_knows_the_keys():
    jobs = load_config(ROOT / "config/examples/three_backends.yaml").jobs
    assert [job.settings.backend for job in jobs] == ["torch", "mlx", "llama.cpp", "llama.cpp"]
    keys = {
        "backend": "llama.cpp",
        "flash_attention": ["auto", True],
        "gpu_layers": 9,
        "cache_type_k": "q8_0",
    }
    schema = json.loads(schema_text())
    jsonschema.validate({"experiments": [{"name": "x", "kind": "llm", "model": "m.gguf", **keys}]}, schema)
    assert "llama.cpp" in json.dumps(schema["definitions"]["llm"]["properties"]["backend"])
