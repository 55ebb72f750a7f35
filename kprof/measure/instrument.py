"""`kprof.instrument`: signposts on any Python object, for as long as a `with` block lasts."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from kprof.errors import KprofError
from kprof.measure.labels import Labeller, announce, listening
from kprof.measure.layer_kinds import module_sites
from kprof.measure.signposts import CallSite, Signposts
from kprof.measure.sinks import Sink, listener_for
from kprof.measure.targets import find_calls

Model = TypeVar("Model")


@contextlib.contextmanager
def instrument(
    model: Model,
    stages: Mapping[str, Any] | None = None,
    kinds: Mapping[str, Any] | None = None,
    sink: Sink | None = None,
) -> Iterator[Model]:
    """Labels the model's calls, without changing what they return. Everything is put back on leaving.

    `stages` and `kinds` map a label to a target, or to a list of targets. A target is a dotted path from the
    model (`"blocks.*.attn"`), a callable object, a class, a function, a method, or `(owner, "name")`.
    A torch or MLX module labels by itself whichever of the two levels is not given.

    `sink` is `"nvtx"`, `"torch.profiler"`, or a callable that is sent `m:<stage>` and `c:<kind>` whenever
    they change. Without one, the labels go to the kprof job that is running, if any.
    """
    sites = _sites(model, stages, kinds)
    listener = contextlib.nullcontext() if sink is None else listening(listener_for(sink, Labeller(sites)))
    with Signposts(sites, announce).installed(), listener:
        yield model


def _sites(
    model: object, stages: Mapping[str, Any] | None, kinds: Mapping[str, Any] | None
) -> list[CallSite]:
    sites = {}
    for site in reversed(module_sites(model)):
        stage, kind = site.stage if stages is None else "", site.kind if kinds is None else ""
        sites[id(site.owner), site.method] = replace(site, stage=stage, kind=kind)
    for level, given in (("stage", stages), ("kind", kinds)):
        for label, target in (given or {}).items():
            if not isinstance(label, str) or not label:
                raise KprofError(f"`{level}s` maps a label to what it names, and {label!r} is not a label")
            try:
                calls = find_calls(model, target)
            except KprofError as error:
                raise KprofError(f"the {level} '{label}': {error}") from None
            labels: dict[str, Any] = {level: label} | ({"in_tree": False} if level == "stage" else {})
            for call in calls:
                key = id(call.owner), call.method
                sites[key] = replace(sites.get(key, call), **labels)
    return [site for site in sites.values() if site.stage or site.kind]
