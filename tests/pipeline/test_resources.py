from pathlib import Path

from kprof.kinds.llm.settings import LlmSettings
from kprof.pipeline.resources import Need, estimate, request
from kprof.plan.machines import Machine
from kprof.plan.task import Task
from kprof.records.manifest import Manifest


def need(weight_bytes, **settings):
    settings = LlmSettings.model_validate({"model": "a/b", **settings}, context={"folder": Path()})
    manifest = Manifest(location="a/b", commit="1", files={"model.safetensors": weight_bytes})
    return estimate(
        Task("llm", settings, "", "", Path("results/profile/0.json"), {}, 1, None, (manifest,)), 1
    )


def test_memory_follows_the_weights_and_time_the_sampling():
    assert need(16 * 10**9).memory_mb - need(10**9).memory_mb > 2 * 15_000  # Room to load them as float32.
    assert need(10**9, repeats=5, max_seconds=600).minutes > 5 * 2 * 10


def test_a_retry_doubles_both_but_asks_for_no_more_than_the_node_has():
    asked = [request(Machine(), True, Need(10_000, 7), attempt, node_mb=40_000) for attempt in (1, 2, 3)]
    assert [(one["mem_mb"], one["runtime"]) for one in asked] == [(10_000, 7), (20_000, 14), (36_000, 28)]


def test_a_model_of_unknown_size_gets_half_of_a_node_that_it_has_to_itself():
    def asked(machine, **settings):
        return request(machine, True, need(0, **settings), 1, node_mb=1_000_000)["mem_mb"]

    assert asked(Machine(), weights="random") == 500_000
    assert asked(Machine()) == asked(Machine(exclusive=False), weights="random") == 4000
    assert asked(Machine(memory_gb=9), weights="random") == 9000


def test_the_machine_decides_where_and_for_whom():
    machine = Machine(partition="gpu", gpu="h100", cpu_partition="cpu", qos="high", memory_gb=3, minutes=9)
    timed, untimed = (request(machine, timed, Need(1, 1), 1) for timed in (True, False))
    assert (
        timed.items()
        >= {"slurm_partition": "gpu", "gres": "gpu:h100:1", "slurm_extra": "--exclusive"}.items()
    )
    assert untimed.items() >= {"slurm_partition": "cpu", "qos": "high", "mem_mb": 3000, "runtime": 9}.items()
    assert not {"gres", "slurm_extra"} & untimed.keys()
    assert request(Machine(exclusive=False), True, Need(1, 1), 1)["slurm_extra"] is None
