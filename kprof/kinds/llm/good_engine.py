"""What a good engine would take for the steps of a loaded model, if its GPU's rates are known."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from kprof.errors import KprofError
from kprof.estimates.beside import IDLE, StepBeside, step_beside
from kprof.estimates.deployment import Deployment, check_costs
from kprof.estimates.model import estimate_step
from kprof.estimates.step import Phase
from kprof.hardware.sheets import sheet_of
from kprof.kinds.llm.facts import HOST_WAIT
from kprof.kinds.llm.language_model import LanguageModel
from kprof.kinds.llm.loading import LoadedModel
from kprof.kinds.llm.settings import LlmSettings
from kprof.models.costs import ModelCosts, WeightType
from kprof.models.matrices import count_norms, read_matrices
from kprof.records.dtypes import FLOAT_TYPES
from kprof.records.ops import Op
from kprof.records.result import Measurement

_PHASES: tuple[Phase, ...] = ("decode", "prefill")


def estimates(
    loaded: LoadedModel,
    settings: LlmSettings,
    found: Measurement,
    kernels: Mapping[str, Sequence[Op]],
) -> dict[str, StepBeside]:
    """By phase, as are the `kernels` of the steps that were profiled."""
    info = loaded.device.info
    sheet = sheet_of(info.name, info.memory_bytes)
    if not sheet or not loaded.model.counts_flops or found.dtype not in FLOAT_TYPES:
        return {}
    costs = _costs(loaded.model, loaded.architecture.model_type, found.dtype)
    try:
        check_costs(costs, settings.model)
        on = Deployment(costs, sheet)
    except KprofError:  # Its own warnings say what of its costs is not known.
        return {}
    waits = {span.phase: {IDLE: span.self_ms} for span in found.spans if span.layer_kind == HOST_WAIT}
    return {
        phase: step_beside(
            estimate_step(on, phase, settings.context, settings.batch),
            sheet,
            {**_class_ms(kernels.get(phase, ())), **waits.get(phase, {})},
        )
        for phase in _PHASES
    }


def _class_ms(kernels: Iterable[Op]) -> dict[str, float]:
    """Unfused experts and attention run plain matmuls, which only their blocks tell from the others."""
    times_ms: dict[str, float] = defaultdict(float)
    for op in (op for op in kernels if op.role == "device" and op.time_ms):
        name = op.op_class or "other"
        if op.layer_kind == "experts":
            name = "moe"
        elif op.layer_kind == "attention" and ("bmm" in op.op or "softmax" in op.op):
            name = "attention"
        times_ms[name] += op.time_ms or 0
    return times_ms


def _costs(model: LanguageModel, model_type: str, dtype: str | None) -> ModelCosts:
    """With the types that it has now, which are not its checkpoint's after `dtype` or `quantize`."""
    weights = model.tree.all_weights()
    packed = [weight for weight in weights if weight.multiplies and weight.type not in FLOAT_TYPES]
    name = max(packed, key=lambda weight: weight.size_bytes).type if packed else ""
    parameters = sum(weight.elements for weight in weights)
    return ModelCosts(
        model_type,
        dtype,
        parameters,
        parameters,
        sum(weight.size_bytes for weight in weights),
        None,
        model.layout,
        read_matrices(model.tree, model.layout, {weight.identity: weight.size_bytes for weight in packed}),
        count_norms(model.tree, model.layout),
        WeightType("fp8", "fp8") if name.startswith("float8") else WeightType(name) if name else None,
    )
