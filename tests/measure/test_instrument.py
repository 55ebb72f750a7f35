"""`kprof.instrument`, `signpost` and `section`, on plain objects and on modules."""

import dataclasses
import functools
import json
import math
import subprocess
import sys
import threading

import pytest

import kprof
from kprof.errors import KprofError


def rotate(x):
    return x + 1


class Attention:
    def __call__(self, x):
        return rotate(x) * 2


class Block:
    def __init__(self):
        self.attn = Attention()

    def run(self, x):
        return self.scale(self.attn(x))

    @staticmethod
    def scale(x):
        return x * 3


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    finish: object


class Planner:
    def __init__(self):
        self.blocks, self.ops, self.frozen = (
            [Block(), Block()],
            {"root": math.sqrt},
            Frozen(functools.partial(max, 0)),
        )

    def __call__(self, x):
        for block in self.blocks:
            x = block.run(x)
        return self.frozen.finish(self.ops["root"](x))


def sent_by(model, work, **labels):
    sent = []
    with kprof.instrument(model, sink=sent.append, **labels):
        work()
    return sent


def stages(sent):
    return list(dict.fromkeys(text[2:] for text in sent if text.startswith("m:") and text != "m:other"))


def test_stages_are_paths_with_iterations_and_outputs_are_unchanged():
    model, sent = Planner(), []
    labels = {"eval{i}": "", "block{i}": "blocks.*.run", "attn": Attention}
    with kprof.instrument(model, stages=labels, sink=sent.append):
        outputs = [model(1), model(2)]
    assert outputs == [model(1), model(2)]
    below = ["", ".block0", ".block0.attn", ".block1", ".block1.attn"]
    assert stages(sent) == [f"eval{i}{path}" for i in (0, 1) for path in below]
    assert sent[-1] == "m:other"


def test_a_nested_layer_restores_the_outer_kind_and_glue_is_other():
    block = Block()
    sent = sent_by(block, lambda: block.run(1), kinds={"attention": "attn", "rotary": rotate})
    assert sent == ["c:attention", "c:rotary", "c:attention", "c:other"]


@pytest.mark.parametrize(
    ("target", "calls"),
    [
        (lambda model: "blocks.1.attn", 1),
        (lambda model: "blocks.*.attn", 2),
        (lambda model: "ops.root", 1),
        (lambda model: "frozen.finish", 1),
        (lambda model: (model.ops, "root"), 1),
        (lambda model: (Block, "run"), 2),
        (lambda model: (sys.modules[__name__], "rotate"), 2),
        (lambda model: model.blocks[0].attn, 1),
        (lambda model: model.blocks[0].run, 1),
        (lambda model: model.frozen.finish, 1),
        (lambda model: Block.run, 2),
        (lambda model: Block.scale, 2),
        (lambda model: rotate, 2),
        (lambda model: [Attention, "ops.root"], 3),
    ],
)
def test_every_sort_of_target_is_labelled_and_removed_whole_after_an_exception(target, calls):
    def everything():
        holders = [Planner, Block, Attention, model, *model.blocks]
        types = [type(one) for one in (model, model.frozen, *model.blocks, *(b.attn for b in model.blocks))]
        return [dict(vars(holder)) for holder in holders], dict(model.ops), model.frozen.finish, types, rotate

    def run_then_fail():
        with kprof.instrument(model, kinds={"k": target(model)}, sink=sent.append):
            assert model(1) == expected
            assert sent.count("c:k") == calls
            model("not a number")

    model, sent = Planner(), []
    before, expected = everything(), model(1)
    with pytest.raises(TypeError):
        run_then_fail()
    assert everything() == before
    assert sent[-1] == "c:other"


def test_objects_keep_their_class_and_what_the_model_reassigns_stays():
    model, registry = Planner(), []

    class Registered(Attention):
        def __init_subclass__(cls):
            registry.append(cls)

    model.blocks[0].attn, model.steps = Registered(), [model.blocks[1].run]
    sent = []
    with kprof.instrument(
        model, kinds={"k": ["blocks.0.attn", "ops.root", "blocks.1.run"]}, sink=sent.append
    ):
        assert type(model.blocks[0].attn) is Registered
        model.ops["root"] = abs
        model.steps[0](1)
    assert (registry, model.ops, sent) == ([], {"root": abs}, ["c:k", "c:other"])


def test_a_class_and_one_of_its_instances_can_both_be_labelled():
    model = Planner()
    sent = sent_by(
        model, lambda: model(1), stages={"second": "blocks.1.attn"}, kinds={"attention": Attention}
    )
    assert sent == ["c:attention", "c:other", "m:second", "c:attention", "c:other", "m:other"]


