"""`use_tuned`, in Triton's interpreter and on a GPU."""

import json
import subprocess
import sys
from dataclasses import asdict

import pytest

import kprof
from kprof.errors import KprofError
from tests.tuning import stand_in
from tests.tuning.forked import ForkedWorker

pytest.importorskip("triton")

SCENES = "tests.tuning.autotuned_scenes"


@pytest.fixture(scope="module")
def worker():
    with ForkedWorker({"TRITON_INTERPRET": "1"}) as started:
        yield started


@pytest.fixture
def launched(worker, tmp_path):
    """Stores winners by size, launches, and returns the block that ran, or "tuned" if any was benchmarked."""
    return lambda winners, size, **how: worker.call(f"{SCENES}:launched", tmp_path, winners, size, how)


@pytest.mark.parametrize(
    ("size", "how", "expected"),
    [
        (100, {}, 32),
        (100, {"decorated_first": True}, 32),
        (190, {}, 32),
        (210, {}, 64),
        (801, {}, "tuned"),
        (49, {}, "tuned"),
        (801, {"max_ratio": 3}, 64),
        (101, {"max_ratio": 1}, "tuned"),
        (100, {"gpu": "NVIDIA H200"}, "tuned"),
        (100, {"dtype": "float16"}, "tuned"),
        (100, {"negate": True}, "tuned"),
        (100, {"edit": ("x * FACTOR", "x * FACTOR + 0")}, "tuned"),
        (100, {"edit": ("constexpr(2)", "constexpr(2.0)")}, "tuned"),
        (100, {"edit": ("    at = ", "    # A comment.\n\n    at = ")}, 32),
        (100, {"prune": 32}, "tuned"),
        (200, {"prune": 32}, 64),
        (100, {"too_large": 32}, "tuned"),
    ],
)
def test_the_nearest_winner_is_taken_where_it_may_be(launched, size, how, expected):
    assert launched({100: 32, 400: 64}, size, **how) == expected


@pytest.mark.parametrize(
    ("size", "how", "expected"),
    [(256, {}, 128), (384, {}, 128), (300, {}, "tuned"), (256, {"prune": 128}, "tuned")],
)
def test_a_winner_that_the_kernel_does_not_list_needs_sizes_that_it_tiles_alike(
    launched, size, how, expected
):
    assert launched({256: 128}, size, **how) == expected


def test_it_imports_no_framework_until_it_is_called():
    code = (
        "import sys, kprof; kprof.use_tuned; print({'torch', 'triton', 'numpy', 'pydantic'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("text", ["", "[]", '{"winners": [{"key": 1}]}', '{"winners": 3}'])
def test_a_missing_folder_and_a_damaged_file_are_named(tmp_path, text):
    with pytest.raises(KprofError, match="absent is not a folder"):
        kprof.use_tuned(tmp_path / "absent")
    (tmp_path / "winners.json").write_text(text)
    with pytest.raises(KprofError, match=r"winners\.json is not as a sweep wrote it"):
        kprof.use_tuned(tmp_path)


def swept_winners(**values):
    from tests.tuning.sweeps import swept

    shape, space = {"m": 128, "n": 64, "k": 32}, {"M": 64, "N": 32, "K": 32}
    return swept("with_autotune.py:kernel", shape=shape, space=space, samples=6, **values)


def test_a_sweeps_winner_reaches_the_autotuner_through_the_reports(worker, tmp_path):
    from tests.kinds.sweep.test_section import moe_result, rendered

    measured = swept_winners(device=stand_in.H100, opener=stand_in.OPENER)
    measured.facts.shape["tokens"] = 1
    changes = {"facts": measured.facts, "timings": measured.timings, "device": stand_in.H100}
    reports = rendered(tmp_path, moe_result(1).model_copy(update=changes))
    assert "kprof.use_tuned(" in (reports / "report.html").read_text()
    taken = worker.call(f"{SCENES}:taken_by_the_matmul", reports / "tuned", stand_in.H100.name)
    assert taken.items() >= {"M": 64, "N": 32, "K": 32, "num_stages": 3}.items()


@pytest.mark.gpu
def test_a_sweeps_winner_is_taken_on_a_gpu(tmp_path):
    from kprof.backends.torch import devices
    from kprof.isolate import Worker

    gpu = devices()[0]
    winners = [asdict(winner) for winner in swept_winners(device=gpu).facts.winners]
    content = {"gpu": gpu.name, "architecture": gpu.architecture, "winners": winners}
    (tmp_path / "winners.json").write_text(json.dumps(content))
    with Worker() as fresh:
        assert fresh.call(f"{SCENES}:taken_by_the_matmul", tmp_path, None)["M"] == 64


@pytest.mark.gpu
def test_a_gpu_that_this_process_has_opened_is_not_idle():
    import torch

    from kprof.backends import idle_gpus

    held = torch.zeros(2**30, dtype=torch.uint8, device="cuda")
    read = idle_gpus._amd_use if torch.version.hip else idle_gpus._nvidia_use
    assert read(torch.cuda.get_device_properties(0))[1] >= held.nbytes
