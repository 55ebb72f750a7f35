"""Tuned files, read by the rules of vLLM 0.35's and SGLang 1.0's own loaders."""

import json
import os
import subprocess
import sys

import pytest

from kprof.kinds.sweep.facts import Shipped
from kprof.kinds.sweep.final import run_final
from kprof.kinds.sweep.servers import file_name, served_op
from kprof.kinds.sweep.shipped import shipped_files
from kprof.kinds.sweep.tuned import COVERING_TOKENS, report_files
from kprof.kinds.sweep.tuned_section import tuned_file_section
from kprof.records.machine import DeviceInfo
from kprof.records.run import Entry, JobView
from tests.kinds.sweep.test_section import CONFIGS, H200, SPACE, Replay, moe_result

MOE = {"experts": 128, "expert_size": 384, "dtype": "bfloat16"}
BLOCKS = {"block_n": 128, "block_k": 128}
DENSE = {"output_size": 4608, "input_size": 7168, "dtype": "bfloat16", **BLOCKS}
SGLANG_MOE = "sglang/srt/layers/moe/moe_runner/triton_utils/configs"
VLLM_MOE = "vllm/model_executor/layers/fused_moe/configs"


def quantised(quantisation, scales, **more):
    return MOE | BLOCKS | {"quantisation": quantisation, "scales": scales} | more


def sweeps(shape, counts=COVERING_TOKENS):
    results = [moe_result(tokens) for tokens in counts]
    for result in results:
        result.facts.shape = {"tokens": result.facts.shape["tokens"], **shape}
    return results


def written(folder, results, leader=0):
    """Writes the files, and returns the section."""
    entries = [
        Entry(experiment="e", job=f"j{n}", kind="sweep", axes={}, status="ok") for n in range(len(results))
    ]
    job = JobView(entries[leader], results[leader], {}, folder, list(zip(entries, results, strict=True)))
    for name, text in report_files(job).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return tuned_file_section(job)


def config_at(path, tokens):
    """Every key must be a token count, and every entry a set of the kernel's arguments."""
    body = {int(count): config for count, config in json.loads(path.read_text()).items()}
    assert all(config.keys() >= SPACE.keys() for config in body.values())
    return body[min(body, key=lambda count: abs(count - tokens))]


def install(folder, monkeypatch, files):
    for package in ("vllm", "sglang"):
        (folder / package).mkdir(parents=True)
        (folder / package / "__init__.py").write_text("raise SystemExit('the server was imported')")
    for name, body in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(body))
    monkeypatch.syspath_prepend(folder)


def with_shipped(results):
    for result in results:
        facts = result.facts
        facts.shipped = list(shipped_files(facts, H200))
        for each in facts.shipped:
            each.row = next((row for row in facts.rows if row.config == each.config), None)
        result.timings, _ = run_final(facts, Replay(facts.shape["tokens"], {}))
    return results


