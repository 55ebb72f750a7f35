"""The section of a sweep and the files that it hands over, from records with round figures."""

import itertools
import json
import math

import pytest

from kprof.hardware.gpus import TARGETS, of_architecture
from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.final import run_final
from kprof.pipeline.aggregate import Expected, aggregate
from kprof.records.machine import DeviceInfo
from kprof.records.result import Result
from kprof.records.timing import Timing
from kprof.report.page import render
from kprof.tuning.configs import ConfigRow, config_label
from tests.records.samples import HOST, MOMENT
from tests.report.pages import open_page, part

H200 = DeviceInfo(id="cuda:0", name="NVIDIA H200 NVL", architecture="sm_90")
SPACE = {
    "BLOCK_SIZE_M": [16, 32, 64, 128],
    "BLOCK_SIZE_N": [64, 128, 256],
    "BLOCK_SIZE_K": [64],
    "GROUP_SIZE_M": [1],
    "num_warps": [4, 8],
    "num_stages": [3],
}
CONFIGS = [dict(zip(SPACE, values, strict=True)) for values in itertools.product(*SPACE.values())]


def moe_ms(config, tokens):
    """Fastest with as many rows as tokens and 128 columns. Each doubling away from that costs a quarter."""
    away = abs(math.log2(config["BLOCK_SIZE_M"] / tokens)) + abs(math.log2(config["BLOCK_SIZE_N"] / 128))
    return 1 + away / 4 + (config["num_warps"] == 8) / 1000


class Replay:
    def __init__(self, tokens, others):
        self.tokens, self.others = tokens, others

    def ask(self, method, configs, extra_s):
        times = {config_label(config): moe_ms(config, self.tokens) for config in configs} | {"reference": 8}
        times |= self.others
        return [Timing(phase=phase, samples_ms=[ms] * 6) for phase, ms in times.items()], []


def moe_result(tokens, timed=True, limits=(49152, 232448), default_ms=None, vllm_ms=None):
    rows = []
    for config in CONFIGS:
        shared_bytes = 256 * (config["BLOCK_SIZE_M"] + config["BLOCK_SIZE_N"])
        rows.append(ConfigRow(config=config, outcome="fits", evidence="compiled", shared_bytes=shared_bytes))
        if timed:
            figures = {"registers": 96, "spill_bytes": 0, "occupancy": 0.25, "occupancy_limit": "registers"}
            time = {"outcome": "measured", "evidence": "measured", "median_ms": moe_ms(config, tokens)}
            rows[-1] = rows[-1].model_copy(update=figures | time)
    facts = SweepFacts(
        kernel="fused_moe",
        target=of_architecture("sm_90", name=H200.name, present=True) if timed else TARGETS["bi-v100"],
        shape={"tokens": tokens, "experts": 128, "expert_size": 384, "dtype": "bfloat16"},
        space=SPACE,
        valid_configs=len(rows),
        default=CONFIGS[0],
        flops=10**11,
        bytes=10**9,
        shared_limits=limits,
        screening="early",
        rows=[row.under(limits[-1]) for row in rows],
        default_row=rows[0] if timed else None,
    )
    others = {"vLLM": vllm_ms} if vllm_ms else {}
    if default_ms:
        facts.default = CONFIGS[0] | {"num_stages": 2}
        facts.default_row = ConfigRow(config=facts.default, outcome="measured", median_ms=default_ms)
        others[config_label(facts.default)] = default_ms
    timings, _ = run_final(facts, Replay(tokens, others))
    provenance = {
        "fingerprint": "0",
        "command": "c",
        "host": HOST,
        "threads": 1,
        "duration_s": 1,
        "settings": {},
    }
    return Result(
        facts=facts,
        timings=timings,
        kind="sweep",
        status="ok",
        device=H200,
        versions={"triton": "3.7.1"},
        finished_at=MOMENT,
        **provenance,
    )


def rendered(folder, *results):
    jobs = []
    for number, result in enumerate(results):
        result.write(path := folder / f"{number}.json")
        jobs.append(Expected("moe", f"moe[tokens={result.facts.shape['tokens']}]", "sweep", {}, path))
    aggregate(folder / "reports", jobs, {}, "config.yaml", "", "snakemake report")
    render(folder / "reports")
    return folder / "reports"


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    return rendered(tmp_path_factory.mktemp("timed"), *(moe_result(tokens) for tokens in (128, 32, 64)))


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (380, "dark")])
def test_findings_of_a_timed_sweep(browser, timed, width, scheme):
    said = open_page(browser, timed, width, scheme).locator(".finding").first.inner_text()
    assert "2 tie for fastest, among them BLOCK_SIZE_M=128 BLOCK_SIZE_N=128" in said
    assert "at 1.00 ms: 2.00\N{MULTIPLICATION SIGN} the speed of the default" in said
    assert "8.00\N{MULTIPLICATION SIGN} the speed of the PyTorch reference" in said
    assert "A limit of 49,152 bytes, in place of 232,448, rules out 10 configs" in said
    assert "single config over 3 shapes is BLOCK_SIZE_M=64 BLOCK_SIZE_N=128" in said
    assert "at worst it takes 25% longer" in said


