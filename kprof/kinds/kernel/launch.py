"""What can be known of a kernel's own launch without timing it: its resources, and its interpreted answer."""

from contextlib import ExitStack
from dataclasses import dataclass

from kprof.errors import KprofError
from kprof.hardware.gpus import TARGETS
from kprof.hardware.target import Target
from kprof.kernels.registry import KERNELS
from kprof.kinds.kernel.facts import LAUNCH, TRITON, Implementation, Outcome
from kprof.kinds.kernel.settings import INTERPRETER
from kprof.kinds.kernel.worker_args import Card
from kprof.tuning.configs import Config, ConfigRow
from kprof.tuning.context import Workshop
from kprof.tuning.journal import Journal
from kprof.tuning.pinning import HAS_TRITON
from kprof.tuning.pool import Crew
from kprof.tuning.settings import no_triton
from kprof.tuning.verdict import after_compiling


@dataclass(frozen=True)
class Study:
    name: str
    settled: Implementation | None = None  # None if it goes on to run on the device.
    compiled: ConfigRow | None = None


def study(shop: Workshop, card: Card, config: Config, target: Target | None) -> Study:
    if card.lacks_triton:
        return _settled("not_run", no_triton())
    try:
        with ExitStack() as crews:
            return _study(shop, config, target, crews)
    except KprofError as error:
        # Only a pretended GPU has failed, so a real one is still worth a try.
        return Study(TRITON) if target and target.present else _settled("failed", str(error))


def _study(shop: Workshop, config: Config, target: Target | None, crews: ExitStack) -> Study:
    pretended = target or TARGETS["sm_80"]
    compiler = crews.enter_context(shop.compilers(pretended, 1))
    if not HAS_TRITON or not (shop.settings.kernel in KERNELS or compiler.ask("launches_triton", config)):
        return Study(LAUNCH)

    def compile_for(gpu: Target) -> ConfigRow:
        return after_compiling(config, compiler.attempt("compile", config), gpu, gpu.shared_bytes)

    if target and target.present:
        row = compile_for(target)
        return (
            _settled("rejected", row.reason, row) if row.outcome == "rejected" else Study(TRITON, None, row)
        )
    arguments, env = (shop.request, pretended), {"TRITON_INTERPRET": "1"}
    interpreter = Crew(
        f"{INTERPRETER}:Interpreter", arguments, env, Journal(None), shop.settings.timeout_seconds
    )
    interpreting = crews.enter_context(interpreter).submit("interpret", config)
    compiled = compile_for(target) if target else None
    attempt = interpreting.result()
    if attempt.status == "wrong":
        return _settled("wrong", f"in the interpreter, {attempt.reason}", compiled)
    if target and compiled and compiled.outcome in ("rejected", "failed"):
        outcome: Outcome = "rejected" if compiled.outcome == "rejected" else "failed"
        return _settled(outcome, f"on {target.name}, {compiled.reason}", compiled)
    if attempt.status == "ok":
        reason = "not timed without a GPU; right in the interpreter" + " as float32" * attempt.widened
        return _settled("verified", reason, compiled)
    if attempt.status == "unknown":
        return _settled("not_run", f"not timed without a GPU, and {attempt.reason}", compiled)
    return _settled("failed", attempt.reason, compiled)


def _settled(outcome: Outcome, reason: str | None, compiled: ConfigRow | None = None) -> Study:
    return Study(TRITON, Implementation(name=TRITON, outcome=outcome, reason=reason), compiled)
