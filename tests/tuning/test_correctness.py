import dataclasses
import types

import pytest
import torch

import kprof
from kprof.errors import KprofError
from kprof.tuning.correctness import OutputChecker, difference


def checker_of(make, reference):
    return OutputChecker(
        make, kprof.Kernel(inputs=make, launch=reference, reference=reference, space={}, shape={})
    )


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
    checker = checker_of(lambda: (torch.zeros(8, dtype=dtype),), torch.clone)
    assert checker.check(lambda: torch.empty_like(checker.arguments[0]))[0]
    assert checker.check(lambda: torch.zeros_like(checker.arguments[0]))[0] is None


def test_inputs_are_fresh_for_every_run_and_views_stay_views():
    def make():
        whole = torch.arange(6.0)
        return whole, whole[2:]

    checker = checker_of(make, lambda whole, tail: whole.add_(1))
    whole, tail = checker.arguments
    fault, restore = checker.check(lambda: whole.add_(1))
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
        checker_of(lambda: (torch.zeros(3),), reference)


FLOATS = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def fault(arguments, reference, launch):
    checker = checker_of(lambda: arguments, reference)
    return checker.check(lambda: launch(*checker.arguments))[0]


def tf32(tensor):
    return (tensor.view(torch.int32) & ~0x1FFF).view(torch.float32)


@FLOATS
@pytest.mark.parametrize("add", [torch.Tensor.add_, torch.add], ids=["in place", "to a new tensor"])
@pytest.mark.parametrize(("step", "right"), [(1e-3, True), (0, False), (-1e-3, False), (2e-3, False)])
def test_a_small_update_is_checked_by_its_own_size(dtype, add, step, right):
    arguments = torch.randn(2, 32, 128).to(dtype).unbind()
    found = fault(arguments, lambda x, y: x + 1e-3 * y, lambda x, y: add(x, y, alpha=step))
    assert found is None if right else "of the update" in found


@FLOATS
def test_right_kernels_that_write_in_place_pass(dtype):
    x, a, b = torch.randn(3, 128, 128).to(dtype)

    def in_pieces(x, a, b):
        for at in range(0, 128, 16):
            x += (0.01 * tf32(a[:, at : at + 16].float()) @ tf32(b[at : at + 16].float())).to(dtype)
        return x

    def normalised(x):
        return x * x.square().mean(-1, keepdim=True).rsqrt()

    assert fault((x, a, b), lambda x, a, b: x + (0.01 * a.float() @ b.float()).to(dtype), in_pieces) is None
    assert fault((x,), normalised, lambda x: x.copy_(normalised(x.float()))) is None
    assert fault((x,), normalised, lambda x: normalised(x.float()).to(dtype)) is None
    unwritten = torch.full_like(x, torch.nan)
    assert fault((x, unwritten), lambda x, out: x * 3, lambda x, out: out.copy_(x + x + x)) is None


@FLOATS
@pytest.mark.parametrize("mask", [-1e4, -1e6, "min", "max"])
@pytest.mark.parametrize("share", [0.001, 0.5, 0.95])
@pytest.mark.parametrize("added", [False, True])
def test_a_mask_hides_nothing_beside_it(dtype, mask, share, added):
    scores, hidden = torch.randn(64, 64), torch.rand(64, 64) < share
    mask = getattr(torch.finfo(dtype), mask) if isinstance(mask, str) else mask

    def masked(values):
        return torch.where(hidden, values * added + mask, values).to(dtype)

    assert difference(masked(scores + 1e-3 * torch.randn(64, 64)), masked(scores), None) is None
    assert difference(masked(scores + 0.2 * torch.randn(64, 64)), masked(scores), None)


def test_outliers_of_many_sizes_hide_nothing_and_nor_does_a_mask_among_zeros():
    expected = torch.randn(64, 64)
    expected.diagonal().copy_(torch.logspace(3, 30, 64))
    assert difference(expected + 0.2 * torch.randn(64, 64), expected, None)
    causal = torch.full((8, 8), -1e4).triu(1)
    assert difference(causal + torch.eye(8), causal, None)


@pytest.mark.parametrize(("dtype", "dropped"), [(torch.float16, 4), (torch.bfloat16, 16), (torch.float32, 4)])
def test_a_product_of_positive_inputs_may_not_drop_part_of_its_depth(dtype, dropped):
    a, b = torch.rand(64, 1024).to(dtype).float(), torch.rand(1024, 64).to(dtype).float()
    exact = (a @ b).to(dtype)
    in_pieces = sum(
        (tf32(a[:, at : at + 128]) @ tf32(b[at : at + 128])).to(dtype) for at in range(0, 1024, 128)
    )
    assert difference(in_pieces, exact, None) is None
    assert difference((a[:, dropped:] @ b[dropped:]).to(dtype), exact, None)


