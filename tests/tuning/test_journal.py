import subprocess
import sys

import pytest

from kprof.isolate import Died, Raised
from kprof.kinds.sweep.progress import Progress
from kprof.tuning.attempt import Attempt
from kprof.tuning.code_key import code_digest
from kprof.tuning.configs import ConfigRow
from kprof.tuning.journal import Journal
from kprof.tuning.pool import WorkerPool


def test_a_line_cut_off_by_a_kill_spoils_only_itself(tmp_path):
    path = tmp_path / "journal.jsonl"
    for size in (1, 2):
        Journal(path).put("time", {"a": size, "b": 0}, Attempt(samples_ms=[size]))
    path.write_bytes(path.read_bytes()[:-5])
    Journal(path).put("time", {"a": 3, "b": 0}, Attempt(samples_ms=[3]))
    found = [Journal(path).get("time", {"b": 0, "a": size}, 1) for size in (1, 2, 3)]
    assert [attempt and attempt.samples_ms for attempt in found] == [[1], None, [3]]


def test_a_timeout_counts_only_until_the_limit_is_raised():
    journal = Journal(None)
    journal.put("compile", {}, Attempt(status="failed", timeout_s=10))
    assert journal.get("compile", {}, 10).status == "failed"
    assert journal.get("compile", {}, 11) is None


def test_code_changes_the_key_and_the_space_does_not(tmp_path):
    def key(text):
        (tmp_path / "k.py").write_text(text)
        return code_digest(tmp_path / "k.py")

    first = key("k = kprof.Kernel(launch=f, space={'B': [1]})")
    assert key("# Wider.\nk = kprof.Kernel(launch=f, space={'B': [1, 2]})") == first
    assert key("k = kprof.Kernel(launch=g, space={'B': [1]})") != first


@pytest.mark.parametrize(
    ("files", "same"),
    [
        (["SPACE = {'B': VALUES}\nk = Kernel(space=SPACE)"], True),
        (["B = VALUES\nSPACE: dict = dict(B=B)\nk = replace(builtin.KERNEL, space=SPACE)"], True),
        (["SPACE = {'B': VALUES}", "from m0 import SPACE\nk = Kernel(space=SPACE)"], True),
        (["SPACE = {'B': VALUES}\nk = Kernel(space=SPACE, launch=lambda: max(SPACE['B']))"], False),
        (["S = {'B': VALUES}\nk = Kernel(space=S)", "import m0\npad = m0.S"], False),
        (["S = {'B': VALUES}\nk = Kernel(space=S)", "from m0 import S as T\npad = T"], False),
        (["SPACE = register(VALUES)\nk = Kernel(space=SPACE)"], False),
    ],
)
def test_a_constant_changes_the_key_unless_it_serves_only_the_space(tmp_path, files, same):
    paths, keys = [tmp_path / f"m{number}.py" for number in range(len(files))], set()
    for values in ("[1]", "[1, 2]"):
        for path, text in zip(paths, files, strict=True):
            path.write_text(text.replace("VALUES", values))
        keys.add(code_digest(*paths))
    assert (len(keys) == 1) == same


@pytest.mark.parametrize(
    ("outcome", "kept"),
    [
        (Raised("OutOfMemoryError: CUDA out of memory"), False),
        (Raised("RuntimeError: Triton Error [CUDA]: out of memory"), False),
        (Raised("RuntimeError: DefaultCPUAllocator: can't allocate memory"), False),
        (Died("the process was killed (SIGKILL)"), False),
        (Attempt(status="failed", reason="k does not compile: MemoryError: std::bad_alloc"), False),
        (Attempt(status="failed", reason="k does not compile: OSError: No space left on device"), False),
        (Raised("RuntimeError: an illegal memory access was encountered"), True),
        (Attempt(status="rejected", reason="shared memory: requires 2, allowed 1"), True),
    ],
)
def test_a_shortage_is_not_stored_as_a_configs_failure(outcome, kept):
    def ask(step, config):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    with WorkerPool("", (), {}, Journal(None), 1) as pool:
        pool.ask = ask
        assert pool.attempt("compile", {}).status != "ok"
        assert bool(pool.stored("compile", {})) == kept


def test_progress_gives_count_best_and_time_left(capsys):
    clock = iter([0, 0, 10, 20])
    progress = Progress("Tried", 10, clock=lambda: next(clock))
    for block, ms, stored in ((1, 3.0, True), (2, 1.5, False), (3, 2.0, False)):
        progress.add(ConfigRow(config={"B": block}, outcome="measured", median_ms=ms), stored)
    assert capsys.readouterr().err.splitlines()[-1] == (
        "Tried 3/10: 3 measured; 1 from an earlier run; best so far 1.5 ms (B=2); about 70 s left"
    )


def test_failures_can_be_forgotten_and_the_rest_kept(tmp_path):
    journal = Journal(tmp_path / "journal.jsonl")
    journal.put("time", {"a": 1}, Attempt(status="failed"))
    journal.put("screen", {"a": 1}, Attempt())
    journal.forget_failures()
    again = Journal(tmp_path / "journal.jsonl")
    assert (again.get("time", {"a": 1}, 1), again.get("screen", {"a": 1}, 1)) == (None, Attempt())


def test_times_can_be_forgotten_and_what_was_compiled_or_wrong_kept(tmp_path):
    paths = [tmp_path / f"{name}.jsonl" for name in "ab"]
    kept = [
        ("screen", 1, Attempt()),
        ("compile", 2, Attempt(status="failed")),
        ("time", 3, Attempt(status="wrong")),
    ]
    dropped = [("time", 1, Attempt(samples_ms=[1])), ("time", 4, Attempt(status="failed"))]
    for path in paths:
        for step, size, attempt in kept + dropped:
            Journal(path).put(step, {"a": size}, attempt)
    for path in paths:
        Journal(path).forget_times(path.stat().st_mtime_ns)  # It has been written to since.
        assert Journal(path).get("time", {"a": 1}, 1)
        Journal(path).forget_times(path.stat().st_mtime_ns + 1)
    Journal(tmp_path / "no sweep has run").forget_times(1)
    for journal in map(Journal, paths):
        found = [journal.get(step, {"a": size}, 1) for step, size, _ in kept + dropped]
        assert found == [*(attempt for *_, attempt in kept), None, None]


def test_the_journal_imports_no_numeric_library():
    code = "import sys, kprof.tuning.journal; sys.exit(bool({'numpy', 'torch', 'triton'} & {*sys.modules}))"
    subprocess.run([sys.executable, "-c", code], check=True)
