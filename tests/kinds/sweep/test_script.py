"""Every launch of a script, on the stand-in."""

import json
import textwrap

import pytest

from kprof.kinds.sweep.script import execute_script, prune_script
from kprof.kinds.sweep.settings import SweepSettings
from kprof.pipeline.aggregate import Expected, aggregate
from kprof.records.machine import DeviceInfo
from kprof.report.page import render
from kprof.tuning.context import SweepContext
from tests.kinds.sweep.test_section import moe_result
from tests.tuning.sweeps import KERNELS, screened_script

pytest.importorskip("triton")

HEAD = "import torch, triton\nfrom tests.tuning.kernels.probes import *\n"


@pytest.fixture
def screen(tmp_path):
    def run(body, **values):
        (tmp_path / "script.py").write_text(HEAD + textwrap.dedent(body).strip("\n"))
        return screened_script(tmp_path / "script.py", **values).facts

    return run


def notes(facts):
    rows = (row for row in facts.table() if row["launch"] == "noted")
    return {json.loads(row["config"])["WHAT"]: row["outcome"] for row in rows}


def test_the_stand_in_answers_as_the_gpu_would():
    result = screened_script("cuda_script.py", args=[repr(("NVIDIA L40S", (8, 9), 142, 101376))])
    seen = notes(result.facts)
    assert result.facts.unfit() == []
    assert [text for text in seen if not text.endswith(": ok")] == []
    assert (len(seen), set(seen.values())) == (21, {"fits"})
    assert [warning.code for warning in result.warnings] == ["not_computed"]


def test_a_row_names_its_kernel_and_one_unfit_launch_hides_no_other(screen):
    facts = screen("""
        square[(1,)](*operands(), 128, num_stages=4)
        triton.autotune([tile(128), tile(32)], ["k"])(square)[(1,)](*operands())
        square[(1,)](*operands(), 32, num_stages=4)
    """)
    first, *others = facts.table()
    line = (KERNELS / "probes.py").read_text().splitlines().index("def square(a, c, k, BLOCK: tl.constexpr):")
    assert (first["launch"], first["line"], first["shared_bytes"]) == ("square", line + 1, 196608)
    assert first["file"].endswith("kernels/probes.py")
    assert first["called_at"].endswith("script.py:3")
    assert json.loads(first["config"]) == {"BLOCK": 128, "num_warps": 4, "num_stages": 4}
    assert [(row["outcome"], row["key"]) for row in others] == [
        ("rejected", "k=4096 float16"),
        ("fits", "k=4096 float16"),
    ]
    (problem,) = facts.unfit()
    assert problem.endswith("has no config that fits: shared memory: requires 196608 bytes, allowed 101376")


def test_a_fallback_is_followed_and_a_winner_that_may_not_fit_is_named(screen):
    facts = screen(
        """
        try:
            square[(1,)](*operands(), 128, num_stages=5)
        except triton.OutOfResources:
            square[(1,)](*operands(), 32, num_stages=5)
        tuned = triton.autotune([tile(32), tile(128)], [])(square)
        tuned[(1,)](*operands(4095))  # Not aligned, so one operand is not pipelined.
        tuned[(1,)](*operands(4096))
    """,
        target="a100",
    )
    assert [[row.outcome for row in launch.rows] for launch in facts.launches] == [
        ["rejected"],
        ["fits"],
        ["fits", "fits"],
        ["fits", "rejected"],
    ]
    (problem,) = facts.unfit()
    assert "may fail: it takes the winner of an earlier launch" in problem


def test_a_winner_that_the_script_uses_is_warned_of(tmp_path):
    (script := tmp_path / "script.py").write_text(
        f"{HEAD}tuned = triton.autotune([tile(16), tile(32)], [])(square)\n"
        "tuned[(1,)](*operands())\n"
        "print(tuned.best_config)\n"
        "note(tuned.best_config.kwargs['BLOCK'])\n"
    )
    (warning,) = screened_script(script).warnings
    assert (warning.code, warning.message.count("script.py:")) == ("winner_read", 1)
    assert "script.py:6" in warning.message