def test_sections_are_bracketed_and_count_anew():
    def work():
        for name in ("eager", "trace"):
            with kprof.section(name):
                for _ in range(2):
                    with kprof.signpost("solver"):
                        pass

    run = ["m:solver", "m:other", "m:solver1", "m:other"]
    assert sent_by(None, work) == ["eager", *run, "eager_end", "trace", *run, "trace_end"]


def test_nothing_is_sent_outside_a_profile_or_from_another_thread():
    model, sent = Planner(), []
    with kprof.instrument(model, stages={"attn": Attention}, sink=sent.append):
        thread = threading.Thread(target=model, args=(1,))
        thread.start()
        thread.join()
    with kprof.section("eager"), kprof.signpost("solver"):
        model(1)
    assert sent == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stages": {"a": "blocks.0.atn"}}, "the stage 'a': '0' has no 'atn'. Did you mean 'attn'"),
        ({"stages": {"a": "blocks.0"}}, "not callable: name one of its methods"),
        ({"kinds": {"a": Block}}, r"not callable: name \(Block, 'method'\)"),
        ({"kinds": {"a": lambda: 0}}, "neither the model nor any imported module"),
        ({"kinds": {Attention: "a"}}, "is not a label"),
        ({"sink": "nvxt"}, "Did you mean 'nvtx'"),
    ],
)
def test_a_wrong_target_is_an_error_that_names_the_fix(settings, message):
    with pytest.raises(KprofError, match=message), kprof.instrument(Planner(), **settings):
        pass


def test_it_needs_no_framework():
    script = "import sys, kprof; kprof.instrument, kprof.section\n"
    script += "sys.exit(bool({'torch', 'numpy', 'pydantic'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def network(nn):
    class Attn(nn.Module):
        def __init__(self):
            super().__init__()
            self.proj = nn.Linear(4, 4)

        def forward(self, x):
            return self.proj(x)

    class AttnBlock(Attn):
        def __init__(self):
            nn.Module.__init__(self)
            self.attn, self.cell, self.act, self.act1 = Attn(), nn.Linear(4, 4), nn.ReLU(), nn.ReLU()

        def forward(self, x):
            return self.act1(self.act(self.act(self.cell(self.cell(self.attn(x))))))

    if not hasattr(nn.Module, "forward"):
        Attn.__call__ = lambda self, x: self.forward(x)
    return nn.Sequential(AttnBlock())


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_a_module_labels_itself(backend):
    arrays = pytest.importorskip("torch" if backend == "torch" else "mlx.core")
    model, x, outputs = network(pytest.importorskip(f"{backend}.nn")), arrays.ones((1, 4)), []
    sent = sent_by(model, lambda: outputs.append(model(x)))
    top = "0" if backend == "torch" else "layers.0"
    names = ["", ".attn", ".attn.proj", ".cell", ".cell1", ".act", ".act#1", ".act1"]
    assert stages(sent) == [top + name for name in names]
    kinds = [text[2:] for text in sent if text.startswith("c:")]
    assert kinds[::2] == ["attention", "linear", "linear", "ReLU", "ReLU", "ReLU"]
    assert set(kinds[1::2]) == {"other"}
    assert outputs[0].tolist() == model(x).tolist()


def test_the_torch_profiler_gets_nested_ranges(tmp_path):
    import torch

    model = network(torch.nn)
    with (
        torch.profiler.profile() as profiler,
        kprof.instrument(model, sink="torch.profiler"),
        kprof.section("eager"),
    ):
        model(torch.ones(1, 4))
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    first = min((event for event in events if event["name"] == "aten::linear"), key=lambda event: event["ts"])
    around = [
        e for e in events if e.get("cat") == "user_annotation" and e["ts"] <= first["ts"] < e["ts"] + e["dur"]
    ]
    assert {event["name"] for event in around} == {"eager", "m:0", "m:0.attn", "c:attention", "m:0.attn.proj"}


def test_nvtx_gets_balanced_ranges_and_braces_stay_text(monkeypatch):
    calls, block = [], Block()
    monkeypatch.setattr("torch.cuda.nvtx.range_push", calls.append)
    monkeypatch.setattr("torch.cuda.nvtx.range_pop", lambda: calls.append("pop"))
    with kprof.instrument(block, stages={"{odd}": "attn"}, kinds={"attention": "attn"}, sink="nvtx"):
        block.run(1)
    assert calls == ["m:{odd}", "c:attention", "pop", "pop"]
