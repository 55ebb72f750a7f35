"""Files that llama.cpp's own tools made, and llama.cpp's own build of ggml."""

import os
import platform
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.ggufs import EXPERTS, TOP_K, TYPES, block, codes, dense, gguf, profile, types_of, write
from tests.project import ROOT

# isort: split
from kprof.isolate import Worker
from kprof.kinds.ffn.checkpoint import fitting_type

LAYERS = 8


@pytest.fixture(scope="module")
def tools(require):
    found = shutil.which(os.environ.get("LLAMA_QUANTIZE") or "llama-quantize")
    return Path(require(found, "llama-quantize on PATH, or in $LLAMA_QUANTIZE")).resolve()


def quantised(tools, folder, kind="Q4_K_M", *options, hidden=256, moe=False, layers=LAYERS):
    sizes = {"hidden": hidden, "width": 256, **({"experts": (EXPERTS,), "suffix": "_exps"} if moe else {})}
    tensors = dense(layers, types=dict.fromkeys(TYPES, "F16"), **sizes)
    for layer in range(layers):
        tensors[f"blk.{layer}.attn_v.weight"] = "F16", (hidden, hidden)
    metadata = {
        **{"block_count": layers, "context_length": 64, "embedding_length": hidden},
        **{"feed_forward_length": 256, "attention.head_count": 4, "attention.layer_norm_rms_epsilon": 1e-5},
        **({"expert_count": EXPERTS, "expert_used_count": TOP_K} if moe else {}),
    }
    source, path = write(folder / "f16.gguf", tensors, metadata=metadata), folder / f"m-{kind}.gguf"
    done = subprocess.run([tools, *options, source, path, kind, "1"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return path


def types_in(path):
    """As gguf's own reader gives them."""
    found = {}
    for tensor in (tensor for tensor in gguf.GGUFReader(path).tensors if ".ffn_" in tensor.name):
        _, layer, name, _ = tensor.name.split(".")
        found[int(layer), "experts" if "exps" in name else "ffn", name.split("_")[1]] = (
            tensor.tensor_type.name
        )
    return found


@pytest.mark.parametrize("moe", [False, True])
def test_a_q4_k_m_file_profiles_with_each_tensors_own_type(tools, tmp_path, moe):
    path = quantised(tools, tmp_path, moe=moe)
    found = types_of(profile(path, tmp_path, tokens=6))
    assert found == types_in(path)
    assert Counter((part, name) for (*_, part), name in found.items()) == {
        ("gate", "Q4_K"): 8, ("up", "Q4_K"): 8, ("down", "Q4_K"): 4, ("down", "Q6_K"): 4
    }  # fmt: skip


def test_its_splits_profile_as_the_whole_file_does(tools, tmp_path):
    path = quantised(tools, tmp_path)
    options = "--split-max-tensors", "10", "--no-tensor-first-split"
    subprocess.run([tools.with_name("llama-gguf-split"), *options, path, tmp_path / "part"], check=True)
    splits = sorted(tmp_path.glob("part-*"))
    found = profile(splits[2], tmp_path)
    assert (types_of(found), found.facts.files) == (types_in(path), [split.name for split in splits])


@pytest.mark.parametrize(
    "kind", ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "IQ3_S", "TQ1_0", "TQ2_0"]
)
def test_kprof_falls_back_to_the_type_that_llama_cpp_does(tools, tmp_path, kind):
    path = quantised(tools, tmp_path, "Q8_0", "--tensor-type", f"ffn_up={kind.lower()}", hidden=96, layers=1)
    assert types_in(path)[0, "ffn", "up"] == fitting_type(kind, 96) != kind


def test_a_job_runs_on_the_library_that_it_names(tools, require, tmp_path):
    """In a process of its own, as every job is: two builds of ggml cannot share one."""
    found = next(tools.parent.parent.glob("[bl]i[nb]/libggml.so"), None)
    library, path = require(found, "a shared build of llama.cpp"), write(tmp_path / "m.gguf", block(0))
    with Worker({"PYTHONPATH": str(ROOT)}) as worker:
        own = worker.call("tests.ggufs:profile_on", library.parent, path, tmp_path)
    assert (own.facts.ggml.path, library.resolve().name) == (
        str(library),
        f"libggml.so.{own.facts.ggml.version}",
    )
    if platform.machine() == "x86_64":
        assert ("slow_build" in codes(own)) == ("AVX2" not in own.facts.ggml.features)
