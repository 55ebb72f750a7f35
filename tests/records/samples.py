"""Records with round figures, for tests of what is computed from them."""

from kprof.kinds.llm.facts import LlmFacts, Routing
from kprof.models.sizes import ModelSizes
from kprof.pipeline.aggregate import Expected, aggregate
from kprof.records.machine import Ceiling, DeviceInfo, Host, Probe
from kprof.records.result import Result
from kprof.records.timing import Span, Timing

HOST = Host(name="box", chip="Chip 9", os="Linux", cpus=4, threads=4, memory_bytes=2**34, cache_bytes=2**24)
CPU = DeviceInfo(id="cpu", name="Chip 9", cache_bytes=2**24)
MOMENT = "2026-01-02T03:04:05.000+00:00"


def ceiling(per_second, dtype=None, backend="torch", device="cpu"):
    resource = "matmul" if dtype else "bandwidth"
    return Ceiling(
        device=device, resource=resource, dtype=dtype, per_second=per_second, backend=backend, method="m"
    )


def probe(backend="torch", ceilings=None):
    ceilings = [ceiling(100e9), ceiling(1e12, "float32")] if ceilings is None else ceilings
    return Probe(
        backend=backend,
        host=HOST,
        versions={backend: "1"},
        devices=[CPU],
        ceilings=ceilings,
        finished_at=MOMENT,
    )


def llm_result(attention_ms=(1, 1, 1, 1), kind="attention"):
    """Decode takes 20 ms and moves 1 GB. Of that, the experts take 12 ms and 900 MB."""
    spans = []
    for layer, ms in enumerate(attention_ms):
        for name, layer_kind, part, self_ms, size in (
            ("attn", kind, None, ms, 24e6),
            ("moe.router", "router", "router", 0.25, 1e6),
            ("moe.experts", "experts", "experts", 3, 225e6),
        ):
            spans.append(
                Span(
                    phase="decode",
                    stage=f"layers.{layer}.{name}",
                    layer_kind=layer_kind,
                    layer=layer,
                    part=part,
                    self_ms=self_ms,
                    samples_ms=[self_ms] * 7,
                    bytes=size,
                    flops=size,
                )
            )
    rest = 20 - sum(span.self_ms for span in spans)
    spans.append(
        Span(phase="decode", stage="(remainder)", layer_kind="other", self_ms=rest, bytes=0, flops=0)
    )
    decode = [19, 19.5, 20, 20, 20, 20.5, 21]
    return Result(
        kind="llm",
        status="ok",
        settings={"model": "owner/model", "context": 100, "batch": 1, "quantize": None},
        fingerprint="0" * 16,
        command="snakemake report",
        host=HOST,
        backend="torch",
        device=CPU,
        threads=4,
        versions={"torch": "1"},
        duration_s=1,
        finished_at=MOMENT,
        dtype="float32",
        timings=[
            Timing(phase="prefill", samples_ms=[250], tokens=100, bytes=2e9, flops=100e9),
            Timing(phase="decode", samples_ms=decode, tokens=1, bytes=1e9, flops=1e9, method="signposts"),
        ],
        spans=spans,
        facts=LlmFacts(
            architecture=ModelSizes(model_type="moe", layers=4),
            parameters=10**9,
            weight_bytes=4 * 10**9,
            weight_types={"float32": 4 * 10**9},
            load_ms=100,
            load_peak_bytes=None,
            peak_bytes=5 * 10**9,
            peak_method="counted",
            routing={
                "decode": Routing(bytes_per_expert=112_500_000, experts_read=8, expert_bytes=900_000_000)
            },
        ),
    )


def write_reports(folder, results, probes=None):
    """A `reports/` folder of results by job label. A string in a result's place is the log of a failure."""
    jobs, paths = [], {}
    for index, (label, result) in enumerate(results.items()):
        path = folder / f"{index}.json"
        path.with_suffix(".log").write_text(result) if isinstance(result, str) else result.write(path)
        jobs.append(Expected(label, label, "llm", {"backend": "torch"}, path))
    for found in [probe()] if probes is None else probes:
        found.write(path := folder / f"{found.backend}.json")
        paths[path] = found.backend
    aggregate(folder / "reports", jobs, {None: paths}, "config.yaml", "\n".join(results), "snakemake report")
    return folder / "reports"
