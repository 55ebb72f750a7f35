"""Progress with time left, and how few lines of it reach a log."""

from kprof.pipeline.progress import Progress
from kprof.pipeline.status_line import Status, worth_logging
from kprof.plan.config import load_config
from tests.project import small_module


def test_time_left_follows_the_pace_of_the_jobs_that_ended(project):
    project.configure(*(small_module(project, name=name, max_seconds=20) for name in "abc"))
    a, b, c = jobs = load_config(project.folder / "config.yaml").jobs
    now, log = [0], project.folder / "log"
    log.write_text("Loading it\na: 10%|\ra: 20%|\nW0101 12:00 torch.py] deprecated\n")
    progress = Progress(jobs, clock=lambda: now[0])
    progress.start(1, "Profiling a", log, a)
    assert str(progress.status()) == "Profiling a (job 1 of 3, about 3 min left): a: 20%|"
    now[0] = 180
    progress.end(1, failed=True)
    assert progress.status() is None
    progress.start(2, "Profiling b", None, b)
    assert progress.status().timing == "job 2 of 3, 1 failed, about 4 min left"
    progress.end(2)
    progress.start(3, "Profiling c", None, c)
    now[0] += 600
    assert progress.status().timing.endswith("10 min so far, longer than expected")


def test_a_log_gets_few_lines_and_is_never_silent_for_long():
    def logged(step_s, total_s):
        seen = ((now, Status(f"step {now // step_s}", str(now))) for now in range(total_s))
        return [int(status.timing) for status in worth_logging(seen)]

    assert logged(1, 60) == []
    assert logged(20, 60) == [2, 22, 42]
    assert logged(10**6, 700) == [2, 302, 602]
    assert logged(1, 700) == [300, 600]
    assert len(logged(5, 3600)) < 40


def test_a_long_name_leaves_room_for_the_time_left():
    line = Status(f"Profiling {'model' * 20}", "about 5 s left", "Timing decode").fitted(80)
    assert (len(line), line.endswith("… (about 5 s left): Timing decode")) == (80, True)
