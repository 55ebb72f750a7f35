"""The links that make each block of a chain wait for the one before."""

import io

import mlx.core as mx
import numpy as np
import pytest

from kprof.backends.mlx_chains import Chains
from kprof.measure.sampler import Case
from kprof.measure.signposts import CallSite
from kprof.records.timing import Timing


class Block:
    def __init__(self, work):
        self.work, self.seen = work, []

    def __call__(self, *args, **kwargs):
        self.seen = [*args, *kwargs.values()]
        return self.work(*self.seen)


def chained(blocks, step):
    sites = [CallSite(block, f"layers.{n}", "ffn") for n, block in enumerate(blocks)]
    return Chains(None, Case("step", step), sites, 10**9)


def graph(*arrays):
    text = io.StringIO()
    mx.export_to_dot(text, *arrays)
    return text.getvalue()


def test_every_input_is_computed_from_every_output_of_the_block_before():
    first, second = Block(lambda x: (mx.sin(x), mx.cos(x))), Block(lambda x, y, memory: x + y + memory)
    x, memory = mx.ones((2, 3)), mx.zeros((3,))
    chain, links = chained([first, second], lambda: [first(x), second(x, x, memory=memory)]).cases
    chain.run()
    assert second.seen[0] is second.seen[1]
    for text in map(graph, second.seen):
        assert ("Sin" in text, "Cos" in text, "Depends" in text) == (True, True, False)
    for name in ("Select", "AsType", "LogicalOr"):
        assert graph(*links.run()).count(name) == graph(*chain.run()).count(name) > 0
    assert "Sin" not in graph(*links.run())


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16, mx.float32, mx.uint32, mx.bool_], ids=str)
@pytest.mark.parametrize("before", [0.0, float("nan"), float("inf")])
def test_a_link_changes_no_bit_and_no_type(dtype, before):
    x = mx.array([-0.0, 1.0, 7.0] + [float("nan")] * mx.issubdtype(dtype, mx.floating)).astype(dtype)
    first, second = Block(lambda x: mx.full((2, 2), before)), Block(lambda x: x)
    chained([first, second], lambda: [first(x), second(x)]).cases[0].run()
    (linked,) = second.seen
    assert "Select" in graph(linked)
    assert (linked.dtype, linked.shape) == (x.dtype, x.shape)
    assert np.array(linked.view(mx.uint8)).tobytes() == np.array(x.view(mx.uint8)).tobytes()


def test_the_links_are_not_billed_to_the_blocks_nor_to_the_block_around_them():
    inner = Block(mx.sin)
    outer = Block(lambda x: inner(x) + 1)
    whole = CallSite(outer, "mlp", "ffn", part="moe")
    sites = [whole, CallSite(inner, "mlp.experts", "experts", part="experts", parent=whole)]
    chains = Chains(None, Case("step", lambda: outer(outer(mx.ones(2)))), sites, 10**9)
    times_ms = dict(zip((case.name for case in chains.cases), [10, 1, 6, 2], strict=True))
    parts = chains.parts({name: Timing(phase=name, samples_ms=[ms]) for name, ms in times_ms.items()})
    assert [(span.layer_kind, span.self_ms) for span, _ in parts] == [("ffn", 5), ("experts", 4)]