@pytest.mark.parametrize(
    ("shape", "vllm", "sglang"),
    [
        (MOE, "", ""),
        (quantised("fp8_w8a8", "tensor"), ",dtype=fp8_w8a8", ",dtype=fp8_w8a8"),
        (quantised("fp8_w8a8", "channel"), ",dtype=fp8_w8a8", ",dtype=fp8_w8a8,per_channel_quant=True"),
        (
            quantised("fp8_w8a8", "block"),
            ",dtype=fp8_w8a8,block_shape=[128,128]",
            ",dtype=fp8_w8a8,block_shape=[128, 128]",
        ),
        (quantised("int8_w8a8", "channel"), "", ",dtype=int8_w8a8,per_channel_quant=True"),
        (
            quantised("int8_w8a8", "block"),
            ",block_shape=[128,128]",
            ",dtype=int8_w8a8,block_shape=[128, 128]",
        ),
        (quantised("int8_w8a16", "channel"), ",dtype=int8_w8a16", ",dtype=int8_w8a16"),
    ],
)
def test_each_server_finds_its_file_after_the_commands_shown(tmp_path, monkeypatch, shape, vllm, sglang):
    install(tmp_path / "site", monkeypatch, {f"{SGLANG_MOE}/triton_3_1_0/another model.json": {}})
    (tmp_path / "site/triton.py").write_text("__version__ = '3.9.0'")
    section = written(tmp_path / "it's here", sweeps(shape))
    assert "not ready" not in section.findings[0].text
    script = (
        f'set -e\n{section.blocks[0].code}\necho "$VLLM_TUNED_CONFIG_FOLDER"; echo "$SGLANG_MOE_CONFIG_DIR"'
    )
    python = f'python() {{ "{sys.executable}" -S "$@"; }}\n'
    env = {"PATH": os.defpath, "PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output(["bash", "-c", python + script], cwd=tmp_path, env=env, text=True)
    flat, root = (tmp_path / line for line in printed.splitlines())
    for path in (
        flat / f"E=128,N=384,device_name=NVIDIA_H200{vllm}.json",
        root / f"configs/triton_3_9_0/E=128,N=384,device_name=NVIDIA_H200_NVL{sglang}.json",
    ):
        assert [config_at(path, tokens)["BLOCK_SIZE_M"] for tokens in (2, 70, 9000)] == [16, 64, 128]
    assert (root / "configs/triton_3_1_0/another model.json").exists()
    assert (flat.name == "vllm") == (",dtype=int8_w8a8" in sglang or "channel" in sglang)


def test_dense_files_go_into_the_packages_and_need_a_flag(tmp_path):
    section = written(tmp_path, sweeps(DENSE | {"quantisation": "fp8_w8a8"}))
    for block in ("[128,128]", "[128, 128]"):
        name = f"N=4608,K=7168,device_name=NVIDIA_H200_NVL,dtype=fp8_w8a8,block_shape={block}.json"
        (path,) = (path for path in tmp_path.rglob("N=*") if path.name == name)
        assert config_at(path, 64)["BLOCK_SIZE_M"] == 64
    assert "--linear-backend triton" in section.findings[0].next_step
    assert 'kernels/ops/gemm/configs"' in section.blocks[0].code


def test_vllm_needs_a_flag_for_16_bits_and_none_for_block_fp8_on_hopper(tmp_path):
    assert "--moe-backend triton" in written(tmp_path, sweeps(MOE)).findings[0].next_step
    assert "vLLM" not in written(tmp_path, sweeps(quantised("fp8_w8a8", "block"))).findings[0].next_step


@pytest.mark.parametrize(
    ("name", "architecture", "gib", "vllm", "sglang"),
    [
        ("AMD Instinct MI300X VF", "gfx942", 192, "AMD_Instinct_MI300X", "AMD_Instinct_MI300X_VF"),
        ("AMD Radeon Graphics", "gfx942", 256, "AMD_Instinct_MI325X", "AMD_Radeon_Graphics"),
        ("", "gfx942", 192, "AMD_Instinct_MI300X", ""),
        ("AMD Radeon AI PRO R9700", "gfx1201", 32, "AMD_Radeon_R9700", "AMD_Radeon_AI_PRO_R9700"),
        ("NVIDIA GH200 480GB", "sm_90", 96, "NVIDIA_GH200_480GB", "NVIDIA_GH200_480GB"),
    ],
)
def test_a_gpu_is_named_as_each_server_names_it(name, architecture, gib, vllm, sglang):
    device = DeviceInfo(id="cuda:0", name=name, architecture=architecture, memory_bytes=gib * 2**30)
    names = [
        file_name(server, served_op(MOE | {"tokens": 1}, SPACE), device) for server in ("vLLM", "SGLang")
    ]
    assert names == [f"E=128,N=384,device_name={each}.json" for each in (vllm, sglang)]


@pytest.mark.parametrize(
    ("counts", "gap"),
    [([32], "above 32"), ([1024, 4096], "below 1024"), ([1, 4, 4096], "between 4 and 4096")],
)
def test_a_file_that_covers_too_little_is_not_ready(tmp_path, counts, gap):
    section = written(tmp_path, sweeps(MOE, counts))
    assert f"is not ready for vLLM: it has no token count {gap}" in section.findings[0].text
    assert "export" not in section.blocks[0].code


def test_a_winner_replaces_a_shipped_config_only_where_it_beat_it(tmp_path, monkeypatch):
    slow, best_at_64, name = CONFIGS[0], CONFIGS[14], "E=128,N=384,device_name=NVIDIA_H200"
    with_tma = slow | {"USE_TMA": True}
    shipped = {
        f"{VLLM_MOE}/{name}.json": {"triton_version": "3.5", 32: slow, 64: best_at_64, 4096: slow},
        f"{SGLANG_MOE}/triton_3_10_0/{name}_NVL.json": {1: with_tma},
        f"{SGLANG_MOE}/triton_3_9_0/{name}_NVL.json": {1: slow},
    }
    install(tmp_path / "site", monkeypatch, shipped)
    section = written(tmp_path, with_shipped(sweeps(MOE, [32, 64])))
    assert f"`{name}.json` is ready for vLLM" in section.findings[0].text
    assert "not ready for SGLang: no winner was shown to be faster" in section.findings[0].text
    assert "whose config stays at tokens=64" in section.blocks[0].note
    (path,) = tmp_path.glob(f"tuned/**/{name}.json")
    assert [config_at(path, tokens) for tokens in (32, 64, 5000)] == [CONFIGS[8], best_at_64, slow]


def test_files_of_one_name_and_two_bodies_are_kept_apart(tmp_path):
    results = sweeps(MOE)
    for result in results:
        result.device = H200.model_copy(update={"name": "NVIDIA H200"})
        result.facts.shipped = [Shipped(server="vLLM", body={9000: CONFIGS[0]}, config=None)]
    written(tmp_path, results)
    bodies = {path.parent.name: json.loads(path.read_text()) for path in tmp_path.rglob("*H200.json")}
    assert ("9000" in bodies["vllm"], "9000" in bodies["triton_3_7_1"]) == (True, False)


def test_a_down_file_has_the_rows_of_the_main_file(tmp_path):
    main, down = (
        sweeps(quantised("fp8_w8a8", "block")),
        sweeps(quantised("fp8_w8a8", "block", projection="down")),
    )
    assert "not ready for SGLang: it must have" in written(tmp_path / "alone", down).findings[0].text
    down[3].facts.rows = moe_result(16).facts.rows
    down[3].timings = moe_result(16).timings
    assert "is ready for SGLang" in written(tmp_path, main + down, len(main)).findings[0].text
    (path,) = tmp_path.glob("tuned/**/*_down.json")
    assert path.name.endswith("_NVL,dtype=fp8_w8a8,block_shape=[128, 128]_down.json")
    assert config_at(path, 64)["BLOCK_SIZE_M"] == 64


def test_a_step_that_would_take_the_wrong_scales_is_not_ready(tmp_path):
    section = written(tmp_path, sweeps(quantised("fp8_w8a8", "block", block_k=32)))
    assert "wrong scales" in section.findings[0].text
