"""Tiny configs of families whose layers differ, or whose caches are not one key and value a position."""

import json

from tests.tiny_models import MODELS, SIZES

TEXT = SIZES | {"num_hidden_layers": 4, "pad_token_id": 0, "rms_norm_eps": 1e-6}
FAMILIES = {
    "gemma4_text": TEXT
    | {"head_dim": 16, "global_head_dim": 32, "sliding_window": 8, "num_kv_shared_layers": 2}
    | {"layer_types": ["sliding_attention", "full_attention"] * 2, "use_double_wide_mlp": False}
    | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 256},
    "glm_moe_dsa": TEXT
    | {"num_key_value_heads": 4, "kv_lora_rank": 64, "q_lora_rank": 32, "v_head_dim": 16}
    | {
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 16,
        "index_topk": 8,
        "index_head_dim": 16,
        "index_n_heads": 2,
    }
    | {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "moe_layer_freq": 1}
    | {"first_k_dense_replace": 1, "topk_method": "noaux_tc", "scoring_func": "sigmoid"}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4}},
    "llama4": {
        "text_config": TEXT
        | {"model_type": "llama4_text", "head_dim": 16, "attention_chunk_size": 8, "attention_bias": False}
        | {"num_local_experts": 4, "num_experts_per_tok": 1, "interleave_moe_layer_step": 1}
        | {"intermediate_size_mlp": 128, "rope_scaling": None, "rope_theta": 1e4, "use_qk_norm": True},
    },
    "gemma3": {
        "text_config": TEXT
        | {"model_type": "gemma3_text", "head_dim": 32, "sliding_window": 8, "sliding_window_pattern": 2},
        "vision_config": {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
        | {"num_attention_heads": 2},
        "vocab_size": 256,
    },
    "qwen3_vl": {
        "text_config": TEXT
        | {"model_type": "qwen3_vl_text", "head_dim": 32, "rope_theta": 1e4, "tie_word_embeddings": False}
        | {"rope_scaling": {"rope_type": "default", "mrope_section": [8, 4, 4]}},
        "vision_config": {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
        | {"out_hidden_size": 64, "deepstack_visual_indexes": [0]},
    },
    "mistral3": {
        "text_config": TEXT | {"model_type": "mistral", "head_dim": 16, "sliding_window": None},
        "vision_config": {"model_type": "pixtral", "hidden_size": 16, "intermediate_size": 16}
        | {"num_hidden_layers": 1, "num_attention_heads": 2},
    },
    "falcon_h1": TEXT | {"mamba_d_ssm": 64, "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 4},
    "bloom": {
        "hidden_size": 64,
        "n_layer": 2,
        "n_head": 4,
        "vocab_size": 256,
    },  # It calls no attention kernel.
}


def write_config(folder, family, **changes):
    sizes = (MODELS | FAMILIES).get(family, {})
    (folder / "config.json").write_text(json.dumps({"model_type": family, **sizes, **changes}))
    return folder