def test_what_is_not_followed_is_named_with_its_line_and_never_fits(screen):
    facts = screen("""
        count = note("before")
        size = count.item()
        print(note(f"after {size}"))
        if count.cpu().numpy()[0]:
            note("behind a branch")
        import subprocess, sys; subprocess.run([sys.executable, "-S", "-c", ""])
        note(getattr(torch.cuda.get_device_properties(0), "L2_cache_size", 0) > 0)
        with torch.inference_mode():
            note(bool(count))
            note(len(count.long().expand(1, 2).contiguous().tolist()))
        note(len(torch.tensor([count[0]]).tolist()))
        note(len(torch.ones(2).tensor_split(count.long().cpu())[0]) * 0 + 1)
        import os; os.system("uname"), subprocess.run(["uname"])
        subprocess.run(["sh", "-c", ":"])
        os.waitpid(os.fork() or os._exit(0), 0)
        torch.ones(1, device="cuda:1")
    """)
    assert notes(facts) == {"before": "fits", "after 1": "unknown", "True": "unknown", "1": "unknown"}
    assert [gap.line for gap in facts.gaps] == [4, 6, 8, 9, 11, 12, 13, 14, 16, 17, 18]
    assert "reads a value that noted computes" in facts.gaps[0].reason
    assert "invalid device ordinal" in facts.gaps[-1].reason
    assert len(facts.unfit()) == 11


def test_an_error_that_the_script_survives_is_named(screen, tmp_path):
    (tmp_path / "fallback.py").write_text(f"{HEAD}try: noted[(1,)](object(), 0)\nexcept Exception: pass")
    facts = screen("""
        import concurrent.futures, pytest, time
        def broken():
            torch.ones(1, device="cuda:1")
        try:
            torch.ones(1).cuda(1)
        except Exception:
            note("fallback")
        try:
            import no_such_library
        except Exception:
            pass
        def test_dropped():
            raise ValueError("before its launch")
        if __name__ == "__main__":
            import contextlib, fallback
            with contextlib.suppress(RuntimeError):
                torch.ones(1).cuda(2)
            pytest.main([__file__, "-p", "no:cacheprovider"])
            pool = concurrent.futures.ThreadPoolExecutor(1)
            pool.submit(broken), pool.submit(lambda: time.sleep(0.3) or note("after the last line"))
    """)
    assert notes(facts) == {"fallback": "fits", "after the last line": "fits"}
    assert [gap.line for gap in facts.gaps] == [3, 7, 19, 15, 5]
    reasons = "the launch of noted raised TypeError", "caught", "ordinal 2", "in test_dropped", "in a thread"
    for problem, words in zip(facts.unfit(), reasons, strict=True):
        assert words in problem


def test_a_library_that_falls_back_from_an_error_of_the_stand_in_is_named(screen, tmp_path):
    (tmp_path / "careful.py").write_text(
        "import torch\n"
        "def attempt(what):\n"
        "    try: return what()\n"
        "    except Exception: return None\n"
        "attempt(lambda: torch.cuda.can_device_access_peer(0, 0))\n"
        "attempt(lambda: torch.ops.aten._cslt_compress(torch.ones(2, 2, device='cuda')))\n"
        "attempt(lambda: torch.ones(2, device='cuda') + torch.ones(3, device='cuda'))\n"
        "attempt(lambda: torch.cuda.get_device_properties(0).no_gpu_has_this)\n"
        "attempt(lambda: torch.ones(2, device='meta').cuda())\n"
    )
    facts = screen("""
        import careful
        note(1)
        careful.attempt(lambda: triton.runtime.driver.active.utils.get_device_properties(0)["sm_clock_rate"])
    """)
    places = [(gap.file.rpartition("/")[2], gap.line) for gap in facts.gaps]
    assert places == [("script.py", 5), ("careful.py", 5), ("careful.py", 6)]
    assert "the stand-in raised NotImplementedError" in facts.gaps[2].reason
    assert "careful.py caught it" in facts.gaps[2].reason


