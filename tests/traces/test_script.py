"""A script that is run under the profiler as it is."""

import pytest

from kprof.errors import KprofError
from kprof.kinds.trace.run import import_file
from kprof.traces.script import script_trace
from tests.traces.files import classes

pytest.importorskip("torch")

SCRIPT = """
import sys, torch
from sizes import WIDTH

class TinyMLP(torch.nn.Linear):
    pass

if __name__ == "__main__":
    device = sys.argv[2]
    model, x = TinyMLP(WIDTH, WIDTH, bias=False, device=device), torch.ones(8, WIDTH, device=device)
    with torch.no_grad():
        for _ in range(3):
            print(model(x).shape)
        if device == "cuda":
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                model(x)
            graph.replay()
    sys.exit(0)
"""


def profiled(folder, device):
    (folder / "sizes.py").write_text("WIDTH = 64")
    (folder / "run.py").write_text(SCRIPT)
    with script_trace(folder / "run.py", ["--device", device]) as file:
        return import_file(file)


def test_a_script_gets_its_arguments_and_its_calls_become_steps(tmp_path, capfd):
    result = profiled(tmp_path, "cpu")
    main = result.facts.main_phase
    assert (classes(result)["gemm"].flops, main.phase, main.runs) == (3 * 2 * 8 * 64 * 64, "step", 3)
    assert main.by_kind[0].name == "ffn"
    assert not capfd.readouterr().out


def test_a_script_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(KprofError, match="there is no script"), script_trace(tmp_path / "none.py", []):
        pass


@pytest.mark.gpu
def test_on_a_gpu_its_graph_has_the_shapes_of_its_capture(tmp_path):
    result = profiled(tmp_path, "cuda")
    assert (result.facts.host_only, result.facts.replays, result.facts.launch_coverage) == (False, 1, 1)
    assert classes(result)["gemm"].flops == 4 * 2 * 8 * 64 * 64
