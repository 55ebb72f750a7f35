"""The files of `reports/tuned/`: winners for `use_tuned`, and the tuned files that vLLM and SGLang load."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from kprof.kernels.registry import COMPILE_OPTIONS
from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.final import FASTER, not_slower
from kprof.kinds.sweep.servers import (
    SERVERS,
    SGLANG,
    TILE_PARAMETERS,
    VLLM,
    Body,
    ServedOp,
    file_name,
    nearest_entry,
    served_op,
    triton_folder,
)
from kprof.records.result import Result
from kprof.records.run import JobView
from kprof.tuning.configs import KernelConfig
from kprof.tuning.settings import TRITONS
from kprof.tuning.winners import WINNERS_FILE, Winner

# Nearly every shipped file spans these. With wider steps, a count gets a tile made for under 0.4 of it.
COVERING_TOKENS = (1, 4, 16, 64, 256, 1024, 4096)
_WIDEST_STEP = 4

Sweeps = Sequence[Result[SweepFacts]]


@dataclass
class TunedFile:
    server: str
    path: Path  # From `reports/`.
    body: Body = field(default_factory=dict)
    merged: bool = False  # With the file that the server ships.
    kept: list[int] = field(default_factory=list)  # Swept counts at which the shipped config stays.
    faults: list[tuple[str, str]] = field(default_factory=list)  # Why it is not ready, and the next step.


def report_files(job: JobView[SweepFacts]) -> dict[str, str]:
    """Each one's path from `reports/`, and its text. Only times that were measured on a GPU give any."""
    return winners_file(job, job.facts.winners) | _server_files(job)


def tuned_folder(job: JobView) -> Path:
    return Path("tuned", job.anchor())


def winners_file(job: JobView, winners: Sequence[Winner]) -> dict[str, str]:
    if not winners or not (device := job.result.device):
        return {}
    content = {
        "gpu": device.name,
        "architecture": device.architecture,
        "versions": job.result.versions,
        "winners": [asdict(winner) for winner in winners],
    }
    return {str(tuned_folder(job) / WINNERS_FILE): json.dumps(content, indent=4) + "\n"}


def timed_op(facts: SweepFacts) -> ServedOp | None:
    """The servers' op that this sweep is of, if it has a winner that was timed on a GPU."""
    return served_op(facts.shape, facts.space) if facts.target.architecture and facts.finalists() else None


def file_group(job: JobView[SweepFacts]) -> Sweeps:
    """The jobs that make one tuned file, if this is the first of them. They differ only in token count."""
    group = led_by(job, lambda facts: {**facts.shape, "tokens": None}) if timed_op(job.facts) else []
    return sorted(group, key=lambda result: result.facts.shape["tokens"])


def led_by(job: JobView[SweepFacts], trait: Callable[[SweepFacts], object]) -> list[Result[SweepFacts]]:
    """The timed jobs of this kernel and target that share the trait, if this job is the first of them."""

    def key(result: Result[SweepFacts]) -> object:
        facts = result.facts
        return facts.finalists() and (facts.kernel, facts.target, result.threads, trait(facts))

    own = key(job.result)
    group = [(entry, result) for entry, result in job.siblings if own and key(result) == own]
    return [result for _, result in group] if group and group[0][0].job == job.entry.job else []


def tuned_files(job: JobView[SweepFacts], sweeps: Sweeps) -> list[TunedFile]:
    """One for each server that reads one. Where they can, they share SGLang's folder, or even one file."""
    op, device = timed_op(job.facts), job.result.device
    assert op
    assert device
    triton = next(job.result.versions[name] for name in TRITONS if name in job.result.versions)
    folder = tuned_folder(job) / "configs" / ("" if op.dense else triton_folder(triton))
    files = {
        server: _filled(TunedFile(server, folder / name), sweeps, op)
        for server in SERVERS
        if (name := file_name(server, op, device))
    }
    if op.down and SGLANG in files:
        _match_rows(files[SGLANG], sweeps, _whole_sweeps(job, replace(op, down=False)))
    if (vllm := files.get(VLLM)) and (sglang := files.get(SGLANG)):
        # SGLang would take vLLM's name for these as that of a per-tensor or 16-bit file.
        misread = op.per_channel or op.dtype == "int8_w8a8"
        if misread or (vllm.path == sglang.path and vllm.body != sglang.body):
            vllm.path = tuned_folder(job) / "vllm" / vllm.path.name
    return list(files.values())


def tuned_warnings(sweeps: Sweeps) -> list[str]:
    """Where the winner is no gain on what is there without it."""
    counts: dict[tuple[str, str], list[int]] = {}
    for result in sweeps:
        for pair in not_slower(result.facts, result.timings).items():
            counts.setdefault(pair, []).append(result.facts.shape["tokens"])
    return [
        f"At tokens={listed(tokens)}, {name} is {standing} the config in this file."
        for (name, standing), tokens in counts.items()
    ]


def listed(counts: Sequence[int]) -> str:
    return ", ".join(map(str, counts))


