"""`kind: diffusion`: a diffusers denoiser sampled with DPM-Solver++(2M), eager against replay."""

import copy
import inspect
from pathlib import Path
from typing import Any

import diffusers
import torch

from kprof.backends import torch as torch_backend
from kprof.errors import KprofError
from kprof.kinds.replay.inputs import with_saved
from kprof.kinds.replay.run import LoadedProgram
from kprof.kinds.replay.settings import DiffusionSettings
from kprof.kinds.replay.torch_program import TorchProgram, from_saved
from kprof.measure.labels import signpost
from kprof.models.checkpoint import DENOISERS, SCHEDULERS, read_json
from kprof.models.download import model_folder
from kprof.plan.task import Task
from kprof.records.result import Measurement
from kprof.records.warning import ResultWarning

_AS_INPUT = "in an .npz, and name it as `input`"
_TEXT_TOKENS = 77  # The length to which CLIP pads a prompt.
# What describes the noise that the model was trained on. The rest of a scheduler's config is its method.
_SCHEDULE = (
    "num_train_timesteps",
    "beta_start",
    "beta_end",
    "beta_schedule",
    "trained_betas",
    "prediction_type",
)


def profile(task: Task[DiffusionSettings]) -> Measurement:
    return load(task).measure(task.settings)


def load(task: Task[DiffusionSettings]) -> LoadedProgram:
    settings, files = task.settings, task.manifests[0].files
    assert task.device
    device = torch_backend.open_device(task.device, task.threads)
    folder = model_folder(task.manifests[0])
    print(f"Loading {settings.model} on {device.info.name} ({device.info.id})")
    config = next(folder / name for name in DENOISERS if name in files)
    denoiser = load_denoiser(config.parent, settings).to(device.torch_device)
    schedule = next((read_json(folder / name) for name in SCHEDULERS if name in files), None)
    sampler = SamplingLoop(denoiser, schedule or {}, settings.steps)
    inputs, warnings = _inputs(denoiser, settings)
    program = TorchProgram(sampler, (), inputs, {"denoiser": denoiser}, device, denoiser.dtype)
    found = LoadedProgram(program, device, warnings, {"evaluations": len(sampler.timesteps)})
    if schedule is None:
        message = "the model has no scheduler_config.json, so the default noise schedule was used"
        next_step = "Times are not affected. Add that file to the model's folder if you need its real output."
        found.warnings.append(ResultWarning("no_schedule", message, next_step))
    return found


def load_denoiser(folder: Path, settings: DiffusionSettings) -> Any:
    name = str(read_json(folder / "config.json").get("_class_name"))
    found = getattr(diffusers, name, None)
    if not (isinstance(found, type) and issubclass(found, diffusers.ModelMixin)):
        raise KprofError(f"model {settings.model} is a '{name}', which is not a diffusers model class")
    model: Any = found
    denoiser, report = model.from_pretrained(folder, output_loading_info=True, low_cpu_mem_usage=False)
    if missing := sorted(report["missing_keys"]):
        raise KprofError(f"model {settings.model} lacks {len(missing)} of its weights, such as {missing[0]}")
    if "timestep" not in inspect.signature(denoiser.forward).parameters:
        raise KprofError(f"model {settings.model} is a {name}, which takes no timestep: name a denoiser")
    if settings.dtype != "auto":
        torch.nn.Module.to(denoiser, getattr(torch, settings.dtype))
    return denoiser.eval()


