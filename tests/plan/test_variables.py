"""Which environment variables count, and the `env` key."""

import pytest

from kprof.errors import ConfigError
from kprof.plan.config import load_config
from kprof.plan.variables import speed_variables
from kprof.redaction import may_be_secret

COUNTED = """
TORCH_CUDNN_V8_API_DISABLED PYTORCH_CUDA_ALLOC_CONF TORCHINDUCTOR_MAX_AUTOTUNE ATEN_CPU_CAPABILITY
OMP_PROC_BIND GOMP_SPINCOUNT KMP_AFFINITY MKL_ENABLE_INSTRUCTIONS ONEDNN_MAX_CPU_ISA
DNNL_DEFAULT_FPMATH_MODE CUDA_LAUNCH_BLOCKING CUBLAS_WORKSPACE_CONFIG NVIDIA_TF32_OVERRIDE
HIP_FORCE_DEV_KERNARG HSA_OVERRIDE_GFX_VERSION ROCBLAS_USE_HIPBLASLT TRITON_F32_DEFAULT TRITON_PTXAS_PATH
MLX_DISABLE_COMPILE GGML_CUDA_NO_PINNED LD_PRELOAD
"""
NOT_COUNTED = """
PATH HF_TOKEN TORCH_HUB_TOKEN TRITON_API_KEY CUDA_LICENSE_SECRET MLX_Password TORCHINDUCTOR_REDIS_URL
TRITON_CACHE_DIR TORCH_HOME CUDA_VISIBLE_DEVICES OMP_NUM_THREADS
"""


def test_those_that_change_speed_count_and_none_that_may_be_secret():
    environ = dict.fromkeys([*COUNTED.split(), *NOT_COUNTED.split()], "1")
    assert list(speed_variables(environ)) == sorted(COUNTED.split())


def test_a_secret_goes_by_whole_words():
    names = [
        "GH_PAT",
        "DB_PWD",
        "hub_token",
        "X_AUTH_HEADER",
        "MAX_TOKENS",
        "TOKENIZERS_PARALLELISM",
        "NUM_KEY_HEADS",
        "MY_PATH",
    ]
    assert list(filter(may_be_secret, names)) == names[:4]


def config(tmp_path, env, more=""):
    path = tmp_path / "c.yaml"
    path.write_text(f"experiments:\n- name: a\n  kind: llm\n  model: o/m\n{more}  env: {env}\n")
    return load_config(path)


@pytest.mark.parametrize(
    ("env", "more"),
    [
        ("{my_key: hunter2, MODE: 1}", ""),
        ("\n    my_key: |-\n      hunter2\n    MODE: 1", ""),
        ("{<<: {my_key: 'hunter2'}, MODE: 1}", ""),
    ],
)
def test_a_secret_in_env_reaches_the_job_and_nothing_that_is_stored(tmp_path, env, more):
    found = config(tmp_path, env, more)
    [job] = found.jobs
    assert job.settings.env == {"my_key": "hunter2", "MODE": "1"}
    assert "hunter2" not in found.text + job.settings.model_dump_json()
    assert "MODE: 1" in found.text


def test_a_thread_count_in_env_is_the_jobs(tmp_path):
    assert config(tmp_path, "{OMP_NUM_THREADS: 3}").jobs[0].settings.threads == 3


@pytest.mark.parametrize(
    ("env", "more", "words"),
    [
        ("{A: yes}", "", "put it in quotes"),
        ("{A=B: 1}", "", "cannot be set"),
        ("{CUDA_VISIBLE_DEVICES: 1}", "", "choose one with `device`"),
        ("{MKL_NUM_THREADS: 1}", "  threads: 2\n", "set only `threads`"),
    ],
)
def test_what_would_mislead_is_refused(tmp_path, env, more, words):
    with pytest.raises(ConfigError, match=words):
        config(tmp_path, env, more)