def _filled(file: TunedFile, sweeps: Sweeps, op: ServedOp) -> TunedFile:
    shipped = next((each.body for each in sweeps[0].facts.shipped if each.server == file.server), {})
    file.body, file.merged, slower = dict(shipped), bool(shipped), []
    for result in sweeps:
        tokens = int(result.facts.shape["tokens"])
        outrun = FASTER in not_slower(result.facts, result.timings).values()
        if shipped and (outrun or not _beats_shipped(result, file.server)):
            file.kept.append(tokens)
            file.body[tokens] = nearest_entry(shipped, tokens)
        else:
            file.body[tokens] = result.facts.finalists()[0].config
            slower += [tokens] * outrun
    file.body = dict(sorted(file.body.items()))
    if slower:
        fault = f"at tokens={listed(slower)}, another config is faster than the winner"
        file.faults.append((fault, "Widen `space` or raise `budget`."))
    if len(file.kept) == len(sweeps):
        fault = "no winner was shown to be faster than the config that the server ships"
        file.faults.append((fault, "Keep the shipped file, or widen `space` or raise `budget`."))
    if not shipped and (gap := _uncovered(list(file.body))):
        fault = f"it has no token count {gap}, and the server takes the nearest at any distance"
        step = (
            f"Set `tokens: [{listed(COVERING_TOKENS)}]`, or sweep beside the server to merge with its file."
        )
        file.faults.append((fault, step))
    file.faults += dict.fromkeys(
        fault for each in sweeps for fault in _unfit(each.facts.finalists()[0].config, op)
    )
    return file


def _beats_shipped(result: Result[SweepFacts], server: str) -> bool:
    """In the final: as a config of the swept kernel, or as an alternative that has the server's name."""
    row = next((each.row for each in result.facts.shipped if each.server == server), None)
    if row and row.rank:
        return row.rank > 1
    tied = not_slower(result.facts, result.timings)
    rivals = [timing.phase for timing in result.timings if server in timing.phase]
    return bool(rivals) and not any(f"'{name}'" in tied for name in rivals)


def _uncovered(counts: Sequence[int]) -> str | None:
    if counts[-1] < COVERING_TOKENS[-1]:
        return f"above {counts[-1]}"
    if counts[0] > COVERING_TOKENS[0]:
        return f"below {counts[0]}"
    steps = (pair for pair in itertools.pairwise(counts) if pair[0] < COVERING_TOKENS[-1])
    return next((f"between {low} and {high}" for low, high in steps if high > _WIDEST_STEP * low), None)


def _unfit(config: KernelConfig, op: ServedOp) -> Iterator[tuple[str, str]]:
    """A user's kernel may allow what the servers' do not."""
    for name in sorted(config.keys() - {*TILE_PARAMETERS, *COMPILE_OPTIONS}):
        yield f"the server's kernel may not take {name}", f"Take {name} out of `space`."
    if op.block and op.block[1] % config["BLOCK_SIZE_K"]:
        fault = "a BLOCK_SIZE_K that does not divide `block_k` makes a server use the wrong scales"
        yield fault, f"Set BLOCK_SIZE_K under `space` to divisors of {op.block[1]}."


def _whole_sweeps(job: JobView[SweepFacts], op: ServedOp) -> Sweeps:
    same = (r for _, r in job.siblings if r.facts.target == job.facts.target and timed_op(r.facts) == op)
    return sorted(same, key=lambda result: result.facts.shape["tokens"])


def _match_rows(down: TunedFile, sweeps: Sweeps, whole: Sweeps) -> None:
    """Both matmuls share one sort, so SGLang gives the second the BLOCK_SIZE_M of the main file."""
    op = timed_op(whole[0].facts) if whole else None
    if not op:
        fault = "it must have the BLOCK_SIZE_M of the main file, which was not swept"
        down.faults.append((fault, "Set `projection: [both, down]` under `shape`."))
        return
    main, lacking = _filled(TunedFile(SGLANG, Path()), whole, op).body, []
    for facts in (result.facts for result in sweeps if result.facts.shape["tokens"] not in down.kept):
        tokens = int(facts.shape["tokens"])
        timed = sorted((row for row in facts.rows if row.median_ms), key=lambda row: row.median_ms or 0)
        rows = nearest_entry(main, tokens)["BLOCK_SIZE_M"]
        alike = [row.config for row in (*facts.finalists(), *timed) if row.config["BLOCK_SIZE_M"] == rows]
        # Only the winner is known to beat a shipped config.
        if alike and (not down.merged or alike[0] == down.body[tokens]):
            down.body[tokens] = alike[0]
        else:
            lacking.append(tokens)
    if lacking:
        fault = (
            f"at tokens={listed(lacking)}, no config with the main file's BLOCK_SIZE_M is known to be fast"
        )
        down.faults.append((fault, "Set BLOCK_SIZE_M under `space` to the main file's, or raise `budget`."))


def _server_files(job: JobView[SweepFacts]) -> dict[str, str]:
    if not (sweeps := file_group(job)) or not (device := job.result.device):
        return {}
    files, texts = tuned_files(job, sweeps), {}
    for file in files:
        provenance = {
            "kernel": job.facts.kernel,
            "note": "These were the fastest for this kernel. Another kernel may rank configs otherwise.",
            "warnings": tuned_warnings(sweeps),
            "servers": {each.server: _standing(each) for each in files if each.path == file.path},
            "device": device.name,
            "shape": {key: value for key, value in job.facts.shape.items() if key != "tokens"},
            "versions": job.result.versions,
            "inputs": job.result.inputs,
            "median_ms": {r.facts.shape["tokens"]: r.facts.finalists()[0].final_ms for r in sweeps},
            "finished_at": max(result.finished_at for result in sweeps),
        }
        # Any key but a token count breaks SGLang's loader, so the rest goes beside it.
        for suffix, content in ((".json", file.body), (".provenance.json", provenance)):
            texts[str(file.path.with_suffix(suffix))] = json.dumps(content, indent=4) + "\n"
    return texts


def _standing(file: TunedFile) -> dict[str, object]:
    reasons = [fault for fault, _ in file.faults]
    return {"ready": not reasons, "reasons": reasons, "merged": file.merged, "shipped_kept_at": file.kept}
