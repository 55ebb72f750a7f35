"""The one table of rules that tell an op's class from the name of its operator or its kernel."""

import re
from collections.abc import Iterable
from functools import lru_cache

from kprof.errors import KprofError, nearest
from kprof.traces.kernel_names import bare_name, short_name

CLASSES = ("gemm", "attention", "moe", "conv", "norm", "elementwise", "reduce", "communication", "other")
Rules = tuple[tuple[str, str], ...]  # Each class with a regular expression.

# Inductor names a kernel after all that went into it, also the ops whose inputs it only prepares.
_FUSED = r"^(triton|cpp)_(\w+_)?fused\w*?"
POINTWISE = (
    "add|sub|rsub|mul|div|neg|abs|pow|sqrt|rsqrt|exp|log|log1p|sin|cos|tanh|erf|sigmoid|silu|gelu|relu|softplus|mish|"
    "leaky_relu|hardtanh|hardswish|clamp|clamp_min|clamp_max|where|masked_fill|addcmul|addcdiv|lerp|reciprocal|"
    "maximum|minimum|floor|ceil|round|remainder|floor_divide|eq|ne|lt|le|gt|ge|bitwise_\\w+?|logical_\\w+?|copy|fill|"
    "hardsigmoid|elu|prelu|square|exp2|expm1|log2|sign|nan_to_num|isnan|isinf|__i?(and|or|xor)__|"
    "relu6|clip|fmod|true_divide|atan2|xlogy|log_sigmoid(_forward)?"
)
_GEMM = r"gemm(?!(?-i:a))"  # Not Gemma, after which servers name norms.

