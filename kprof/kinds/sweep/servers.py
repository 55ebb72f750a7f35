"""What vLLM 0.35 and SGLang 1.0 call a tuned file, and where they keep those that they ship."""

import importlib.util
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kprof.errors import KprofError
from kprof.hardware.gpus import device_names
from kprof.records.machine import DeviceInfo
from kprof.tuning.configs import KernelConfig

VLLM, SGLANG = SERVERS = ("vLLM", "SGLang")
TILE_PARAMETERS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M")
# In each one's package: the folder of MoE files, and that of dense ones.
_SHIPPED = {
    VLLM: ("model_executor/layers/fused_moe/configs", "model_executor/layers/quantization/utils/configs"),
    SGLANG: ("srt/layers/moe/moe_runner/triton_utils/configs", "kernels/ops/gemm/configs"),
}
_UNNAMED_DTYPES = ("float16", "bfloat16")
# A bare `float8` does not say which of their schemes it is.
_NAMED_DTYPES = ("float32", "fp8_w8a8", "int8_w8a8", "int8_w8a16")
# vLLM names these by their PCI id, whatever the driver calls them.
_RADEONS = {
    "7900 XTX": "RX7900XTX",
    "9070 XT": "RX9070XT",
    "R9700": "R9700",
    "8060S": "8060S",
    "890M": "890M",
}

Body = dict[int, KernelConfig]  # By token count.


@dataclass(frozen=True)
class ServedOp:
    """All that a file's name says, but for the GPU."""

    sizes: str  # E=128,N=384 for an MoE, or N=4608,K=7168 for a dense matmul.
    dtype: str | None
    block: tuple[int, int] | None = None
    per_channel: bool = False
    down: bool = False  # The second matmul of an MoE alone.

    @property
    def dense(self) -> bool:
        return self.sizes.startswith("N=")

    def why_unnamed(self) -> str | None:
        """A file under a guessed name is never loaded, or is loaded for another kernel."""
        known = ("fp8_w8a8", "int8_w8a8") if self.dense else (*_UNNAMED_DTYPES, *_NAMED_DTYPES)
        if self.dtype in known:
            return None
        stated = f"`{self.dtype}`" if self.dtype else "not stated"
        return f"the shape's `dtype` is {stated}, and the servers' files go by {', '.join(known)}"


def served_op(shape: Mapping[str, Any], space: Mapping[str, Any]) -> ServedOp | None:
    """None unless the kernel has the shape keys and the parameters of a built-in that servers have too."""
    if not {*TILE_PARAMETERS, "num_warps", "num_stages"} <= space.keys() or "tokens" not in shape:
        return None
    stated = shape.get("quantisation") or shape.get("dtype")
    dtype = str(stated).removeprefix("torch.") if stated else None
    blockwise = shape.get("scales", "block") == "block" and shape.get("block_n") and shape.get("block_k")
    block = (int(shape["block_n"]), int(shape["block_k"])) if blockwise else None
    if {"experts", "expert_size"} <= shape.keys():
        per_channel = shape.get("scales") == "channel" and dtype in ("fp8_w8a8", "int8_w8a8")
        sizes = f"E={int(shape['experts'])},N={int(shape['expert_size'])}"
        return ServedOp(sizes, dtype, block, per_channel, shape.get("projection") == "down")
    if block and {"output_size", "input_size"} <= shape.keys():
        return ServedOp(f"N={int(shape['output_size'])},K={int(shape['input_size'])}", dtype, block)
    return None


def file_name(server: str, op: ServedOp, device: DeviceInfo) -> str | None:
    """None if this server reads no file for the op."""
    if op.why_unnamed():
        return None
    dtype = "" if op.dtype in _UNNAMED_DTYPES else f",dtype={op.dtype}"
    if server == SGLANG:
        block = f",block_shape=[{op.block[0]}, {op.block[1]}]" if op.block else ""
        rest = ",per_channel_quant=True" * op.per_channel + "_down" * op.down
        return f"{op.sizes},device_name={re.sub('[ /]', '_', device.name)}{dtype}{block}{rest}.json"
    # Its `_down` files are for a path with TMA, which is not timed here.
    if op.down or (op.dense and op.dtype == "int8_w8a8"):
        return None
    gpu = _vllm_device_name(device)
    if not op.dense:
        gpu = "NVIDIA_H200" if "H200" in gpu.split("_") else gpu
        dtype = "" if op.dtype == "int8_w8a8" else dtype  # Its look-up has no case for that.
    block = f",block_shape=[{op.block[0]},{op.block[1]}]" if op.block else ""
    return f"{op.sizes},device_name={gpu}{dtype}{block}.json"


def _vllm_device_name(device: DeviceInfo) -> str:
    names = device_names(device)
    name = names[1] if len(names) == 2 else device.name
    if instinct := re.search(r"MI3(00A|00X HF|00X|08X|25X)\b", name):
        name = f"AMD Instinct {instinct[0]}"
    elif radeon := next((own for part, own in _RADEONS.items() if part in name), None):
        name = f"AMD Radeon {radeon}"
    return re.sub(r"[\s/]+", "_", name)


def shipped_folder(server: str, op: ServedOp) -> str:
    """From the server's package."""
    return _SHIPPED[server][op.dense]


def read_shipped(server: str, op: ServedOp, device: DeviceInfo, triton: str) -> Body:
    """The file that this server would load, if it is installed and has one. It is not imported."""
    package, name = importlib.util.find_spec(server.lower()), file_name(server, op, device)
    if not package or not package.submodule_search_locations or not name:
        return {}
    folders = [Path(package.submodule_search_locations[0], shipped_folder(server, op))]
    if server == SGLANG and not op.dense:
        versions = folders[0].glob("triton_*")
        newest_first = sorted(
            versions, key=lambda v: [int(n) for n in re.findall(r"\d+", v.name)], reverse=True
        )
        folders = [folders[0] / triton_folder(triton), *newest_first]
    if not (path := next((folder / name for folder in folders if (folder / name).is_file()), None)):
        return {}
    try:
        body = json.loads(path.read_bytes())
        return {int(tokens): dict(config) for tokens, config in body.items() if tokens != "triton_version"}
    except (ValueError, TypeError, AttributeError) as error:
        raise KprofError(f"{path} is not a tuned file ({error}): install {server} again") from None


def triton_folder(version: str) -> str:
    return f"triton_{version.partition('+')[0].replace('.', '_')}"


def nearest_entry(body: Body, tokens: int) -> KernelConfig:
    """At any distance, as both servers take it."""
    return body[min(body, key=lambda count: abs(count - tokens))]
