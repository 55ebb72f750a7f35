"""Estimates every deployment that the settings name."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from kprof.errors import KprofError, Skip
from kprof.estimates.deployment import USABLE_MEMORY, CannotRun, Deployment, check_costs
from kprof.estimates.model import Estimate, estimate_step
from kprof.estimates.step import NODE_GPUS, Phase, crosses_nodes
from kprof.gc_pause import gc_paused
from kprof.hardware.sheets import SHEETS
from kprof.kinds.estimate.facts import Choice, Estimated, EstimateFacts, Refused, Step
from kprof.kinds.estimate.settings import CURVE_AXES, EstimateSettings
from kprof.models.costs import ModelCosts
from kprof.models.download import model_folder
from kprof.plan.task import Task
from kprof.records.result import Measurement
from kprof.records.warning import ResultWarning

_MAX_CURVE_BATCH = 1024


def estimate(task: Task[EstimateSettings]) -> Measurement:
    settings = task.settings
    facts = estimate_all(read_model(model_folder(task.manifests[0]), settings.model), settings)
    warnings = [
        ResultWarning("not_estimated", reason, "Remove that value from the experiment.")
        for reason in dict.fromkeys(each.reason for each in facts.refused)
    ]
    return Measurement(facts=facts, warnings=warnings)


@gc_paused(freeze=True)  # It imports torch and transformers.
def read_model(folder: Path, model: str) -> ModelCosts:
    from kprof.backends.torch import quieten_libraries

    quieten_libraries()  # Before transformers is imported.
    from kprof.models.family import NeedsRemoteCode
    from kprof.models.meta import read_costs

    try:
        costs = read_costs(folder, model)
    except NeedsRemoteCode as error:  # An estimate runs none.
        raise KprofError(str(error).partition(". Or let")[0]) from None
    check_costs(costs, model)
    return costs


def estimate_all(costs: ModelCosts, settings: EstimateSettings) -> EstimateFacts:
    facts = EstimateFacts(model=settings.model, parameters=costs.language_parameters, estimated=[])
    for values in itertools.product(*(getattr(settings, axis) for axis in CURVE_AXES)):
        choice = Choice(**dict(zip(CURVE_AXES, values, strict=True)))
        try:
            on = Deployment(
                costs, SHEETS[choice.target], choice.tensor_parallel, choice.weights, choice.cache
            )
        except CannotRun as error:
            facts.refused.append(Refused(**dict(choice), reason=str(error)))
        else:
            facts.estimated.append(_estimated(on, choice, settings))
    if not facts.estimated:
        raise Skip("; ".join(dict.fromkeys(each.reason for each in facts.refused)))
    return facts


def _estimated(on: Deployment, choice: Choice, settings: EstimateSettings) -> Estimated:
    points = [point for point in settings.measured_points() if dict(choice).items() <= point.items()]
    ratios = [(point, _ratio(on, point)) for point in points]

    def corrected(phase: Phase, context: int, batch: int) -> Estimate:
        """By the nearest point that was measured in that phase."""
        distances = [
            (abs(math.log(point["context"] / context)) + abs(math.log(point["batch"] / batch)), ratio)
            for point, ratio in ratios
            if point["phase"] == phase
        ]
        found = estimate_step(on, phase, context, batch)
        return found.corrected(min(distances)[1]) if distances else found

    steps = itertools.product(settings.context, settings.batch, get_args(Phase))
    return Estimated(
        **dict(choice),
        title=on.sheet.title,
        weight_type=on.weight_type,
        cache_type=on.cache_type,
        weight_bytes=on.weight_bytes(),
        usable_bytes=int(USABLE_MEMORY * on.sheet.memory_bytes),
        notes=list(_notes(on, max(settings.context), ratios)),
        steps=[
            _step(on, phase, context, batch, corrected(phase, context, batch))
            for context, batch, phase in steps
        ],
        curves={
            context: {batch: corrected("decode", context, batch).ms for batch in _batches(on, context)}
            for context in settings.context
        },
    )


def _ratio(on: Deployment, point: dict[str, Any]) -> float:
    found = estimate_step(on, point["phase"], point["context"], point["batch"])
    # Tokens may crowd onto fewer experts than the estimate reads, and some weights stay in the L2 cache.
    least = 0.5 if on.costs.layout.expert_shapes() else 0.9
    if point["ms"] < least * found.roofline_ms:
        raise KprofError(
            f"the measured {point['ms']:g} ms is below the {found.roofline_ms:.3g} ms that the data sheet of "
            f"the {on.sheet.title} allows for that {point['phase']}: give a whole step, in ms, and the "
            "`weights` and `tensor_parallel` that it ran with"
        )
    return float(point["ms"] / found.ms)


def _step(on: Deployment, phase: Phase, context: int, batch: int, found: Estimate) -> Step:
    parts = dict(sorted(found.parts.items(), key=lambda item: -item[1].ms))
    return Step(
        phase=phase,
        context=context,
        batch=batch,
        ms=found.ms,
        low_ms=found.low_ms,
        high_ms=found.high_ms,
        roofline_ms=found.roofline_ms,
        parts_ms={name: part.ms for name, part in parts.items()},
        bounds={name: part.bound for name, part in parts.items()},
        without_data=list(found.without_data),
        cache_bytes=on.cache_bytes(context, batch),
        gpu_bytes=on.weight_bytes(on.gpus) + on.cache_bytes(context, batch, on.gpus),
        fits=on.fits(context, batch),
        max_batch=on.max_batch(context),
        max_context=on.max_context(batch),
    )


def _batches(on: Deployment, context: int) -> list[int]:
    most = min(on.max_batch(context), _MAX_CURVE_BATCH)
    return sorted({*(2**power for power in range(most.bit_length())), most} - {0})


def _notes(on: Deployment, context: int, ratios: list[tuple[dict[str, Any], float]]) -> Iterator[str]:
    for point, ratio in ratios:
        yield (
            f"The measured {point['phase']} of {point['ms']:g} ms, at context {point['context']:,} and batch "
            f"{point['batch']:,}, is {ratio:.2f} times its estimate, and corrects the rest of its curve."
        )
    if on.costs.max_context and context > on.costs.max_context:
        yield f"The model's config allows a context of at most {on.costs.max_context:,}."
    if on.costs.dtype == "bfloat16" and "bfloat16" not in on.sheet.flops_per_s:
        yield f"The {on.sheet.title} has no bfloat16, so this is in float16."
    if on.dtype == "float32":
        yield "The checkpoint is in float32. Engines serve it in 16 bits: choose that under `weights`."
    if on.weight_type.endswith("fp4") and "fp4" not in on.sheet.flops_per_s:
        yield f"The {on.sheet.title} cannot multiply in fp4, so its kernels unpack the weights to 16 bits."
    used = {"memory", on.dtype, on.packed and on.packed.multiplies_in, on.gpus > 1 and "link"}
    if doubtful := [name for name in on.sheet.unconfirmed if name in used]:
        yield f"No source confirms kprof's figure for the {on.sheet.title}'s {' or '.join(doubtful)}."
    if crosses_nodes(on):
        yield f"It takes nodes of {NODE_GPUS} GPUs, with 400 Gb/s of network for each GPU."
