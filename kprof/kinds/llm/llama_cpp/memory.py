"""The least memory that a GGUF model needs on a job's device, from its header."""

import re

from kprof.kinds.llm.fit import MemoryNeed
from kprof.kinds.llm.settings import LlmSettings
from kprof.models.gguf_file import QUANT_SIZES, GgufHeader

_UNSTATED_WINDOWS = {"llama4": 8192}


def memory_need(header: GgufHeader, settings: LlmSettings, on_gpu: bool) -> MemoryNeed:
    """Embedding tables stay in the file. Only a cache whose size shows in a layer's projections counts."""

    def stated(key: str) -> int:
        return value if isinstance(value := header.stated(key), int) else 0

    layers = stated("block_count")
    # A GPU takes the head, and then layers from the last one down.
    first = layers + 1 - settings.gpu_layers if on_gpu and settings.gpu_layers else 0
    running = layers - stated("nextn_predict_layers")
    caching = running - stated("attention.shared_kv_layers")
    window = (
        stated("attention.sliding_window") or _UNSTATED_WINDOWS.get(header.architecture) or settings.context
    )
    types = {"attn_k.weight": settings.cache_type_k, "attn_v.weight": settings.cache_type_v}
    weight_bytes = position_bytes = 0
    for tensor in header.tensors:
        if not (numbered := re.fullmatch(r"blk\.(\d+)\.(.+)", tensor.name)):
            weight_bytes += 0 if "token_embd" in tensor.name else tensor.size_bytes
        elif first <= (layer := int(numbered[1])) < running:
            weight_bytes += tensor.size_bytes
            if numbered[2] in types and layer < caching:
                values, block_bytes = QUANT_SIZES[(types[numbered[2]] or "f16").upper()]
                position_bytes += tensor.shape[0] * block_bytes // values
    return MemoryNeed(weight_bytes, position_bytes * settings.batch * min(window, settings.context))
