"""Without the target GPU: compiles a few configs in full and checks their answers. Nothing is timed."""

from collections.abc import Sequence

from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.progress import Progress
from kprof.kinds.sweep.prune import disagreement
from kprof.kinds.sweep.settings import SweepSettings
from kprof.records.warning import ResultWarning
from kprof.tuning.configs import Config, ConfigRow, config_key
from kprof.tuning.context import SweepContext
from kprof.tuning.outcomes import after_compiling, after_running


def verify(context: SweepContext[SweepSettings], facts: SweepFacts) -> list[ResultWarning]:
    """Updates `facts` in place."""
    chosen = shortlist(facts.rows, facts.default, context.settings.shortlist)
    if not chosen:
        return []
    rows, warnings, widened = {config_key(row.config): row for row in facts.rows}, [], False
    progress = Progress("Checked", len(chosen))
    with (
        context.compilers(facts.target, context.threads - 1) as compilers,
        context.interpreter(facts.target) as interpreter,
    ):
        compiling = [compilers.submit("compile", config) for config in chosen]
        shape = interpreter.ask("check_shape")
        for config, future in zip(chosen, compiling, strict=True):
            early, full = compilers.stored("screen", config), future.result()
            if facts.screening == "early" and early and (doubt := disagreement(config, early, full)):
                warnings.append(screening_warning(doubt))
            row = after_compiling(config, full, facts.target, facts.shared_limits[-1])
            if row.outcome == "fits":
                attempt = interpreter.attempt("interpret", config)
                row, widened = after_running(row, attempt), widened or attempt.widened
            rows[config_key(config)] = row
            progress.add(row)
    facts.rows = list(rows.values())
    if any(row.outcome in ("verified", "wrong") for row in facts.rows):
        sizes = ", ".join(f"{key}={value}" for key, value in shape.items())
        facts.checked = f"in Triton's interpreter, at {sizes}"
        facts.checked += ", with bfloat16 widened to float32, as it interprets bfloat16 wrongly" * widened
    return warnings


def shortlist(rows: Sequence[ConfigRow], default: Config, size: int) -> list[Config]:
    """The default if it fits, and others spread evenly from the least shared memory to the most."""
    fitting = sorted((row for row in rows if row.outcome == "fits"), key=lambda row: row.shared_bytes or 0)
    first = [row.config for row in fitting if row.config == default]
    others = [row.config for row in fitting if row.config != default]
    count = min(size - len(first), len(others))
    return first + [others[(2 * place + 1) * len(others) // (2 * count)] for place in range(count)]


def screening_warning(doubt: str) -> ResultWarning:
    message = f"the figures of configs that were not compiled in full may be off: {doubt}"
    return ResultWarning(
        code="screening", message=message, next_step="Report this, and use another Triton meanwhile."
    )
