import pytest
import torch

from kprof.errors import KprofError
from kprof.sweep.answers import Examiner, difference


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("scale", [1e-3, 1, 100])
def test_rounding_passes_and_a_dropped_tile_does_not_at_any_scale(dtype, scale):
    torch.manual_seed(0)
    a, b = (torch.randn(64, 1024) * scale).to(dtype).float(), torch.randn(1024, 64).to(dtype).float()
    exact = (a @ b).to(dtype)
    in_pieces = sum((a[:, at : at + 256] @ b[at : at + 256]).to(dtype) for at in range(0, 1024, 256))
    assert difference(in_pieces, exact, None) is None
    assert "differs from the reference" in difference((a[:, :-16] @ b[:-16]).to(dtype), exact, None)


@pytest.mark.parametrize(
    ("actual", "expected", "right"),
    [
        ([1.0, float("nan")], [1.0, 2.0], False),
        ([1.0, float("-inf")], [1.0, float("-inf")], True),
        ([1.0, 5.0], [1.0, float("-inf")], False),
        ([2.0, -1e30], [1.0, -1e30], False),
        ([1e6, 2e6 + 1, 3.0], [1e6, 2e6, 0.0], True),
        ([1000001, 2], [1000000, 2], False),
        ([[1.0]], [1.0], False),
    ],
)
def test_special_values(actual, expected, right):
    assert (difference(torch.tensor(actual), torch.tensor(expected), None) is None) == right


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_an_output_that_is_never_written_is_wrong_even_if_zero_is_right(dtype):
    examiner = Examiner(lambda: (torch.zeros(8, dtype=dtype),), torch.clone, None)
    assert examiner.examine(lambda: torch.empty_like(examiner.arguments[0]))[0]
    assert examiner.examine(lambda: torch.zeros_like(examiner.arguments[0]))[0] is None


def test_inputs_are_fresh_for_every_run_and_views_stay_views():
    def make():
        whole = torch.arange(6.0)
        return whole, whole[2:]

    examiner = Examiner(make, lambda whole, tail: whole.add_(1), None)
    whole, tail = examiner.arguments
    fault, restore = examiner.examine(lambda: whole.add_(1))
    assert fault is None
    whole.zero_()
    restore()
    assert tail.tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("reference", "message"),
    [(lambda x: None, "no tensor"), (lambda x: x / 0, "NaN"), (lambda x: x.missing, "`reference` raised")],
)
def test_a_reference_that_could_not_catch_anything_is_refused(reference, message):
    with pytest.raises(KprofError, match=message):
        Examiner(lambda: (torch.zeros(3),), reference, None)
