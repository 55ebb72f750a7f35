"""A model's sizes as a result stores them, and as a config.json states them where no library can be asked."""

from typing import Any

from kprof.records.store import Record

_NAMES = {
    "layers": ("num_hidden_layers", "n_layer", "num_layers", "n_layers"),
    "hidden_size": ("hidden_size", "n_embd", "d_model"),
    "heads": ("num_attention_heads", "n_head", "n_heads", "num_heads"),
    "kv_heads": ("num_key_value_heads", "num_kv_heads"),
    "head_size": ("v_head_dim", "head_dim"),
    "latent_rank": ("kv_lora_rank",),
    "ffn_size": ("intermediate_size", "n_inner", "ffn_dim"),
    "vocab_size": ("vocab_size",),
    "experts": ("num_local_experts", "num_experts", "n_routed_experts"),
    "top_k": ("num_experts_per_tok", "experts_per_token", "top_k_experts", "moe_topk"),
    "expert_size": ("moe_intermediate_size",),
    "max_context": ("max_position_embeddings", "n_positions"),
}


class ModelSizes(Record):
    """Of most of its layers. None where it has no such thing."""

    model_type: str
    layers: int | None = None
    hidden_size: int | None = None
    heads: int | None = None
    kv_heads: int | None = None
    head_size: int | None = None
    key_size: int | None = None  # If it is not `head_size`, which is that of a value.
    latent_rank: int | None = None
    ffn_size: int | None = None
    vocab_size: int | None = None
    experts: int | None = None
    top_k: int | None = None
    expert_size: int | None = None
    max_context: int | None = None


def read_sizes(config: dict[str, Any]) -> ModelSizes:
    """Without the family's defaults, and blind to layers that differ. A `Layout` has both."""
    text = {**config, **(config.get("text_config") or {})}
    sizes = {
        field: next(
            (text[name] for name in names if isinstance(text.get(name), int) and text[name] > 0), None
        )
        for field, names in _NAMES.items()
    }
    found = ModelSizes(model_type=str(config.get("model_type", "unknown")), **sizes)
    if found.heads and found.hidden_size:
        found.head_size = found.head_size or found.hidden_size // found.heads
        found.kv_heads = found.kv_heads or (1 if text.get("multi_query") else found.heads)
    if found.latent_rank:
        found.key_size = sum(text.get(name) or 0 for name in ("qk_nope_head_dim", "qk_rope_head_dim")) or None
    if found.experts and not found.expert_size:
        found.expert_size, found.ffn_size = found.ffn_size, None
    return found