def test_the_winner_stands_beside_the_findings(tmp_path):
    result = moe_result(32)
    result.timings.reverse()
    winner = config_label(result.facts.finalists()[0].config)
    assert f"<b>{winner} 1.00 ms</b>" in (rendered(tmp_path, result) / "report.html").read_text()


def test_the_gain_is_over_the_fastest_that_pytorch_offers(tmp_path):
    result = moe_result(32)
    result.timings.append(Timing(phase="torch_best", samples_ms=[2] * 6))
    page = (rendered(tmp_path, result) / "report.html").read_text()
    assert "2.00\N{MULTIPLICATION SIGN} the speed of the fastest form in eager PyTorch, round by" in page
    assert "the PyTorch reference" not in page


def test_the_config_list_can_be_pasted(browser, timed):
    triton = pytest.importorskip("triton")
    text = part(open_page(browser, timed), "The fastest, for").locator("pre").inner_text()
    exec(text, names := {"triton": triton})
    assert len(names["configs"]) == 5
    assert names["configs"][0].all_kwargs().items() >= CONFIGS[-4].items()


def test_one_tuned_file_holds_every_token_count_and_nothing_else(timed):
    tuned, side, sglang, _ = sorted(timed.glob("tuned/*/configs/triton_3_7_1/*"))
    assert tuned.name == "E=128,N=384,device_name=NVIDIA_H200.json"
    assert sglang.name == "E=128,N=384,device_name=NVIDIA_H200_NVL.json"
    assert sglang.read_text() == tuned.read_text()
    body = json.loads(tuned.read_text())
    assert {tokens: config["BLOCK_SIZE_M"] for tokens, config in body.items()} == {
        "32": 32,
        "64": 64,
        "128": 128,
    }
    assert all(config.keys() == SPACE.keys() for config in body.values())
    assert json.loads(side.read_text())["kernel"] == "fused_moe"
    assert json.loads(side.read_text())["warnings"] == []
    assert not json.loads(side.read_text())["servers"]["vLLM"]["ready"]


def test_a_default_outside_the_space_that_is_no_slower_is_warned_of(browser, tmp_path):
    results = [
        moe_result(32, default_ms=0.5),
        moe_result(64, default_ms=1.001),
        moe_result(128, default_ms=2, vllm_ms=0.9),
    ]
    assert [result.facts.default_row.rank for result in results] == [1, 1, 6]
    assert [result.facts.finalists()[0].rank for result in results] == [1, 1, 1]
    reports = rendered(tmp_path, *results)
    page = open_page(browser, reports)
    said = " ".join(page.locator(".finding").all_inner_texts())
    assert "The default config, which is not in space, is faster" in said
    assert "The default config is as fast" in said
    warnings = [
        "At tokens=32, the default config is faster than the config in this file.",
        "At tokens=64, the default config is as fast as the config in this file.",
        "At tokens=128, 'vLLM' is faster than the config in this file.",
    ]
    assert part(page, "Tuned MoE file").locator(".warnings li").all_text_contents() == warnings
    assert json.loads(next(reports.rglob("*.provenance.json")).read_text())["warnings"] == warnings


def test_a_dtype_that_the_servers_do_not_name_gets_no_file(tmp_path):
    results = [moe_result(32), moe_result(64)]
    for result, dtype in zip(results, ("torch.float8_e4m3fn", "float32"), strict=True):
        result.facts.shape["dtype"], result.device = dtype, H200.model_copy(update={"name": "NVIDIA H200"})
    reports = rendered(tmp_path, *results)
    assert [path.name for path in reports.rglob("E=*") if "provenance" not in path.name] == [
        "E=128,N=384,device_name=NVIDIA_H200,dtype=float32.json"
    ]
    assert "No tuned file was written" in (reports / "report.html").read_text()


def test_without_times_there_is_no_winner_and_no_tuned_file(browser, tmp_path):
    rendered(tmp_path, moe_result(32))
    reports = rendered(tmp_path, moe_result(32, timed=False, limits=[49152]))
    page = open_page(browser, reports)
    said = page.locator(".finding").inner_text()
    assert "10 of 24 configs of fused_moe cannot run on bi-v100: each needs more shared memory" in said
    assert "than a block may have, which is 49,152 bytes (modelled" in said
    assert "no winner" in said
    assert "fastest" not in said
    assert not (reports / "tuned").exists()


def test_a_users_names_stay_text(browser, tmp_path):
    hostile = "<img src=x>$\\frac{$</svg>"
    result = moe_result(32, timed=False, limits=[49152])
    facts = result.facts
    facts.kernel, facts.space = hostile, {hostile: [hostile, 2]}
    facts.rows = [ConfigRow(config={hostile: v}, outcome="fits", reason=hostile) for v in (hostile, 2)]
    facts.valid_configs = 2
    page = open_page(browser, rendered(tmp_path, result))
    assert page.locator("img").count() == 0
    assert hostile in page.locator("svg text").all_text_contents()
