"""What transformers makes of a config: whether it knows the family, and whether that generates text.

It needs no torch.
"""

from pathlib import Path
from typing import Any

import transformers
from packaging.version import InvalidVersion, Version

# By the module's full name: without torch, its package hands out a placeholder that raises.
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
)

from kprof.errors import KprofError
from kprof.models.checkpoint import read_json

# Those that can hold a language model, beside an encoder of images or sound. The fullest comes first.
_WRAPPERS = {
    "AutoModelForImageTextToText": MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    "AutoModelForMultimodalLM": MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES,
    "AutoModelForSeq2SeqLM": MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}


class NotCausal(KprofError):
    """The model does not continue a text."""


class NeedsRemoteCode(KprofError):
    """The model's family is known only to Python files of its own."""


def read_config(folder: Path, model: str, remote_code: bool = False) -> Any:
    """With its family's defaults. `model` is its name for the user."""
    stated = read_json(folder / "config.json")
    family = stated.get("model_type")
    if family not in list(transformers.CONFIG_MAPPING):
        if "auto_map" not in stated:
            raise KprofError(_unknown(model, stated))
        if not remote_code:
            raise NeedsRemoteCode(f"{_unknown(model, stated)}. Or let the model run Python code of its own")
    try:
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=remote_code)
    except Exception as error:  # transformers checks a config with errors of many types.
        raise load_error(error, model) from None


def _unknown(model: str, stated: dict[str, Any]) -> str:
    if not stated.get("model_type"):
        return f"transformers cannot load {model}: its config.json has no model_type"
    installed = transformers.__version__
    try:
        saved = Version(Version(str(stated.get("transformers_version"))).base_version)
    except InvalidVersion:
        saved = Version(installed)
    needed = f">={saved}" if saved > Version(installed) else f">{installed}"
    return (
        f"transformers {installed} has no model of type '{stated['model_type']}', so {model} needs "
        f"transformers{needed}: run `pip install 'transformers{needed}'`"
    )


def load_error(error: Exception, model: str) -> KprofError:
    if "trust_remote_code" in str(error):
        return NeedsRemoteCode(f"model {model} needs to run Python code of its own")
    cause = " ".join(str(error).partition("Model type should be")[0].split("\n\n")[0].split())[:400]
    return KprofError(f"transformers cannot load {model}: {cause or type(error).__name__}")


def auto_classes(config: Any, model: str) -> list[str]:
    """The names of those that build it as a model that continues a text, the leanest first."""
    family, text = config.model_type, config.get_text_config(decoder=True)
    masked = family in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    causal = family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if "AutoModelForCausalLM" in getattr(config, "auto_map", {}) or (
        causal and (not masked or getattr(config, "is_decoder", False))
    ):
        names = ["AutoModelForCausalLM"]
    else:
        names = []
    names += [name for name, families in _WRAPPERS.items() if family in families][:1]
    if any(getattr(part, "is_encoder_decoder", False) for part in (config, text)):
        raise NotCausal(f"{model} ({family}) is an encoder-decoder, not a causal language model")
    if not names:
        raise NotCausal(f"{model} ({family}) is not a causal language model")
    return names
