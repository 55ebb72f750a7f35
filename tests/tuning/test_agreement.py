import pytest

from tests.tuning.forked import ForkedWorker

pytest.importorskip("triton")


@pytest.fixture(scope="module")
def worker():
    with ForkedWorker({"TRITON_INTERPRET": "1"}) as started:
        yield started


@pytest.mark.parametrize("options", [{}, {"restore_value": ["out"]}, {"reset_to_zero": ["out"]}])
@pytest.mark.parametrize(
    ("size", "blocks", "checked", "differing"),
    [
        (128, [16, 32, 64], True, []),
        (96, [16, 32, 64], True, [64]),
        (96, [64, 32, 16], True, [32, 16]),
        (96, [64], False, []),
    ],
)
def test_configs_start_from_the_same_memory_and_leave_it(worker, options, size, blocks, checked, differing):
    found = worker.call("tests.tuning.kernels.compared:compared", size, blocks, options)
    assert found == (checked, differing, 5)


def test_configs_that_write_nothing_are_not_checked(worker):
    assert worker.call("tests.tuning.kernels.compared:compared", 8, [16, 32], {}) == (False, [], 5)
