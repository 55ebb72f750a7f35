"""The environment variables that can change a time, and the `env` key that sets them for one experiment."""

import os
import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, PlainSerializer, WithJsonSchema

from kprof.redaction import MASK, may_be_secret, redact

# kprof sets these from a job's `threads`.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_CHANGE_SPEED = re.compile(
    "(PY)?TORCH|ATEN_|C10_|THP_MEM_|LD_PRELOAD$|MALLOC_"
    "|G?OMP_|KMP_|MKL|OPENBLAS_|(ONE)?DNNL?_|LRU_CACHE_CAPACITY$"
    "|CUDA_|CUBLAS|CUDNN_|NVIDIA_TF32_"
    "|ROC(M|R|BLAS)?_|HIP(BLAS(LT)?)?_|HSA_|AMD(GCN)?_|MIOPEN_|GPU_MAX_HW_QUEUES$|DISABLE_ADDMM_"
    "|TRITON_|PTXAS_|DISABLE_(LLVM_OPT|PTXAS_OPT|MMA_)|MLX_|MTL_|GGML_"
    r"|LLAMA_(\w+_DISABLE$|MOE_)"
)
_DO_NOT = re.compile(
    r"(_DIR|_DIRECTORY|_HOME|CACHE_PATH|_URL|_URI|_HOST|_ENDPOINT)$"  # Places, which may differ by job.
    r"|_VISIBLE_DEVICES$"  # Part of the machine's identity, and a scheduler's to set.
    r"|^KMP_(DUPLICATE_LIB_OK|INIT_AT_FORK)$"  # Libraries set these when they are imported.
)


def speed_variables(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {
        name: redact(value)
        for name, value in sorted(environ.items())
        if _CHANGE_SPEED.match(name)
        and not (_DO_NOT.search(name) or may_be_secret(name) or name in THREAD_VARIABLES)
    }


def without_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: MASK if may_be_secret(name) else value for name, value in variables.items()}


def _as_text(value: object) -> object:
    if isinstance(value, bool):  # YAML reads `yes`, `on` and `TRUE` alike, and libraries do not.
        raise ValueError("put it in quotes, spelt as the library expects it")
    return str(value) if isinstance(value, int | float) else value


def _checked(variables: dict[str, str]) -> dict[str, str]:
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
            raise ValueError(
                f"{name!r} cannot be set: a name takes letters, digits and _, and a value no NUL"
            )
        if name.endswith("_VISIBLE_DEVICES"):
            raise ValueError(f"{name} would hide which GPU the job ran on: choose one with `device`")
    return variables


Variables = Annotated[
    dict[str, Annotated[str, BeforeValidator(_as_text), WithJsonSchema({"type": ["string", "number"]})]],
    AfterValidator(_checked),
    PlainSerializer(without_secrets, when_used="json"),
]
