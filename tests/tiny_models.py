"""Small models with random weights, saved as real checkpoints. Their sizes are easy to count by hand."""

import shutil

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 256,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
MODELS = {
    "llama": {**SIZES, "tie_word_embeddings": True},
    "mixtral": {**SIZES, "num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen2_moe": {
        **SIZES,
        "num_experts": 8,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
        "shared_expert_intermediate_size": 128,
    },
    "gemma3_text": {**SIZES, "head_dim": 32, "sliding_window": 4, "sliding_window_pattern": 3},
    "qwen3": {**SIZES, "head_dim": 32},
    "qwen3_moe": {
        **SIZES,
        "head_dim": 32,
        "num_experts": 8,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
    },
    "deepseek_v3": {
        **SIZES,
        **{"num_key_value_heads": 4, "kv_lora_rank": 128, "q_lora_rank": 64, "first_k_dense_replace": 1},
        **{"qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 16, "moe_intermediate_size": 32},
        **{
            "n_routed_experts": 8,
            "num_experts_per_tok": 2,
            "n_shared_experts": 1,
            "n_group": 2,
            "topk_group": 1,
        },
    },
    "gpt_oss": {
        **SIZES,
        "head_dim": 32,
        "sliding_window": 4,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
    },
    "granitemoehybrid": {
        **SIZES,
        **{"layer_types": ["mamba", "attention", "mamba"], "position_embedding_type": "nope"},
        **{"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 32, "mamba_chunk_size": 4},
        **{"num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 32},
    },
    "nemotron_h": {
        **SIZES,
        **{"hybrid_override_pattern": "M*-", "head_dim": 16, "n_groups": 1, "chunk_size": 4},
        **{"mamba_num_heads": 8, "mamba_head_dim": 16, "ssm_state_size": 32},
    },
    "gpt2": {"n_embd": 64, "n_layer": 3, "n_head": 4, "vocab_size": 256, "n_positions": 32},
}


class TinyModels:
    def __init__(self, root):
        self._root = root

    def __call__(self, model_type, backend="torch"):
        folder = self._root / model_type
        if not folder.exists() and model_type == "mixed_bits":
            save_mixed_bits(self("llama"), folder)
        elif not folder.exists():
            save_model(model_type, folder)
        if (model_type, backend) == ("gpt_oss", "mlx"):
            converted = self._root / "gpt_oss_mlx"
            return converted if converted.exists() else convert_gpt_oss(folder, converted)
        return folder


def save_mixed_bits(llama, folder):
    """4 bits in groups of 64, but for these matrices."""
    from mlx_lm import utils

    widths = {
        "down_proj": {"bits": 6, "group_size": 64},
        "embed_tokens": {"bits": 8, "group_size": 32},
        "o_proj": False,
    }
    shutil.copytree(llama, folder)
    module, config = utils.quantize_model(
        *utils.load_model(folder),
        64,
        4,
        quant_predicate=lambda path, _: widths.get(path.split(".")[-1], True),
    )
    config["quantization"] |= {f"model.layers.{layer}.self_attn.o_proj": False for layer in range(3)}
    utils.save_model(folder, module)
    utils.save_config(config, folder / "config.json")


def convert_gpt_oss(source, folder):
    """mlx-lm reads the published MXFP4 experts or an MLX conversion, not what transformers saves."""
    from safetensors.torch import load_file, save_file

    shutil.copytree(source, folder)
    weights = {}
    for name, tensor in load_file(source / "model.safetensors").items():
        home, _, last = name.rpartition(".")
        if not home.endswith("experts"):
            weights[name] = tensor
            continue
        parts = {"gate": tensor[..., ::2], "up": tensor[..., 1::2]} if "gate_up" in last else {"down": tensor}
        for part, half in parts.items():
            bias = last.endswith("bias")
            weights[f"{home}.{part}_proj.{'bias' if bias else 'weight'}"] = (
                half if bias else half.mT
            ).contiguous()
    save_file(weights, folder / "model.safetensors")
    return folder


def save_model(model_type, folder, seed=0, published=True):
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **MODELS[model_type])
    model = transformers.AutoModelForCausalLM.from_config(config)
    # The published GPT-2 has no prefix on its weights' names, and mlx-lm reads only that form.
    (model.transformer if model_type == "gpt2" and published else model).save_pretrained(folder)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))


def save_denoiser(folder, conditional=False, **changes):
    """As a pipeline lays it out, with a part beside the denoiser that sampling does not need."""
    import diffusers
    import torch

    torch.manual_seed(0)
    sizes = {"sample_size": 8, "block_out_channels": (8,), "layers_per_block": 1, "norm_num_groups": 4}
    sizes |= changes
    kind = "CrossAttn" if conditional else "Attn"
    sizes |= {"down_block_types": (f"{kind}DownBlock2D",), "up_block_types": ("UpBlock2D",)}
    if conditional:
        model = diffusers.UNet2DConditionModel(
            **sizes, cross_attention_dim=8, attention_head_dim=2, mid_block_type=None
        )
    else:
        model = diffusers.UNet2DModel(**sizes, mid_block_type=None)
    model.save_pretrained(folder / "unet")
    diffusers.DDPMScheduler(beta_end=0.015).save_pretrained(folder / "scheduler")
    (folder / "vae").mkdir()
    (folder / "vae/config.json").write_text("{}")
    return folder
