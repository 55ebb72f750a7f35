"""Tells an op's class from its name, and from that of its kernel."""

import re
from functools import lru_cache

# Inductor names a kernel after all that went into it, also the ops whose inputs it only prepares.
_FUSED = r"^(triton|cpp)_(\w+_)?fused\w*?"
_MATMUL = r"(?<![a-z])(add|b|badd|addb)?mm(?![a-z])"

# The first match wins. Case does not matter.
RULES = (
    ("attention", r"^triton_tem_\w*attention"),
    ("moe", r"^triton_tem_\w*grouped_mm"),
    ("gemm", r"^triton_tem_|^triton_red_\w*_b?mm(_|\b)(?!fallback)"),
    ("norm", rf"{_FUSED}(rsqrt|_norm)"),
    ("attention", rf"{_FUSED}(index_copy|scaled_dot_product)"),
    ("reduce", rf"{_FUSED}_(softmax|sum|mean|argmax|amax)(_|\b)|^triton_(red|per)_"),
    ("elementwise", _FUSED),
    ("communication", r"[nr]ccl|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all"),
    ("moe", r"moe|grouped_?(mm|gemm)|GroupProblemShape|matmul_(ogs|scatter)|routing|topk|histc|::sort"),
    ("attention", r"attention|attn|fmha|flash|sdpa|kv_?cache|reshape_and_cache|index_copy|reduce_segments"),
    ("conv", r"conv(olution|\dd|_)|fprop"),
    ("gemm", rf"gemm|gemv|^Cijk_|nvjet|matmul|splitKreduce|aten::linear|{_MATMUL}"),
    ("norm", r"(rms|layer|group|batch)_?norm"),
    ("reduce", r"reduce_kernel|softmax|aten::(sum|cumsum|mean|a?max|argmax|all|any)\b"),
    (
        "elementwise",
        r"elementwise|act_and_mul|rotary|CatArray|aten::(add|mul|cat|copy_|to|clone|silu|gelu)\b",
    ),
)


@lru_cache(10_000)
def op_class(op: str, kernel: str | None = None) -> str:
    """`op` is the operator, or where that is not known the kernel's short name."""
    text = f"{op} {kernel or ''}"
    return next((name for name, pattern in RULES if re.search(pattern, text, re.IGNORECASE)), "other")
