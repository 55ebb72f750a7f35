"""The report's tables of the machine, its ceilings, and where each result comes from."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from kprof.plan.host import driver_names
from kprof.records.machine import Probe, best_ceilings
from kprof.records.result import Result
from kprof.records.run import Run
from kprof.records.warning import ResultWarning
from kprof.report.formatting import duration, plural, scaled, size
from kprof.report.parts import Table


def machine_tables(run: Run) -> Iterator[Table]:
    for name, probes in run.machines().items():
        yield from _tables(name, probes, run.copied.get(name or ""))


def _tables(machine: str | None, probes: list[Probe], copied_at: str | None) -> Iterator[Table]:
    host = probes[0].host
    devices = {device.id: device for probe in probes for device in probe.devices}
    rows = [
        ["Host", f"{host.name}, {host.os}"],
        ["Processor", f"{host.chip}: {host.cpus} CPUs, {host.threads} usable threads"],
        [
            "Memory",
            size(host.memory_bytes)
            + (f", {size(host.cache_bytes)} last-level cache" if host.cache_bytes else ""),
        ],
        *(
            [device.id, f"{device.name}, {size(device.memory_bytes)}"]
            for device in devices.values()
            if device.id != "cpu"
        ),
        *([["Driver", ", ".join(drivers)]] if (drivers := driver_names(probes[0].drivers)) else []),
        *([probe.backend, probe.unavailable or _versions(probe.versions)] for probe in probes),
    ]
    note = f"Nothing ran here: its results are copied from a run of {moment(copied_at)}." if copied_at else ""
    yield Table(machine or "Host and devices", (), rows, note, text_columns=2)
    rows = []
    for device, threads in _probed(probes):
        for name, best in sorted(best_ceilings(probes, device, threads).items()):
            unit = "FLOP/s" if best.dtype else "B/s"
            own = (best_ceilings([probe], device, threads).get(name) for probe in probes if probe.devices)
            each = [scaled(ceiling.per_second if ceiling else None, unit) for ceiling in own]
            label = f"{name} matmul" if best.dtype else "memory bandwidth"
            method = f"{best.backend}: {best.method}"
            rows.append([_device_label(device, threads), label, method, scaled(best.per_second, unit), *each])
    if rows:
        yield Table(
            f"Measured ceilings of {machine}" if machine else "Measured ceilings",
            (
                "Device",
                "Resource",
                "Reached by",
                "Ceiling",
                *(probe.backend for probe in probes if probe.devices),
            ),
            rows,
            note="A ceiling is the fastest sample that any of these backends reached on the device, "
            f"measured at {moment(min(probe.finished_at for probe in probes))}. "
            + ("" if copied_at else "Delete results/machine to measure it again."),
            text_columns=3,
        )


def machine_warnings(run: Run) -> list[tuple[str, ResultWarning]]:
    """Each with what it is about."""
    return [
        (f"ceilings of {name}" if name else "ceilings", warning)
        for name, probes in run.machines().items()
        for warning in _warnings(probes)
    ]


def unused_gpus(run: Run) -> list[ResultWarning]:
    found = (
        replace(warning, message=f"on {probe.machine}, {warning.message}") if probe.machine else warning
        for probe in run.probes
        if (warning := probe.unused_gpu)
    )
    return list(dict.fromkeys(found))


def _warnings(probes: list[Probe]) -> list[ResultWarning]:
    warnings = [warning for probe in probes for warning in probe.warnings]
    for device, threads in _probed(probes):
        if busy := [name for name, best in best_ceilings(probes, device, threads).items() if best.warnings]:
            where = _device_label(device, threads)
            message = f"the machine was busy while these were measured on {where}: {', '.join(busy)}"
            next_step = "They may be too low. Run again when it is idle: no job is measured again."
            warnings.append(ResultWarning("busy", message, next_step))
    if any(probe.beaten for probe in probes):
        message = "a step ran faster than they allow, so they are too low"
        warnings.append(
            ResultWarning("beaten", message, "Run again: the machine is probed, and no job reruns.")
        )
    return warnings


def _probed(probes: list[Probe]) -> list[tuple[str, int | None]]:
    """Each device, with each of its thread counts."""
    found = {(ceiling.device, ceiling.threads) for probe in probes for ceiling in probe.ceilings}
    return sorted(found, key=lambda pair: (pair[0] == "cpu", pair[0], -(pair[1] or 0)))


def _device_label(device: str, threads: int | None) -> str:
    return f"{device}, {plural(threads, 'thread')}" if threads else device


def provenance_table(result: Result) -> Table:
    device = f"{result.device.name} ({result.device.id}), " if result.device else ""
    rows = [
        ["Finished", f"{moment(result.finished_at)}, after {duration(result.duration_s * 1e3)}"],
        ["Command", result.command],
        ["Machine" if device else "Read on", f"{result.host.name}: {result.host.chip}, {result.host.os}"],
        *([["Ran on", f"{device}up to {result.threads} threads"]] if device else []),
        ["Versions", _versions(result.versions)],
        *([["Driver", result.driver]] if result.driver else []),
        *([["Environment", shlex.join(map("=".join, result.variables.items()))]] if result.variables else []),
        *([location, version] for location, version in result.inputs.items()),
        ["Fingerprint", result.fingerprint],
    ]
    return Table("Where this result comes from", (), rows, text_columns=2, folded=True)


def moment(timestamp: str) -> str:
    return f"{timestamp[:16].replace('T', ' ')} UTC"


def _versions(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())
