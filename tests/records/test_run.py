import pytest

from kprof.records.run import Run
from tests.records.samples import MOMENT, ceiling, llm_result, probe


@pytest.mark.parametrize(("hardware", "bandwidth"), [("Chip 9", 300e9), ("Chip 10", 100e9)])
def test_another_backends_ceiling_counts_only_from_the_same_kind_of_node(hardware, bandwidth):
    probes = [
        probe("torch", [ceiling(100e9)]).model_copy(update={"hardware": ["Chip 9"]}),
        probe("mlx", [ceiling(300e9, backend="mlx")]).model_copy(update={"hardware": [hardware]}),
    ]
    run = Run(config="", config_text="", command="", entries=[], probes=probes, finished_at=MOMENT)
    assert run.ceilings(llm_result())["bandwidth"].per_second == bandwidth


@pytest.mark.parametrize(("threads", "bandwidth"), [(1, 19e9), (4, 34e9), (64, 34e9), (2, None)])
def test_a_job_has_the_ceiling_of_its_own_thread_count(threads, bandwidth):
    ceilings = [ceiling(rate).model_copy(update={"threads": n}) for n, rate in ((1, 19e9), (4, 34e9))]
    run = Run(
        config="",
        config_text="",
        command="",
        entries=[],
        probes=[probe(ceilings=ceilings)],
        finished_at=MOMENT,
    )
    found = run.ceilings(llm_result().model_copy(update={"threads": threads}))
    assert [one.per_second for one in found.values()] == [bandwidth] * bool(bandwidth)
