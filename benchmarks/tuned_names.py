"""Counts the tuned files that vLLM and SGLang ship whose names a sweep of a built-in kernel can give.

    python benchmarks/tuned_names.py FOLDER

The folder holds the packages `vllm` and `sglang`, installed or unzipped. Neither is imported.
"""

import itertools
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from kprof.kernels.registry import builtin_literal
from kprof.kinds.sweep.servers import SERVERS, SGLANG, ServedOp, file_name, served_op, shipped_folder
from kprof.records.machine import DeviceInfo

NAME = re.compile(r"(?:E=(\d+),)?N=(\d+),(?:K=(\d+),)?device_name=(.*?)(?=,|_down|\.json)(.*)")


def ops(experts: str | None, n: str, k: str | None, rest: str) -> Iterator[ServedOp | None]:
    """Of every shape with these sizes that a built-in kernel takes."""
    sizes = {"experts": experts, "expert_size": n} if experts else {"output_size": n, "input_size": k}
    block = re.search(r"\[(\d+), ?(\d+)\]", rest)
    blocks = {"block_n": block[1], "block_k": block[2]} if block else {}
    kernel = "quantised_moe" if experts else "block_matmul"
    choices, space = builtin_literal(kernel, "CHOICES"), builtin_literal(kernel, "SPACE")
    yield served_op(builtin_literal("fused_moe", "SHAPE") | sizes, space) if experts else None
    for values in itertools.product(*choices.values()):
        yield served_op(
            builtin_literal(kernel, "SHAPE") | sizes | blocks | dict(zip(choices, values, strict=True)), space
        )


def can_name(server: str, name: str) -> bool:
    if not (found := NAME.fullmatch(name)):
        return False
    experts, n, k, gpu, rest = found.groups()
    device = DeviceInfo(id="cuda:0", name=gpu.replace("_", " "))
    return any(op and file_name(server, op, device) == name for op in ops(experts, n, k, rest))


def main(folder: Path) -> int:
    missed = False
    for server, op in itertools.product(SERVERS, (ServedOp("E=", None), ServedOp("N=", None))):
        names = [
            path.name
            for path in (folder / server.lower() / shipped_folder(server, op)).rglob("*device_name=*")
        ]
        others = [name for name in names if not can_name(server, name)]
        fp8, other_fp8 = (sum("fp8" in name for name in each) for each in (names, others))
        print(
            f"{server}, {'dense' if op.dense else 'MoE'}: {len(names) - len(others)} of {len(names)}; "
            f"fp8: {fp8 - other_fp8} of {fp8}"
        )
        for rest, count in Counter(NAME.sub(r"\5", name) for name in others).most_common():
            print(f"    not {count} that end in {rest}")
        missed |= not names or (server == SGLANG and not op.dense and other_fp8 > 0)
    return missed


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
