"""The steps and the predictions of a GGUF model on llama.cpp, for a variant."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

from kprof.backends.libllama import Observer
from kprof.backends.llama_cpp import open_device, use_library
from kprof.kinds.llm.llama_cpp.costs import count_costs
from kprof.kinds.llm.llama_cpp.description import model_sizes
from kprof.kinds.llm.llama_cpp.graph import record
from kprof.kinds.llm.llama_cpp.model import LlamaContext
from kprof.kinds.llm.llama_cpp.run import opened
from kprof.kinds.llm.llama_cpp.stages import stages
from kprof.kinds.llm.llama_cpp.timeline import NodeTimeline
from kprof.kinds.llm.prompt import encoded_rows
from kprof.kinds.llm.prose import prose_settings, token_outputs
from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.breakdown import with_remainder
from kprof.measure.sampler import Budget, sample, wall_timer
from kprof.measure.steps import Step, Steps, TokenOutputs
from kprof.models.download import model_files
from kprof.plan.task import Task
from kprof.records.timing import Span


@contextlib.contextmanager
def llama_steps(task: Task[LlmSettings], phases: Sequence[str]) -> Iterator[Steps]:
    assert task.device
    settings = task.settings
    use_library(settings.libllama)
    device = open_device(task.device, task.threads)
    with opened(model_files(task.manifests[0]), settings, device) as (model, header):
        rows, warnings = encoded_rows(model.encode, settings, model.vocab_size)
        observer, timer = Observer(), wall_timer(device)
        plain, observed = LlamaContext(model, rows), LlamaContext(model, rows, observer)
        names = {tensor.name for tensor in header.tensors}
        nodes = record(observed.prefill, observer, device.library, names)
        recurrent = count_costs(nodes, stages(nodes)).recurrent
        plain.fill_cache(recurrent)
        cases = {case.name: case for case in (plain.prefill, plain.decode) if case.name in phases}

        def spans(name: str, budget: Budget) -> list[Span]:
            if name not in settings.breakdown:
                return []
            observed.fill_cache(recurrent)
            twin = observed.prefill if name == observed.prefill.name else observed.decode
            timeline = NodeTimeline(twin, observer, stages(record(twin, observer, device.library, names)))
            timing = sample([cases[name], timeline.case], timer, budget)[name]
            return with_remainder(list(timeline.spans(len(timing.samples_ms)).values()), timing)

        def outputs() -> TokenOutputs:
            last = {}
            for name, case in cases.items():
                with case.around():
                    case.run()
                    last[name] = plain.logits()
            prose = prose_settings(settings, model_sizes(header, model.vocab_size).max_context)
            (tokens,), made_up = encoded_rows(model.encode, prose, model.vocab_size)
            logits = plain.decoded_logits(tokens)
            plain.fill_cache(recurrent)
            remark = "the tokens are not those of real text" if made_up else None
            return token_outputs(settings, tokens, logits, last, remark)

        timed = {name: Step(case, timer, partial(spans, name)) for name, case in cases.items()}
        yield Steps(timed, outputs, warnings=warnings)
