"""What a variant of a language model is compared by: prefill, decode, and its predictions on real text."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from kprof.backends import open_device
from kprof.kinds.llm.language_model import LanguageModel, NoBreakdown
from kprof.kinds.llm.loading import load
from kprof.kinds.llm.module_tree import find_blocks
from kprof.kinds.llm.prompt import token_rows
from kprof.kinds.llm.prose import prose_settings, token_outputs
from kprof.kinds.llm.random_weights import random_rows
from kprof.kinds.llm.run import decode_case, fill_cache
from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.breakdown import with_remainder
from kprof.measure.sampler import Budget, Case, Timer, after_calling, sample, wall_timer
from kprof.measure.steps import Step, Steps, TokenOutputs
from kprof.models.download import model_folder
from kprof.plan.backends import LLAMA_CPP
from kprof.plan.task import Task
from kprof.records.timing import Span


def imports(settings: LlmSettings) -> list[str]:
    return [] if settings.backend == LLAMA_CPP else [str(settings.model_module)]


def steps(task: Task[LlmSettings], phases: Sequence[str]) -> contextlib.AbstractContextManager[Steps]:
    if task.settings.backend != LLAMA_CPP:
        return _framework_steps(task, phases)
    from kprof.kinds.llm.llama_cpp.steps import llama_steps  # It needs gguf, which the others do not.

    return llama_steps(task, phases)


@contextlib.contextmanager
def _framework_steps(task: Task[LlmSettings], phases: Sequence[str]) -> Iterator[Steps]:
    assert task.device
    settings, folder = task.settings, model_folder(task.manifests[0])
    loaded = load(folder, settings, open_device(settings.backend, task.device, task.threads))
    model, sizes, timer = loaded.model, loaded.architecture, wall_timer(loaded.device)
    prefill = Case("prefill", model.prefill, partial(after_calling, model.clear_cache))
    cases = [case for case in (prefill, decode_case(model)) if case.name in phases]

    def outputs() -> TokenOutputs:
        last = {}
        for case in cases:
            with case.around():
                output: Any = case.run()
                last[case.name] = model.on_host(output[1][-1])
        prose, size, remarks = prose_settings(settings, sizes.max_context), sizes.vocab_size, []
        rows, made_up = (
            (random_rows(prose, size), True) if settings.random_weights else token_rows(folder, prose, size)
        )
        remarks += ["the tokens are not those of real text"] if made_up else []
        logits, deployed = model.logits(rows[0])
        if settings.mode != "eager":
            remarks.append(
                f"{deployed} of the positions ran as `mode: {settings.mode}`, and the rest eagerly"
            )
        return token_outputs(settings, rows[0], logits, last, "; ".join(remarks) or None)

    with model.running():
        if "decode" in phases:
            fill_cache(model, loaded.device)
        timed = {
            case.name: Step(case, timer, partial(_spans, model, case, timer))
            if case.name in settings.breakdown
            else Step(case, timer)
            for case in cases
        }
        yield Steps(timed, outputs, warnings=model.warnings)


def _spans(model: LanguageModel, step: Case, timer: Timer, budget: Budget) -> list[Span]:
    try:
        breakdown = model.breakdown(step, find_blocks(model.tree))
        timings = sample([step, *breakdown.cases], timer, budget)
        return with_remainder([span for span, _ in breakdown.parts(timings)], timings[step.name])
    except (MemoryError, NoBreakdown) as error:
        print(f"No stages for {step.name}: {error}")
        return []