class SamplingLoop:
    """The whole sampling loop, as one function of the noise and the conditions."""

    def __init__(self, denoiser: Any, schedule: dict[str, Any], steps: int) -> None:
        if "Flow" in str(schedule.get("_class_name")) or "joint_attention_dim" in denoiser.config:
            raise KprofError("DPM-Solver++ cannot sample a flow-matching model: use `kind: module`")
        trained = {key: schedule[key] for key in _SCHEDULE if key in schedule}
        solver: Any = diffusers.DPMSolverMultistepScheduler
        self._solver = solver(**trained, algorithm_type="dpmsolver++", solver_order=2)
        if steps > (levels := self._solver.config.num_train_timesteps):
            raise KprofError(f"`steps` is {steps}, and the model has only {levels} noise levels")
        self._solver.set_timesteps(steps)
        # Without this, the solver finds its place by reading a tensor, which no capture allows.
        self._solver.set_begin_index(0)
        self._denoiser, self.timesteps = denoiser, list(self._solver.timesteps.to(denoiser.device)[:, None])

    def __call__(self, **inputs: Any) -> torch.Tensor:
        name = next(iter(inspect.signature(self._denoiser.forward).parameters))
        solver, state = copy.copy(self._solver), inputs.pop(name)
        solver.model_outputs = list(solver.model_outputs)
        # An inpainting model reads more channels than it predicts, and one that predicts a variance, fewer.
        channels = min(state.shape[1], self._denoiser.config.get("out_channels") or state.shape[1])
        fixed = state[:, channels:] if channels < state.shape[1] else None
        state = state if fixed is None else state[:, :channels]
        for timestep in self.timesteps:
            with signpost("eval{i}"):
                whole = state if fixed is None else torch.cat([state, fixed], 1)
                timesteps = timestep.expand(len(state))
                output = self._denoiser(whole, timestep=timesteps, **inputs, return_dict=False)
            with signpost("solver{i}", "solver"):
                state = solver.step(output[0][:, :channels], timestep, state, return_dict=False)[0]
        return state  # type: ignore[no-any-return]


def _inputs(denoiser: Any, settings: DiffusionSettings) -> tuple[dict[str, Any], list[ResultWarning]]:
    """Seeded noise, and placeholders for a text embedding and a class. `input` replaces any of them."""
    config, batch = denoiser.config, settings.batch or 1
    generator = torch.Generator().manual_seed(settings.seed)
    parameters = inspect.signature(denoiser.forward).parameters
    first, inputs = next(iter(parameters)), {}
    if (size := config.get("sample_size")) and config.get("in_channels"):
        dimensions = 1 if "1D" in type(denoiser).__name__ else 2
        sides = size if isinstance(size, list | tuple) else [size] * dimensions
        inputs[first] = torch.randn(batch, config.in_channels, *sides, generator=generator)
    saved = with_saved(denoiser.forward, (), inputs, settings.input, from_saved)[1] if settings.input else {}
    inputs |= saved
    if first not in inputs:
        raise KprofError(f"the model's config gives no sample size: save '{first}' {_AS_INPUT}")
    if "timestep" in saved:
        raise KprofError(f"input {settings.input}: 'timestep' comes from the solver: leave it out")
    batch = len(inputs[first])
    if settings.batch and batch != settings.batch:
        raise KprofError(f"input {settings.input} has a batch of {batch}, and `batch` is {settings.batch}")
    conditions: dict[str, Any] = {}
    if config.get("addition_embed_type") == "text_time":  # SDXL: a pooled text embedding, and six sizes.
        pooled = config.projection_class_embeddings_input_dim - 6 * config.addition_time_embed_dim
        text, sizes = torch.zeros(batch, pooled), torch.zeros(batch, 6)
        conditions["added_cond_kwargs"] = {"text_embeds": text, "time_ids": sizes}
    if isinstance(width := config.get("encoder_hid_dim") or config.get("cross_attention_dim"), int):
        conditions["encoder_hidden_states"] = torch.randn(batch, _TEXT_TOKENS, width, generator=generator)
    if config.get("num_class_embeds") or config.get("num_embeds_ada_norm"):
        conditions["class_labels"] = torch.zeros(batch, dtype=torch.long)
    placeholders = {name: value for name, value in conditions.items() if name in parameters.keys() - inputs}
    required = [name for name, p in parameters.items() if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    if missing := [name for name in required if name not in {*inputs, *placeholders, "timestep"}]:
        raise KprofError(f"the model also needs {', '.join(missing)}: save them {_AS_INPUT}")
    message = f"placeholder inputs were used for {', '.join(placeholders)}"
    next_step = f"Text is assumed to have {_TEXT_TOKENS} tokens. To use real ones, save them {_AS_INPUT}."
    return inputs | placeholders, [ResultWarning("made_up", message, next_step)] if placeholders else []
