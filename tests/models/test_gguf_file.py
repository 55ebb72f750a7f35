"""Reading GGUF files, whole and damaged, and picking one of several."""

import json
import struct
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ggufs import block, dense, gguf, profile, write
from tests.models.fake_hub import FakeHub

# isort: split
from kprof.errors import KprofError
from kprof.isolate import Worker
from kprof.kinds.ffn.blocks import read_gguf
from kprof.models.checkpoint import gguf_files, needed_files
from kprof.models.download import resolve
from kprof.models.gguf_file import read_header
from kprof.plan.config import load_config
from kprof.plan.sources import Source
from kprof.records.manifest import Manifest

DOWN = b"blk.0.ffn_down.weight"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return write(tmp_path_factory.mktemp("gguf") / "m.gguf", block(0)).read_bytes()


def patched(data, offset, layout, value):
    """After a tensor's name come its rank, its row length (at 4), its rows, its type (20) and its offset."""
    at = data.index(DOWN) + len(DOWN) + offset
    return data[:at] + struct.pack(layout, value) + data[at + struct.calcsize(layout) :]


def test_tensors_are_those_that_ggufs_own_reader_finds(tmp_path):
    path = write(tmp_path / "m.gguf", dense() | block(2, experts=(3,), suffix="_exps"))
    for ours, theirs in zip(read_header(path).tensors, gguf.GGUFReader(path).tensors, strict=True):
        assert (ours.name, ours.type) == (theirs.name, theirs.tensor_type.name)
        assert ours.shape == tuple(reversed(theirs.shape.tolist()))
        assert (ours.mapped() == theirs.data).all()
        assert not ours.mapped().flags.owndata


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: patched(data, 4, "<Q", 288), "ffn_down.weight has rows of 288, which Q6_K cannot hold"),
        (lambda data: patched(data, 20, "<I", 133), "ffn_down.weight has the unknown type 133"),
        (lambda data: patched(data, 20, "<I", 24), "cut off at"),
        (lambda data: patched(data, 20, "<I", 15), "cut off at"),
        (lambda data: patched(data, 24, "<Q", 64), "runs into"),
        (lambda data: patched(data, 20, "<I", 24) + bytes(10**6), "type I8, which gguf cannot dequantise"),
        (lambda data: patched(data, 24, "<Q", 2**18 + 1) + bytes(10**6), "damaged in its header"),
        (lambda data: data[:-1], r"is cut off at [\d,]+ of [\d,]+ bytes"),
        (lambda data: data[:5000], "cut off or damaged in its header"),
        (lambda data: data[:24] + bytes(len(data)), "cut off or damaged in its header"),
        (lambda data: b"", "is cut off at 0 bytes"),
        (lambda data: b"<!DOCTYPE html>", "is not a GGUF file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: b"tjgg" + data[4:], "came before GGUF"),
        (lambda data: b"GGUF\0\0\0\3" + data[8:], "big-endian"),
        (lambda data: b"GGUF\1\0\0\0" + data[8:], "version 1"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(whole, tmp_path, change, message):
    (tmp_path / "m.gguf").write_bytes(change(whole))
    with pytest.raises(KprofError, match=message):
        profile(tmp_path / "m.gguf", tmp_path)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.one_of(st.integers(0, 120), st.integers(-130, 60).map(lambda n: (n,))), st.integers(0, 255))
def test_any_changed_byte_of_the_header_is_refused_or_leaves_tensors_within_the_file(
    whole, tmp_path_factory, position, value
):
    data, path = bytearray(whole), tmp_path_factory.getbasetemp() / "changed.gguf"
    data[whole.index(DOWN) + position[0] if isinstance(position, tuple) else position] = value
    path.write_bytes(data)
    try:
        (only,) = read_gguf("m", [path]).blocks
    except KprofError:
        return
    assert all(matrix.offset + matrix.size_bytes <= len(data) for matrix in only.matrices.values())


def test_splits_must_all_be_there_under_their_own_names(tmp_path):
    write(tmp_path / "m.gguf", dense(), split_max_tensors=2)
    first, second, third = sorted(tmp_path.glob("m-*"))
    assert profile(tmp_path, tmp_path, file="m.gguf").facts.layers == [0, 1]
    second.rename(tmp_path / "alone.gguf")
    with pytest.raises(KprofError, match=f"{second.name} is missing, of 3 splits"):
        profile(third, tmp_path)
    with pytest.raises(KprofError, match=r"alone\.gguf is split 2 of 3"):
        profile(tmp_path / "alone.gguf", tmp_path)
    with pytest.raises(KprofError, match="there is no file or folder"):
        profile(first.with_name("absent.gguf"), tmp_path)


def test_a_file_with_no_suffix_is_read_as_ollama_keeps_it(whole, tmp_path):
    (tmp_path / "sha256-00ff").write_bytes(whole)
    assert profile(tmp_path / "sha256-00ff", tmp_path).facts.files == ["sha256-00ff"]


SPLITS = [f"Q8_0/m-Q8_0-0000{number}-of-00002.gguf" for number in (1, 2)]
NAMES = [
    "README.md",
    "m-Q4_K_M.gguf",
    "m-Q4_K_S.gguf",
    "m-BF16.gguf",
    "m-F16.gguf",
    "mmproj-F16.gguf",
    *SPLITS,
]


@pytest.mark.parametrize(
    ("wanted", "files"),
    [
        ("q4_k_m", NAMES[1:2]),
        ("*K_S*", NAMES[2:3]),
        ("F16", ["m-F16.gguf"]),
        ("Q8_0", SPLITS),
        (SPLITS[1], SPLITS),
    ],
)
def test_file_picks_one_model(wanted, files):
    assert gguf_files("owner/model", wanted, NAMES) == files


def test_no_clear_choice_lists_the_files():
    with pytest.raises(KprofError, match=r"2 GGUF files .* one of m-Q4_K_M.gguf, m-Q4_K_S.gguf$"):
        gguf_files("owner/model", "*Q4*", NAMES)
    with pytest.raises(KprofError, match=r"holds only GGUF weights.*m-BF16\.gguf"):
        needed_files("owner/model", NAMES, None, False)


def test_only_the_chosen_splits_come_from_the_hub_and_then_serve_offline(tmp_path):
    (tmp_path / "repo/Q4_K_M").mkdir(parents=True)
    write(tmp_path / "repo/m-Q8_0.gguf", block(0))
    write(tmp_path / "repo/Q4_K_M/m-Q4_K_M.gguf", dense(), split_max_tensors=4)
    source = Source("owner/model", hub=True, model=True, gguf="Q4_K_M")
    with FakeHub(tmp_path / "repo") as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub")}
        for offline in "01":
            with Worker({**env, "HF_HUB_OFFLINE": offline, "HF_TOKEN": ""}) as worker:
                worker.call("kprof.models.download:fetch", source, tmp_path / "m.json")
                files = worker.call("kprof.models.download:model_files", Manifest.read(tmp_path / "m.json"))
            assert read_gguf("m", files).layers == [0, 1]
        hub.shutdown()
    assert hub.fetched == [f"Q4_K_M/m-Q4_K_M-0000{number}-of-00002.gguf" for number in (1, 2)]


@pytest.mark.parametrize(
    ("entry", "held", "hint"),
    [
        ({"kind": "llm"}, "m.gguf", r"\(m\.gguf\).*, or write `backend: llama.cpp`"),
        ({"kind": "module"}, "m.gguf", r"\(m\.gguf\).*, or write `kind: llm` with `backend: llama.cpp`"),
        ({"kind": "llm", "backend": "llama.cpp"}, "config.json", "no GGUF.*, or write `backend: torch`"),
        ({"kind": "ffn", "file": "Q8_0"}, "config.json", "no GGUF.*, or leave out `file`"),
    ],
)
def test_each_kind_says_what_to_write_for_another_format(tmp_path, entry, held, hint):
    (tmp_path / held).write_text("{}")
    (tmp_path / "kprof.yaml").write_text(json.dumps({"experiments": [{"name": "it", "model": ".", **entry}]}))
    with pytest.raises(KprofError, match=hint):
        resolve(load_config(tmp_path / "kprof.yaml").jobs[0].settings.sources()[0])


def test_kinds_share_one_fetch_whatever_their_hints():
    assert Source("owner/model", hub=True, format_hint="this").key == Source("owner/model", hub=True).key