def test_an_unknown_value_stays_unknown_in_a_file_and_in_text(screen):
    facts = screen("""
        import io
        def reloaded(tensor):
            torch.save({"tensor": tensor}, file := io.BytesIO())
            return torch.load(io.BytesIO(file.getvalue()), map_location="cuda")["tensor"]
        count = note(reloaded(torch.tensor(7, device="cuda")).item())
        label = f"{count[0]:.0f}"
        note(reloaded(count).item())
        note(int(label))
    """)
    assert notes(facts) == {"7": "fits", "1": "unknown"}
    assert [gap.line for gap in facts.gaps] == [9, 10]


def test_a_file_keeps_its_device_and_an_older_one_its_values(screen):
    facts = screen("""
        import os, pickle
        torch.save([torch.tensor(7).cuda(), torch.tensor(8)], file := __file__ + ".pt")
        os.utime(file, (0, 0))
        pickled = pickle.dumps(note("first"))
        note(" ".join(f"{tensor.item()} {tensor.device}" for tensor in torch.load(file)))
        note(torch.load(file, map_location="cpu")[0].is_cuda)
        note(f"{pickle.loads(pickled).device} {pickle.loads(pickled).item()}")
    """)
    assert notes(facts) == {"first": "fits", "7 cuda:0 8 cpu": "fits", "False": "fits", "cuda:0 1": "unknown"}
    assert [gap.line for gap in facts.gaps] == [9]


def test_generated_kernels_a_large_grid_and_a_launched_warm_up_do_not_pass(screen):
    facts = screen("""
        torch.compile(torch.nn.ReLU()).forward(note(1))
        torch.compile(backend="eager")(note)(2), torch.compile(note)
        torch.compile(note)(3)
        square[(70000, 65535)](*operands(), 32)
        square[(1, 65536)](*operands(), 32)
        for _ in range(2):
            warmed = square.warmup(*operands(), 128, num_stages=4, grid=(1,))
        warmed[(1, 1, 1)](*operands(), 128)
    """)
    grid, warmed, *generated = facts.unfit()
    assert "script.py:7 its grid is (1, 65536)" in grid
    assert "has no config that fits" in warmed
    assert [gap.line for gap in facts.gaps] == [3, 5]
    assert all("torch.compile generates are not screened" in problem for problem in generated)


def test_an_instruction_that_the_target_lacks_does_not_fit(screen, capfd):
    facts = screen("""
        @triton.jit
        def early(x, WAIT: tl.constexpr, BLOCK: tl.constexpr):
            if WAIT:
                tl.extra.cuda.gdc_wait()
        tuned = triton.autotune([tile(1), tile(2)], ["WAIT"])(early)
        tuned[(1,)](note(0), False), tuned[(1,)](note(0), True)
    """)
    assert [row["outcome"] for row in facts.table()] == ["fits"] * 3 + ["failed"] * 2
    (problem,) = facts.unfit()
    assert "requires .target sm_90 or higher" in problem
    assert ".visible .entry" not in "".join(capfd.readouterr())


@pytest.mark.parametrize("body", ["torch.ones(1).cuda()", "import os; os._exit(3)", "def broken(:"])
def test_a_script_with_no_launch_does_not_pass(screen, body):
    assert screen(body).unfit()[-1] == "no Triton launch was seen, so nothing was checked"


