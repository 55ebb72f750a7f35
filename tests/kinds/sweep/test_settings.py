import json
from pathlib import Path

import pytest

from kprof.errors import ConfigError, KprofError
from kprof.isolate import Worker
from kprof.plan.config import load_config
from kprof.plan.user_code import UserObject
from tests.project import ROOT


@pytest.fixture
def jobs(tmp_path):
    def load(**values):
        experiment = {"name": "s", "kind": "sweep", "kernel": "flash_attention", **values}
        experiment = {key: value for key, value in experiment.items() if value is not None}
        (tmp_path / "config.yaml").write_text(json.dumps({"experiments": [experiment]}))
        return load_config(tmp_path / "config.yaml").jobs

    return load


def test_all_gives_each_kernel_the_keys_that_it_has(jobs):
    found = jobs(kernel="all", shape={"heads": [8, 16]}, space={"BLOCK_M": 64, "num_warps": [4]})
    assert [job.label for job in found] == [
        "s[kernel=flash_attention,heads=8]",
        "s[kernel=flash_attention,heads=16]",
        "s[kernel=prefix_prefill,heads=8]",
        "s[kernel=prefix_prefill,heads=16]",
        "s[kernel=fused_moe]",
        "s[kernel=masked_softmax]",
        "s[kernel=cifg]",
        "s[kernel=moe_dispatch]",
        "s[kernel=cross_attention,heads=8]",
        "s[kernel=cross_attention,heads=16]",
    ]
    assert found[4].settings.space == {"num_warps": [4]}


def test_each_target_is_a_job(jobs):
    assert [job.settings.target for job in jobs(target=["H100", "RTX 4090"])] == ["h100", "rtx4090"]


def test_limits_written_in_the_config(jobs):
    written = {"name": "next", "architecture": "sm_90", "shared_bytes": "64k"}
    for job in (jobs(target=written)[0], jobs(target=["h100", written])[1]):
        target = job.settings.named_target()
        assert (target.name, target.architecture, target.shared_bytes) == ("next", "sm_90", 65536)


@pytest.mark.parametrize(("architecture", "warp_size"), [("sm_110", 32), ("gfx908", 64), ("gfx1151", 32)])
def test_any_architecture_is_a_target_given_its_limits(jobs, architecture, warp_size):
    (job,) = jobs(target={"name": "next", "architecture": architecture, "shared_bytes": "64k"})
    target = job.settings.named_target()
    assert (target.architecture, target.shared_bytes, target.warp_size) == (architecture, 65536, warp_size)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"kernel": "flash_atention"}, "kernel.*Did you mean 'flash_attention'"),
        ({"kernel": "mine.py:k"}, "there is no file .*mine.py"),
        ({"kernel": "mine.py"}, "expected file.py:object"),
        ({"target": "h1000"}, "target.*Did you mean 'h100'"),
        ({"target": {"name": "x", "architecture": "sm_9"}}, "Did you mean 'sm_90'"),
        ({"target": {"name": "x", "architecture": "sm_90", "shared": 1}}, "Did you mean 'shared_bytes'"),
        ({"target": {"name": "x", "architecture": "sm_110"}}, "limits of sm_110: add `shared_bytes`"),
        ({"target": {"name": "x"}}, "architecture.*is required"),
        ({"space": {"BLOCK_MM": [64]}}, "space.*Did you mean 'BLOCK_M'"),
        ({"kernel": "all", "space": {"BLOCK_Z": [64]}}, "no parameter 'BLOCK_Z'"),
        ({"space": {"BLOCK_M": [48]}}, "powers of two"),
        ({"space": {"BLOCK_M": []}}, "BLOCK_M.*at least 1"),
        ({"shape": {"head": 8}}, "Did you mean 'heads'"),
        ({"shape": {"tokens": 0}}, "positive whole number"),
        ({"shape": {"tokens": 8}, "tokens": 9}, "also set under `shape`"),
        ({"kernel": "masked_softmax", "shape": {"temperature": 0}}, "temperature takes a positive number"),
        ({"kernel": "cross_attention", "shape": {"scale": "big"}}, "scale takes a positive number"),
        ({"dtype": "int8"}, "not a dtype"),
        ({"script": "config.yaml"}, "one of `kernel` and `script`"),
        ({"kernel": None, "script": "config.yaml", "budget": 5}, "`budget` does not apply to a `script`"),
        ({"args": [1]}, "`args` applies to a `script`"),
        ({"shared_limit": [0]}, "shared_limit.*greater than 0"),
        ({"revision": "main"}, "revision.*`model`"),
    ],
)
def test_a_bad_config_fails_before_any_job(jobs, values, message):
    with pytest.raises(ConfigError, match=message):
        jobs(**values)


def test_a_users_file_depends_on_what_it_imports(tmp_path):
    files = {
        "mine.py": "import os, yaml, pydantic\nfrom ops.tiles import size\nimport kprof",
        "ops/__init__.py": "",
        "ops/tiles.py": "from . import base\nfrom .base import size",
        "ops/base.py": "def later():\n    import mine\nsize = 3",
        "ops/unused.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    user = UserObject.parse(f"{tmp_path}/mine.py:size")
    assert {str(path.relative_to(tmp_path)) for path in user.files()} == files.keys() - {"ops/unused.py"}
    assert user.libraries() == ["pydantic", "pyyaml"]
    with Worker() as worker:
        assert worker.call("kprof.plan.user_code:UserObject.load", user) == 3
        assert (
            worker.call("kprof.plan.user_code:UserObject.load", UserObject(tmp_path / "ops/tiles.py", "size"))
            == 3
        )


@pytest.mark.parametrize(
    ("text", "message"), [("kernal = 1", "Did you mean 'kernal'"), ("\n1 / 0", "line 2: ZeroDivisionError")]
)
def test_a_file_that_does_not_load_says_why(tmp_path: Path, text, message):
    (tmp_path / "mine.py").write_text(text)
    with Worker() as worker, pytest.raises(KprofError, match=message):
        worker.call("kprof.plan.user_code:UserObject.load", UserObject(tmp_path / "mine.py", "kernel"))


@pytest.mark.parametrize(("name", "count"), [("sweeps", 12), ("vllm_moe", 7)])
def test_the_examples_are_valid(name, count):
    assert len(load_config(ROOT / "config/examples" / f"{name}.yaml").jobs) == count
