import json
import os
import re
import shutil
import threading

import pytest

from kprof.errors import KprofError
from kprof.isolate import Worker
from kprof.models.download import fetch
from kprof.plan.sources import Source
from kprof.records.manifest import Manifest
from tests.models.fake_hub import COMMIT, FakeHub

NEEDED = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]


@pytest.fixture
def folder(tiny, tmp_path):
    copy = shutil.copytree(tiny("llama"), tmp_path / "model")
    for name in ("pytorch_model.bin", "consolidated.safetensors", "model.onnx", "README.md", "modeling.py"):
        (copy / name).write_text("not needed")
    return copy


@pytest.fixture
def hub(folder):
    with FakeHub(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def call(hub, tmp_path):
    """Calls the download module in a new process, because the hub's client reads its settings on import."""

    def run(function, *arguments, offline=False):
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub")}
        with Worker(
            {**env, "HF_HUB_OFFLINE": str(int(offline)), "HF_TOKEN": "", "HF_HUB_DISABLE_PROGRESS_BARS": "0"}
        ) as worker:
            return worker.call(f"kprof.models.download:{function}", *arguments)

    return run


@pytest.fixture
def download(call, tmp_path):
    def run(repo="owner/model", offline=False, **settings):
        call("fetch", Source(repo, hub=True, model=True, **settings), tmp_path / "m.json", offline=offline)
        return Manifest.read(tmp_path / "m.json")

    return run


def test_only_needed_files_are_fetched_once_into_the_standard_cache(hub, download, call, tmp_path):
    manifest = download()
    assert (manifest.commit, sorted(manifest.files)) == (COMMIT, NEEDED)
    assert download() == download(offline=True) == download(revision=COMMIT, offline=True) == manifest
    assert sorted(hub.fetched) == NEEDED
    assert (
        call("model_folder", manifest, offline=True)
        == tmp_path / "hub/models--owner--model/snapshots" / COMMIT
    )


def test_progress_shows_although_the_output_is_a_pipe(download, capfd):
    download()
    assert re.search(r"model.safetensors: +100%", capfd.readouterr().err)


def test_code_is_fetched_only_if_it_is_trusted(download):
    assert "modeling.py" in download(remote_code=True).files


def test_a_file_cut_off_in_the_cache_is_fetched_again(download, call, folder):
    manifest = download()
    weights = call("model_folder", manifest) / "model.safetensors"
    os.truncate(weights, 5000)
    with pytest.raises(KprofError, match=r"owner/model is not fully cached.*run again"):
        call("model_folder", manifest, offline=True)
    call("model_folder", manifest)
    assert weights.read_bytes() == (folder / "model.safetensors").read_bytes()


def test_a_broken_download_says_so_and_the_next_run_fetches_only_the_rest(hub, download):
    hub.refused = {"model.safetensors"}
    for offline in (False, True):
        with pytest.raises(KprofError, match=r"model owner/model .*run again"):
            download(revision=COMMIT, offline=offline)
    hub.refused = set()
    download()
    assert sorted(hub.fetched) == NEEDED


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"repo": "owner/typo"}, r"model owner/typo .*check the name"),
        ({"repo": "owner/gated"}, r"model owner/gated is gated.*hf auth login"),
        ({"revision": "v9"}, r"model owner/model has no revision 'v9'"),
        ({"offline": True}, r"model owner/model is not fully cached.*HF_HUB_OFFLINE"),
    ],
)
def test_hub_failures_name_the_model_and_the_fix(download, settings, message):
    with pytest.raises(KprofError, match=message):
        download(**settings)


def local_version(folder):
    fetch(Source(str(folder), model=True), folder.parent / "m.json")
    return Manifest.read(folder.parent / "m.json").version


def test_a_local_model_is_known_by_the_content_of_the_files_that_are_used(folder):
    before, weights = local_version(folder), folder / "model.safetensors"
    weights.touch()
    (folder / "README.md").write_text("changed")
    assert local_version(folder) == before
    weights.write_bytes(weights.read_bytes()[:-1] + b"!")
    assert local_version(folder) != before


def lose_a_shard(folder):
    (folder / "model.safetensors").rename(folder / "model-1.safetensors")
    shards = {"a": "model-1.safetensors", "b": "model-2.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "is not a folder"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "config.json is not valid JSON"),
        (lambda f: os.truncate(f / "model.safetensors", 9000), "cut off at 9,000 of"),
        (lambda f: (f / "model.safetensors").write_text("version https://git-lfs"), "Git LFS pointer"),
        (
            lambda f: [(f / name).unlink() for name in ("model.safetensors", "pytorch_model.bin")],
            "has no weights",
        ),
        (lose_a_shard, "lists model-2.safetensors, which is missing"),
    ],
)
def test_a_broken_folder_is_named_with_its_fault(folder, damage, message):
    damage(folder)
    with pytest.raises(KprofError, match=message) as caught:
        local_version(folder)
    assert str(folder) in str(caught.value)