def test_only_what_an_edit_changes_is_screened_again(screen, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("KPROF_CACHE", str(tmp_path / "cache"))
    kernels = "import triton, triton.language as tl\n@triton.jit\ndef helper(): return %d\n"
    kernels += "@triton.jit\ndef outer(x): tl.store(x, helper())\n"
    for value, fresh in ((1, 2), (1, 0), (2, 1)):
        (tmp_path / "mine.py").write_text(kernels % value)
        assert not screen("import mine; mine.outer[(1,)](note(0))").unfit()
        assert f"Screened {fresh} of 2 configs" in capfd.readouterr().err


def test_a_config_that_crashes_or_breaks_the_compiler_costs_no_other(screen):
    facts = screen("""
        import os, kprof.tuning.screen_cache as cache
        real = cache.screen
        cache.screen = lambda unit: os._exit(9) if unit.options["num_stages"] == 7 else real(unit)
        triton.autotune([tile(16, 7), tile(16, 1), tile(24), tile(16, 2)], [])(square)[(1,)](*operands())
    """)
    (launch,) = facts.launches
    assert [row.outcome for row in launch.rows] == ["failed", "fits", "failed", "fits"]
    assert "crashed" in launch.rows[0].reason
    assert "its autotuner does not skip BLOCK=24" in facts.unfit()[0]


@pytest.fixture
def tune(tmp_path, monkeypatch):
    """With the stand-in in place of the GPU, and a clock that makes the smaller tile the faster."""
    monkeypatch.setattr("kprof.kinds.sweep.script.SCRIPT_TUNER", "tests.tuning.replayed_script:tune_script")

    def run(ending=""):
        body = 'tuned = triton.autotune([tile(128), tile(32), tile(16)], ["k"])(square)\n'
        (tmp_path / "script.py").write_text(f"{HEAD}{body}tuned[(1,)](*operands())\n{ending}")
        settings = SweepSettings.model_validate({"script": "script.py"}, context={"folder": tmp_path})
        device = DeviceInfo(id="cuda:0", name="NVIDIA L40S", architecture="sm_89")
        context = SweepContext(settings, 2, device)
        return execute_script(context, prune_script(context))

    return run


def test_a_winner_with_which_the_script_fails_is_not_stored(tune):
    result = tune('assert tuned.best_config.kwargs["BLOCK"] != 16')
    assert (result.facts.winners, result.facts.gaps) == ([], [])
    (warning,) = result.warnings
    assert "script.py:5: the script raised AssertionError" in warning.message


def test_no_winner_is_stored_for_a_kernel_whose_configs_disagree(tune):
    result = tune(
        "tuned[(1,)](*operands(2048))\n"
        "@triton.autotune([tile(1), tile(2)], [])\n"
        "@triton.jit\n"
        "def idle(a, c, k, BLOCK: tl.constexpr): pass\n"
        "idle[(1,)](*operands(1024))"
    )
    assert [winner.key.kernel for winner in result.facts.winners] == ["idle"]
    unchecked, disagree = result.warnings
    assert (unchecked.code, disagree.code) == ("unchecked_winners", "configs_disagree")
    assert "for idle[float16]" in unchecked.message
    assert "square, as its configs disagree at k=2048" in disagree.message
    assert "With BLOCK=16 num_warps=4 num_stages=4, `c` differs" in disagree.message


def test_on_its_gpu_a_script_ends_in_stored_winners(tune, tmp_path):
    result = tune()
    assert result.warnings == []
    rows = [(row["outcome"], row["final_ms"], row["rank"]) for row in result.facts.table()]
    assert rows == [("rejected", None, None), ("measured", 32, 2), ("measured", 16, 1)]
    (winner,) = result.facts.winners
    assert (winner.key.kernel, winner.key.values, winner.config["BLOCK"]) == ("square", {"k": 4096}, 16)
    timings = {timing.phase: timing for timing in result.timings}
    assert result.facts.comparable_phases(timings)["square[k=4096 float16]"].samples_ms == [16] * 10
    stored = moe_result(1).model_copy(update={"facts": result.facts, "timings": result.timings})
    stored.write(path := tmp_path / "result.json")
    aggregate(
        tmp_path / "reports", [Expected("s", "s", "sweep", {}, path)], {}, "config.yaml", "", "kprof run"
    )
    render(tmp_path / "reports")
    assert "Winners were stored for 1 autotuner key" in (tmp_path / "reports/report.html").read_text()
    (file,) = (tmp_path / "reports/tuned").glob("*/winners.json")
    assert json.loads(file.read_text())["winners"][0]["config"] == winner.config
