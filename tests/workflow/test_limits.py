"""Hangs, hopeless jobs and control characters."""

import re

from tests.project import profiled, small_module, small_trace


def test_a_hang_ends_with_its_place_and_is_no_more_retried_than_an_error(project):
    project.configure(
        small_module(project, "time.sleep(1e6)", "hangs", timeout_seconds=15),
        small_module(project, "raise ValueError('always')", "raises"),
        small_module(
            project, "if not os.path.exists('once'):\n    os.mkdir('once'); os.kill(os.getpid(), 9)", "killed"
        ),
    )
    assert profiled(project.run("--retries", "2", status=1)) == ["hangs", "killed", "killed", "raises"]
    assert [row["status"] for row in project.table("jobs")] == ["failed", "failed", "ok"]
    assert re.search(r"no answer within 15 s: it was in build \(.*hangs.py, line 3\)", project.page())


def test_control_characters_in_names_reach_no_terminal_table_or_page(project):
    odd = "\x1b[31mred\x1b]0;title\a\x9b\u202e"
    fails = small_module(project, f"print({odd!r}); raise ValueError({odd!r})")
    trace = small_trace(project, name=odd)
    project.configure(trace, fails | {"name": f"two\nlines{odd}"})
    output = project.run(status=1)
    assert list(project.jobs()) == ["[31mred ]0;title", "two lines [31mred ]0;title[threads=1]"]
    texts = [output, *(path.read_text() for path in project.reports.rglob("*.*") if path.is_file())]
    assert [text for text in texts if re.search("[\x1b\a\x9b\u202e]", text)] == []
