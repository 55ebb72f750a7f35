"""The awkward ways, and launches inside torch's ops. Apart, because those take seconds to import."""

import torch

from tests.tuning.kernels.awkward import WAYS, double, doubled, kernel

__all__ = ["kernel"]


def _body(x: torch.Tensor) -> torch.Tensor:
    return doubled(x)


custom_op = torch.library.custom_op("awkward::anywhere", _body, mutates_args=())
cuda_op = torch.library.custom_op("awkward::cuda", _body, mutates_args=(), device_types="cuda")
custom_op.register_fake(torch.empty_like)
cuda_op.register_fake(torch.empty_like)
cuda_op.register_kernel("cpu")(lambda x: x * 3)
_library = torch.library.Library("awkward", "FRAGMENT")
_library.define("direct(Tensor x) -> Tensor")
_library.impl("direct", _body, "CUDA")
_library.impl("direct", torch.empty_like, "Meta")


@torch.library.triton_op("awkward::wrapped", mutates_args=())
def triton_op(x: torch.Tensor) -> torch.Tensor:
    return doubled(x, kernel=torch.library.wrap_triton(double))


WAYS |= {
    "custom op": lambda batch: custom_op(batch.x),
    "cuda op": lambda batch: cuda_op(batch.x),
    "library op": lambda batch: torch.ops.awkward.direct(batch.x),
    "triton op": lambda batch: triton_op(batch.x),
}
