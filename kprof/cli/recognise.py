"""Tells from a model's files which kind of experiment times it, and on which backend."""

import contextlib
import io
import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from kprof.errors import KprofError
from kprof.models import checkpoint
from kprof.models.settings import ModelChoice, is_gguf
from kprof.plan.backends import LLAMA_CPP
from kprof.plan.fingerprint import installed_version

_HUB_PAGE = re.compile(r"^(https?://)?(huggingface\.co|hf\.co)/")
_TAGGED = re.compile(r"\w[\w.-]*/[\w.-]+:[\w.-]+")


def model_name(given: str) -> str:
    """As a config states it: a hub id, or a path that cannot be taken for one."""
    if not Path(given).exists():
        given = _HUB_PAGE.sub("", given).rstrip("/")
        if _TAGGED.fullmatch(given):
            return given
    if not given.strip():
        raise KprofError("MODEL is empty: name a hub id, a folder or a GGUF file")
    name = ModelChoice.model_validate({"model": given}, context={"folder": Path()}).model
    if (not on_the_hub(name) or name.lower().endswith(".gguf")) and not Path(name).exists():
        raise KprofError(f"there is no file or folder {given}. A hub id has the form owner/name")
    return name


def on_the_hub(model: str) -> bool:
    return not model.startswith((".", "/"))


def recognise(model: str, backend: str | None) -> tuple[str, str]:
    """The kind and the backend. It reads no weights, and imports no framework."""
    if _TAGGED.fullmatch(model) or (not on_the_hub(model) and is_gguf(Path(model))):
        return "llm", backend or LLAMA_CPP
    if not on_the_hub(model) and not Path(model).is_dir():
        raise KprofError(
            f"{model} is not a GGUF file. For a checkpoint, name the folder that holds config.json"
        )
    names, config = _contents(model)
    ggufs = [name for name in names if name.lower().endswith(".gguf")]
    other_weights = any(name.endswith((".safetensors", ".bin")) for name in names)
    if backend == LLAMA_CPP or (ggufs and not other_weights and not backend):
        _require_one_gguf(model, ggufs)
        return "llm", LLAMA_CPP
    if "_diffusers_version" in config or not {"model_index.json", *checkpoint.SCHEDULERS}.isdisjoint(names):
        return "diffusion", backend or "torch"
    if not ggufs and not on_the_hub(model):  # What is missing is said before the machine is probed.
        checkpoint.needed_files(model, names, Path(model).joinpath, code=False)
    if config and not _continues_text(config):
        return "module", backend or "torch"
    return "llm", backend or _llm_backend(config)


def _contents(model: str) -> tuple[Collection[str], dict[str, Any]]:
    """Its files' names, and its config.json if it has one."""
    if on_the_hub(model):
        from kprof.models.download import hub_contents

        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return hub_contents(model)
    folder = Path(model)
    names = [str(path.relative_to(folder)) for path in (*folder.glob("*"), *folder.glob("*/*"))]
    return names, checkpoint.read_json(folder / "config.json") if "config.json" in names else {}


def _require_one_gguf(model: str, names: Collection[str]) -> None:
    try:
        checkpoint.gguf_files(model, "*", names)
    except (checkpoint.OtherFormat, checkpoint.DamagedFile):
        raise
    except KprofError:
        how = f"{model}:FILE" if on_the_hub(model) else f"{model}/FILE"
        raise KprofError(f"{model} holds several GGUF files: name {how}, of {', '.join(names)}") from None


def _continues_text(config: dict[str, Any]) -> bool:
    """By the class that it names. transformers decides when it loads it, which takes seconds."""
    text = config.get("text_config") or {}
    if config.get("is_encoder_decoder") or text.get("is_encoder_decoder"):
        return False
    if "AutoModelForCausalLM" in (config.get("auto_map") or {}):
        return True
    name = str(next(iter(config.get("architectures") or []), ""))
    if name.endswith("ForConditionalGeneration"):  # A language model with a vision or audio tower.
        return "text_config" in config or "vision_config" in config
    return name.endswith(("ForCausalLM", "LMHeadModel"))


def _llm_backend(config: dict[str, Any]) -> str:
    if "quantization" in config:  # Only MLX writes and reads this.
        return "mlx"
    libraries = {"torch": ("torch", "transformers"), "mlx": ("mlx", "mlx-lm")}
    # MLX is the faster on a Mac, and far the slower on a CPU. It reads none of torch's quantised types.
    mlx_first = sys.platform == "darwin" and "quantization_config" not in config
    order = ("mlx", "torch") if mlx_first else ("torch", "mlx")
    return next((name for name in order if all(map(installed_version, libraries[name]))), order[0])