# The first match wins. Case does not matter.
RULES: Rules = (
    # The many parameters in these names could spell anything
    ("gemm", r"^(Custom_)?Cijk_|^nvjet"),
    # DeepGEMM's namespace holds more than matmuls
    ("elementwise", r"deep_gemm::(transpose|pack)|(quant|_mul)\w*_deep_?gemm$"),
    ("attention", r"clean_logits"),
    # Named after the library whose inputs they prepare
    ("elementwise", r"marlin_repack|permute_cols|(^|::)scale_1x128|^_?tma_align"),
    ("moe", r"^deepep_\w+_triton_kernel"),
    # Inductor
    ("attention", r"^triton_(tem|per)_\w*(flex_(attention|decoding))|^triton_tem_\w*attention"),
    ("moe", r"^triton_tem_\w*grouped_mm"),
    ("conv", r"^triton_tem_(?!\w*mm(_|\b))\w*convolution"),
    ("gemm", r"^triton_tem_|^triton_red_\w*_b?mm(_|\b)(?!fallback)"),
    ("norm", rf"{_FUSED}(rsqrt|_norm)"),
    ("attention", rf"{_FUSED}(index_copy|scaled_dot_product)"),
    ("reduce", rf"{_FUSED}_(softmax|sum|mean|argmax|amax)(_|\b)|^triton_(red|per)_"),
    ("elementwise", rf"{_FUSED}|^triton_(poi|for)_"),
    # Tenstorrent's matmuls with a collective, and ops whose names would mislead the rules below
    ("gemm", r"^(AllGather\w*Matmul|Matmul\w*ReduceScatter)"),
    ("norm", r"^(Layer|RMS)Norm(Pre|Post)AllGather"),
    ("attention", r"(concat|create)_?(qkv)?_?heads|split_?(fused_?)?qkv"),
    ("reduce", r"top_?k_?(top_?p|sampling|mask|renorm)|top_?p_|sampling_?from|^sampling|gumbel"),
    ("elementwise", r"^aten::(convert|_?to\b|_to_copy)|^ConvertTo"),
    # NCCL, RCCL, oneCCL and HCCL; the servers' own collectives; DeepEP and MoRI
    ("communication", r"(?<![a-z])([nrhx]|one|ms)ccl|^hcom_|^(c10d|_c10d_functional|symm_mem|gloo):|nvshmem"),
    ("communication", r"all_?(reduce|gather|to_?all|broadcast)|all2all|reduce_?scatter|cross_device_reduce"),
    ("communication", r"deep_?ep|int(er|ra)node(_ll)?::|Ep(Dispatch|Combine)|moe_?(a2a|comm)|quick_?reduce"),
    ("communication", r"record_param_comms|PointToPoint|^k?userbuffers_|hybrid_ep::"),
    # Experts: Triton, CUTLASS, DeepGEMM, TensorRT-LLM, CK and AITER; and their routing
    ("moe", rf"moe|expert|group(ed)?_?(mm|{_GEMM}|matmul)|GroupProblemShape|m_grouped|SparseMatmul"),
    ("moe", r"GemmType\)[1-356]|GemmType::\w*Grouped|Grouped(WithOffset|Masked|Contiguous)Scheduler"),
    ("moe", r"^bmm_\w+_t\d+x\d+|matmul_(ogs|scatter)|^_p?_?matmul_[NT]{3}_"),
    ("moe", r"routing|topk_?(gating|softmax|sigmoid|forward)|grouped_?topk|group_idx_and_topk|bitmatrix"),
    ("moe", r"fused_(topk|gate)$|biased_topk|(pre|post)_reorder|src2dst|shuffle_?(Input)?Rows"),
    ("moe", r"compute_(problem_sizes|arg_sorts)|mm_ids_helper|compute_seg_indptr|shuffle_mul_sum"),
    ("moe", r"deepseek_v3_topk|topk_with_k2|noAux_?Tc|^_finalize_matmul|^batched_triton_kernel"),
    (
        "moe",
        r"expandInputRows|do(Gated)?ActivationKernel|computeStrides|_ep_(scatter|gather)|_reduce_grouped|histc",
    ),
    # FlashAttention, FlashInfer, cuDNN, CK, AITER, the servers' Triton kernels, and linear attention
    (
        "attention",
        r"attention|attn|fmha|(?<!d)flash(?!infer)|sdpa|(?<![a-z])(mha|mla|xqa|pa)(?![a-z])|_fa\d_C::",
    ),
    ("attention", r"(Batch|Single)(Prefill|Decode)|MergeStates?|merge_state|reduce_segments|prepare_varlen"),
    (
        "attention",
        r"^_fwd_(grouped_)?kernel(_stage\d\w*)?$|mqa_logits|delta_rule|^chunk_(fwd|scaled|local)|_w_u_",
    ),
    ("attention", r"^_fwd_(kernel_(unified|alibi)|(none_)?diag|kv_)|split_?kv|paged_decode|copy_blocks"),
    ("attention", r"^bwd_(kernel_d[kq]|preprocess)|(?<![a-z])(kda|gdn|gla|gqa)_(?!\w*(conv|norm))"),
    ("attention", r"ssm_scan|wkv\d|wy_repr|^seg_la_|qkvzba|gemm_softmax_gemm"),
    ("attention", r"^(fused_)?chunk_(\w+_)?(fwd|bwd)_(\w+_)?kernel|delta_?net(?!\w*(conv|norm))"),
    ("attention", r"selective_(scan|state)|^_(chunk_(scan|state|cumsum)|state_passing|bmm_chunk)"),
    ("attention", r"^(solve_tril|fused_recurrent)_|^merge_16x16_to|^sgl_kernel::fwd$|gather_(\w+_)?cache"),
    (
        "attention",
        r"kv_?(cache|buffer|indices)|_and_cache|ReshapeAndCache|(store|update|fill)_?cache|index_copy",
    ),
    # cuDNN and MIOpen, whose kernels may have `gemm` in their names
    (
        "conv",
        r"conv(olution|olve|\dd|_|new|$)|fprop|dgrad|wgrad|winograd|implicit_?gemm|^igemm_|(im|vol)2col|^Halo",
    ),
    (
        "conv",
        r"miopen\w*conv|nchwToNhwc|nhwcToNchw|AddPadding|_([sh]\d*|f?[\ds]+)cudnn_\d|^Im\dd2Col|^fft2d_",
    ),
    # cuBLAS, CUTLASS, DeepGEMM, Tensile, CK, AITER, and quantised matmuls
    ("gemm", rf"{_GEMM}|gemv|matmul|(split|stream)_?k(?!ernel)|aten::(einsum|(add)?mv|(tensor)?dot)$"),
    ("gemm", r"(^|::q?|_|::bi)linear(_\w+)?$|weight_only::|epilogue::impl"),
    (
        "gemm",
        r"(?<![a-z])(add|b|badd|addb)?mm(?![a-z])|marlin|machete|cublas|^dot_kernel|reduce_1Block|wvSplt",
    ),
    ("gemm", r"LLMM|matvec|mul_mat|lora_(shrink|expand)|[bs]gmv"),
    (
        "norm",
        r"(rms|layer|group|batch|instance|l2|qk)_?norm|RowwiseMoments|ComputeFusedParams|bn_(fw|bw)|::norm::",
    ),
    ("norm", r"gemma\d?_norm|^norm_f\d|(?<![a-z])ln_(fwd|bwd)_|fused_(add_)?rms_"),
    (
        "reduce",
        r"reduc(e|tion)|soft_?max|top_?k|sort|scan|cumsum|argm(ax|in)|(?<!token_)pool|Accumulation|(ro)?cub::|rocprim",
    ),
    ("reduce", r"aten::(sum|mean|a?max|a?min|all|any|var|std|prod|nonzero|multinomial|\w*norm|\w*loss\w*)$"),
    ("reduce", r"aten::(logsumexp|(var|std)_mean|cumprod|bincount|_?unique\w*|median|count_nonzero)$"),
    (
        "reduce",
        r"rejection_\w*sample|SpeculativeSampling|VerifyTreeGreedy|recovered_tokens|cross_entropy|Histogram",
    ),
    ("elementwise", r"element_?wise|eltwise|_and_mul|act_?mul|activation|silu|gelu|swiglu|rotary|rope|quant"),
    (
        "elementwise",
        r"CatArray|gather|scatter|index|embedding|copy|memcpy|memset|(?<!pre)fill|transpose|upsample|triu",
    ),
    (
        "elementwise",
        rf"aten::({POINTWISE}|cat|stack|clone|contiguous|repeat\w*|arange|zeros?|ones|tril|\w*pad\w*)_?$",
    ),
    ("elementwise", r"aten::(normal|uniform|randn?|dropout)_?$|^aclnn(Inplace)?(Add|Mul|Sub|Div|Cast|Cat)"),
    ("elementwise", rf"aten::(_foreach_\w+|_fused_(adam|sgd)\w*|({POINTWISE}|threshold)_backward|full|glu)$"),
    ("elementwise", r"aten::(roll|flip|reshape|type_as|exponential_|polar|pixel_\w+|grid_sampler\w*)$"),
    ("elementwise", r"multi_tensor_apply|dropout|_pad\dd|cvt_|bin_bcast|^cpy_|get_rows|TensorOp(With|\d)"),
    ("elementwise", r"op_generic_tensor|^Op\ddTensor|::(roll_cuda|flip)_kernel|scale_interleave"),
    ("elementwise", r"convert_(fp8|unary)|set_rows|^scale_f32|repetition_penalt|token_bitmask"),
    ("elementwise", r"kn_entry_\dc_|softcap|reconstruct_(exllama|gptq)|aten::bernoulli"),
    # Ascend's kernels have the names of their ops
    ("elementwise", r"^(Add|Sub|Muls?|RealDiv|Cast|TransData)$"),
    # Tenstorrent
    (
        "elementwise",
        r"^(Binary|Unary|Ternary|Where|Move|Permute|Concat|Typecast|Reshape|Repeat|Clone|Pad|Fold)",
    ),
    ("elementwise", r"tilize|Slice|Sharded|Reshard|GridSample|^Bcast|^Untile"),
)


def user_rules(written: Iterable[tuple[str, str]]) -> Rules:
    """Checks each class and its pattern."""
    rules = tuple(written)
    for name, pattern in rules:
        if name not in CLASSES:
            raise KprofError(f"'{name}' is not an op class. {nearest(name, CLASSES)}")
        try:
            re.compile(pattern)
        except re.error as error:
            raise KprofError(f"'{pattern}' is not a regular expression: {error}") from None
    return rules


@lru_cache(50_000)
def first_match(name: str, rules: Rules) -> str | None:
    return next((found for found, pattern in rules if re.search(pattern, name, re.IGNORECASE)), None)


@lru_cache(50_000)
def op_class(name: str) -> str:
    """Of an operator or a kernel. Template arguments name much else, so they count only as a last resort."""
    found = first_match(bare_name(name), RULES) if not name.startswith("_Z") else None
    found = found or first_match(short_name(name), RULES)
    # Only these tell a library's grouped GEMM from its dense one.
    if found in (None, "gemm") and (whole := first_match(name, RULES)) and (not found or whole == "moe"):
        return whole
    return found or "other"
