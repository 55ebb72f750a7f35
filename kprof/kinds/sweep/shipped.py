"""Finds the config that an installed server would use at a sweep's shape, so that it is timed as a rival."""

from collections.abc import Iterator

from kprof.kernels.registry import COMPILE_OPTIONS
from kprof.kinds.sweep.facts import Shipped, SweepFacts
from kprof.kinds.sweep.servers import (
    SERVERS,
    TILE_PARAMETERS,
    VLLM,
    ServedOp,
    nearest_entry,
    read_shipped,
    served_op,
)
from kprof.plan.fingerprint import installed_version
from kprof.records.machine import DeviceInfo
from kprof.tuning.configs import KernelConfig
from kprof.tuning.settings import TRITONS

_AS_IF_ABSENT = (("SPLIT_K", 1), ("USE_TMA", False))


def shipped_files(facts: SweepFacts, device: DeviceInfo) -> Iterator[Shipped]:
    if not (op := served_op(facts.shape, facts.space)):
        return
    triton = next(filter(None, map(installed_version, TRITONS)), "")
    for server in SERVERS:
        if body := read_shipped(server, op, device, triton):
            config = _as_run(server, op, nearest_entry(body, facts.shape["tokens"]))
            yield Shipped(server=server, body=body, config=config)


def _as_run(server: str, op: ServedOp, entry: KernelConfig) -> KernelConfig | None:
    """None if it turns on something of the server's own kernel, such as TMA."""
    config = {name: value for name, value in entry.items() if (name, value) not in _AS_IF_ABSENT}
    if config.keys() - set(COMPILE_OPTIONS) != set(TILE_PARAMETERS):
        return None
    if server == VLLM and op.block and not op.dense:
        config["BLOCK_SIZE_K"] = min(config["BLOCK_SIZE_K"], *op.block)
    return config
