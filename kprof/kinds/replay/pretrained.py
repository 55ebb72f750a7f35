"""`kind: module` with `model`: one forward pass of a transformers model, eager against replay."""

import traceback
from pathlib import Path
from typing import Any

import torch
import transformers

from kprof.backends import torch as torch_backend
from kprof.errors import KprofError, type_and_message
from kprof.kinds.replay.facts import ForwardPass
from kprof.kinds.replay.inputs import with_saved
from kprof.kinds.replay.pretrained_inputs import ModelInputs
from kprof.kinds.replay.run import LoadedProgram
from kprof.kinds.replay.settings import SIZES, ModuleSettings
from kprof.kinds.replay.torch_program import TorchProgram, from_saved
from kprof.models.download import model_folder
from kprof.plan.task import Task
from kprof.records.result import Measurement

_USE_SOURCE = "Write a function that returns the model and its arguments, and name it as `source`"


def profile(task: Task[ModuleSettings]) -> Measurement:
    return load(task).measure(task.settings)


def load(task: Task[ModuleSettings]) -> LoadedProgram:
    settings, folder = task.settings, model_folder(task.manifests[0])
    assert task.device
    device = torch_backend.open_device(task.device, task.threads)
    print(f"Loading {settings.model} on {device.info.name} ({device.info.id})")
    transformers.logging.disable_progress_bar()
    try:
        model = _load(folder, settings).to(device.torch_device).eval()
        made = ModelInputs(model, folder, task.manifests[0].files, settings)
        inputs = made.inputs
        if settings.input:
            inputs = with_saved(model.forward, (), inputs, settings.input, from_saved)[1]
            _check_sizes(made.inputs, inputs, settings)
        inputs = {
            name: tensor.to(device.torch_device, model.dtype if tensor.is_floating_point() else None)
            for name, tensor in inputs.items()
        }
        with torch.no_grad():
            model(**inputs)
    except (KprofError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # Each family refuses in its own way.
        traceback.print_exc()
        if "trust_remote_code" in str(error):
            raise KprofError(
                f"model {settings.model} needs to run Python code of its own. Read that code, "
                "and if you trust it, set `trust_remote_code: true` in the experiment"
            ) from None
        cause = type_and_message(error)
        fix = "Install the library that it needs" if isinstance(error, ImportError) else _USE_SOURCE
        raise KprofError(f"kprof cannot run model {settings.model} by name ({cause}). {fix}") from None
    forward = ForwardPass(
        model_class=type(model).__name__,
        encoder_decoder=made.encoder_decoder,
        parameters=sum(weight.numel() for weight in model.parameters()),
        shapes={name: list(tensor.shape) for name, tensor in inputs.items()},
        made_from=[*made.origins, *(["the file under `input`"] if settings.input else [])],
    )
    program = TorchProgram(model, (), inputs, {"model": model}, device)
    return LoadedProgram(program, device, made.warnings, {"forward": forward})


def _check_sizes(made: dict[str, Any], saved: dict[str, Any], settings: ModuleSettings) -> None:
    """A job is labelled with its sizes, so they must be those that ran."""
    keys = ", ".join(f"`{key}`" for key in SIZES if getattr(settings, key))
    for name, tensor in made.items() if keys else ():
        found, wanted = ("x".join(map(str, each.shape)) for each in (saved[name], tensor))
        if found != wanted:
            raise KprofError(
                f"input {settings.input}: '{name}' is {found}, and the experiment's sizes make it {wanted}. "
                f"Make them agree, or leave out {keys}"
            )


def _load(folder: Path, settings: ModuleSettings) -> Any:
    trust = {"trust_remote_code": settings.trust_remote_code}
    config = transformers.AutoConfig.from_pretrained(folder, **trust)
    model, report = _model_class(config, settings).from_pretrained(
        folder, dtype=settings.dtype, output_loading_info=True, **trust
    )
    # wav2vec2's published weights lack a vector that only training reads.
    missing = sorted(key for key in report["missing_keys"] if not key.endswith("masked_spec_embed"))
    # Sentence encoders are often saved without the head that their config still names.
    in_base = any(key.startswith(f"{model.base_model_prefix}.") for key in missing)
    if missing and not in_base and model.base_model is not model:
        print(f"It has no weights for the head of a {type(model).__name__}: timing the model below the head")
        return model.base_model
    if missing:
        raise KprofError(
            f"model {settings.model} lacks {len(missing)} weights of a {type(model).__name__}, such as "
            f"{missing[0]}: name a complete model, or correct `architectures` in its config.json"
        )
    return model


def _model_class(config: Any, settings: ModuleSettings) -> Any:
    """The class that the config names, with its head. If it names none, the family's base model."""
    name = next(iter(config.architectures or []), None)
    for auto, target in getattr(config, "auto_map", {}).items() if settings.trust_remote_code else ():
        if str(target).endswith(f".{name}") and hasattr(transformers, auto):
            return getattr(transformers, auto)
    found = getattr(transformers, name or "AutoModel", None)
    if not name or (isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)):
        return found
    raise KprofError(
        f"model {settings.model} is a {name}, which transformers {transformers.__version__} does not have. "
        f"{_USE_SOURCE}; or, if the model brings code that you trust, set `trust_remote_code: true`"
    )