def _stepwise_softmax(x):
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


RIGHT = {
    "softmax": lambda x, w: _stepwise_softmax(x),
    "peaked softmax": lambda x, w: _stepwise_softmax(8 * x),
    "log softmax": lambda x, w: x - x.logsumexp(-1, keepdim=True),
    "loss gradient": lambda x, w: _stepwise_softmax(x) - torch.eye(*x.shape, dtype=x.dtype),
    "attention": lambda x, w: _stepwise_softmax(x + torch.full_like(x, -1e4).triu(1)) @ w,
    "sparse": lambda x, w: (x @ w / 16 - 2).relu(),
    "few rows": lambda x, w: (x * (torch.arange(len(x)) < 2)[:, None]) @ w,
    "a large column": lambda x, w: x @ (w * torch.tensor([256] + [1] * 255)),
    "gated": lambda x, w: torch.nn.functional.silu(x @ w / 16) * (x @ w.T / 16),
    "constant": lambda x, w: _stepwise_softmax(x[:, :77] * 0),
    "ones": lambda x, w: _stepwise_softmax(x).sum(-1),
    "zeros": lambda x, w: x * 0,
    "a scalar": lambda x, w: x.square().mean(),
}


@FLOATS
@pytest.mark.parametrize("name", RIGHT)
def test_rounding_at_every_step_passes(dtype, name):
    x, w = torch.randn(128, 256).to(dtype), torch.randn(256, 256).to(dtype)
    exact = RIGHT[name](x.double(), w.double()).to(dtype)
    assert difference(RIGHT[name](x, w), exact, None) is None


@pytest.mark.parametrize("draw", [torch.rand, torch.randn])
def test_a_chain_of_tf32_products_passes_and_a_wrong_factor_does_not(draw):
    x, gate, up, down = draw(4, 128, 128) / 4

    def block(cut):
        return cut(torch.nn.functional.silu(cut(x) @ cut(gate)) * (cut(x) @ cut(up))) @ cut(down)

    assert difference(block(tf32), block(torch.clone), None) is None
    assert "in one direction" in difference(0.991 * block(torch.clone), block(torch.clone), None)


def test_tf32_passes_where_the_answer_is_ones_and_zeros():
    q = torch.linalg.qr(torch.randn(128, 128)).Q.contiguous()
    assert difference(tf32(q).T @ tf32(q), q.T @ q, None) is None


class _ForgetsItsGradient(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: torch.empty_like(gradient))


@torch.library.custom_op("kprof_test::unwritten", mutates_args=())
def _unwritten(x: torch.Tensor) -> torch.Tensor:
    return torch.empty(x.shape)


@torch.library.custom_op("kprof_test::nested", mutates_args=["out"], device_types="cpu")
def _nested(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(_unwritten(x))


@pytest.mark.parametrize(
    "launch",
    [
        lambda x: torch.autograd.grad(_ForgetsItsGradient.apply(x.requires_grad_()), x, torch.ones(64)),
        _unwritten,
        lambda x: torch.ops.kprof_test.nested(x, out := torch.zeros(64)) or out,
    ],
    ids=["backward", "custom op", "nested"],
)
def test_poison_reaches_into(launch):
    found = fault((torch.zeros(64),), torch.zeros_like, launch)
    assert "64 of 64 elements" in found
    assert "nan for 0" in found


def test_compiled_code_is_checked_as_compiled():
    wrong = torch.compile(lambda x: x * 2, backend=lambda graph, inputs: lambda x: (x * 3,))
    assert fault((torch.randn(8),), lambda x: x * 2, wrong)


@dataclasses.dataclass(frozen=True, slots=True)
class _State:
    total: torch.Tensor
    others: list


def test_tensors_inside_objects_are_restored():
    inner = types.SimpleNamespace(layer=torch.nn.Linear(2, 2).requires_grad_(False))
    inner.itself = inner
    state, weight = _State(torch.zeros(3), [inner]), inner.layer.weight.clone()

    def step(state):
        return state.total.add_(1), state.others[0].layer.weight.mul_(2)

    assert fault((state,), step, step) is None
    assert state.total.tolist() == [0, 0, 0]
    assert torch.equal(inner.layer.weight, weight)
