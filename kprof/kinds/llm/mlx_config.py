"""Translates a config that transformers wrote to the names that mlx-lm's models ask for."""

import dataclasses
from typing import Any

# Those of the published checkpoints, which transformers renames when it saves one.
_LAYER_TYPES = {"granitemoehybrid": {"linear_attention": "mamba", "full_attention": "attention"}}
_ALIASES = {
    "n_ctx": "n_positions",
    "sliding_window_pattern": "_sliding_window_pattern",
    "rotary_emb_base": "rope_theta",
    "rotary_pct": "partial_rotary_factor",
    "block_dim": "hidden_size",
}


def translate_config(config: dict[str, Any], arguments: Any, every_size: bool) -> dict[str, Any]:
    """The keys to add or replace. `arguments` is the dataclass of mlx-lm's model.

    What it requires and the config lacks comes from transformers, which knows each family's defaults and
    other names. So does `every_size`, for when there are no weights that would show a wrong default.
    """
    changes = _older_rope_names(config)
    if (names := _LAYER_TYPES.get(config["model_type"])) and config.get("layer_types"):
        changes["layer_types"] = [names.get(name, name) for name in config["layer_types"]]
    absent = [field for field in dataclasses.fields(arguments) if field.name not in {**config, **changes}]
    required = [f.name for f in absent if f.default is f.default_factory is dataclasses.MISSING]
    if not (required or every_size) or (known := _as_transformers_reads(config)) is None:
        return changes
    rope = _older_rope_names({"rope_parameters": getattr(known, "rope_parameters", None)})
    if every_size and "tie_word_embeddings" not in config:
        changes["tie_word_embeddings"] = bool(getattr(known, "tie_word_embeddings", False))
    text = known.get_text_config(decoder=True)
    if every_size and isinstance(nested := config.get("text_config"), dict):
        defaults = {name: value for name, value in text.to_dict().items() if isinstance(value, int)}
        changes["text_config"] = defaults | nested | _older_rope_names(nested)
    # Where transformers states no head size, it divides the width. mlx-lm may have a number as its default.
    width, heads = (getattr(known, name, None) for name in ("hidden_size", "num_attention_heads"))
    derived = {"head_dim": width // heads} if width and heads and isinstance(heads, int) else {}
    for name in (field.name for field in absent):
        keys = (name, _ALIASES.get(name, name))
        stated = (value for n in keys for value in (rope.get(n), getattr(known, n, None), derived.get(n)))
        value = next((value for value in stated if value is not None), None)
        if (name in required and value is not None) or (every_size and isinstance(value, int)):
            changes[name] = value
    return changes


def _as_transformers_reads(config: dict[str, Any]) -> Any:
    import transformers

    try:
        return transformers.AutoConfig.for_model(**config)
    except Exception:  # Then mlx-lm says what it lacks.
        return None


def _older_rope_names(config: dict[str, Any]) -> dict[str, Any]:
    """transformers 5 saves `rope_parameters`, and many of mlx-lm's models still ask for `rope_theta`."""
    rope = config.get("rope_parameters") or {}
    if "rope_theta" in config or "rope_theta" not in rope:
        return {}
    scaled = rope.get("rope_type", "default") != "default" and not config.get("rope_scaling")
    lifted = {name: rope[name] for name in ("rope_theta", "partial_rotary_factor") if name in rope}
    return lifted | ({"rope_scaling": rope} if scaled else {})
