"""Uses CUDA in many ways. Each `note` states what a real GPU gives, and then what the script got."""

import sys
import threading

import torch
import torch.utils.checkpoint
import triton
from probes import note


def expect(name, got, wanted):
    note(f"{name}: {'ok' if got == wanted else f'{got}, not {wanted}'}")


def place(tensor):
    return str(tensor.device), tensor.is_cuda, tensor.is_meta, tensor.get_device()


GPU, HOST = ("cuda:0", True, False, 0), ("cpu", False, False, -1)
host = torch.ones(4)
forms = ["cuda", "cuda:0", 0, torch.device("cuda"), torch.device("cuda", 0), torch.device(0)]
made = [torch.zeros(2, device=form) for form in forms] + [host.to(form) for form in forms]
gpu = made[0]
made += [host.cuda(), host.cuda(0), host.to(gpu), host.type_as(gpu), host.to(device="cuda"), gpu[1:] + 1]
made += [torch.tensor([1], device="cuda"), torch.as_tensor(host, device="cuda"), gpu.new_ones(3)]
made += [torch.empty_like(gpu), host.pin_memory().to("cuda", torch.half, non_blocking=True)]
made += [torch.randn(2, device="cuda", generator=torch.Generator("cuda").manual_seed(1))]
made += [torch.nn.Linear(2, 2).cuda().weight, torch.nn.Linear(2, 2).to("cuda", torch.half).weight]
with torch.device("cuda"):
    made.append(torch.ones(1))
torch.set_default_device("cuda")
made.append(torch.arange(3))
torch.set_default_device(None)
expect("on the GPU", {place(tensor) for tensor in made}, {GPU})
expect("on the host", {place(t) for t in (host, gpu.cpu(), gpu.to("cpu"), host.copy_(made[6]))}, {HOST})
expect("no copy", (gpu.cuda() is gpu, gpu.to("cuda") is gpu, place(gpu)), (True, True, GPU))
expect("meta", torch.empty(2, device="meta").device.type, "meta")
expect("values", torch.tensor([0, 3, 9], device="cuda").diff().tolist(), [3, 6])

stated = torch.cuda.get_device_properties(gpu.device)
limits = triton.runtime.driver.active.utils.get_device_properties(torch.cuda.current_device())
expect("count", (torch.cuda.is_available(), torch.cuda.device_count()), (True, 1))
torch.cuda.memory.reset_peak_memory_stats(), torch.cuda.cudart().cudaProfilerStart()
torch.cuda.profiler.stop(), torch.cuda.default_generators[0].manual_seed(torch.cuda.random.initial_seed())
print(torch.cuda.memory_summary(), torch.cuda.memory_stats()["allocated_bytes.all.peak"])
build = any(torch.cuda.get_arch_list()), torch._C._cuda_getCurrentRawStream(0), gpu.type(), host.type()
expect("build", build, (True, 0, "torch.cuda.FloatTensor", "torch.FloatTensor"))
expect("accelerator", torch.accelerator.current_accelerator().type, "cuda")
gpu_facts = torch.cuda.get_device_name(), torch.cuda.get_device_capability(), stated.multi_processor_count
expect("properties", repr((*gpu_facts, limits["max_shared_mem"])), sys.argv[1])

with torch.autocast("cuda", torch.bfloat16):
    product = made[0][None] @ made[1][:, None]
    dtypes = product.dtype, product.softmax(0).dtype, (host @ host).dtype
expect("autocast", dtypes, (torch.bfloat16, torch.float32, torch.float32))

stream, start, end = torch.cuda.Stream(), *(torch.cuda.Event(enable_timing=True) for _ in range(2))
stream.wait_stream(torch.cuda.current_stream())
with torch.cuda.device(0), torch.cuda.stream(stream):
    start.record()
    written = note("in a stream: ok")
    end.record()
torch.cuda.synchronize()
print(1 / start.elapsed_time(end), triton.testing.do_bench(lambda: note("in do_bench: ok")))


@torch.library.custom_op("probes::inner", mutates_args=(), device_types="cuda")
def inner(x: torch.Tensor) -> torch.Tensor:
    expect("in a custom op", place(torch.empty(1, device=x.device)), GPU)
    return x.clone()


library = torch.library.Library("probes", "FRAGMENT")
library.define("composite(Tensor x) -> Tensor")
library.impl("composite", lambda x: expect("in a composite op", place(x), GPU) or x * 2)


class Quantised(torch.Tensor):
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=inner.device)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.mul:
            expect("in a subclass's function", {place(t) for t in args}, {GPU})
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        expect("in a subclass's op", place(args[0]), GPU)
        return op(args[0], args[1].inner)


large = torch.ones(2**21, device="cuda")
expect("after them", place(torch.mul(torch.ops.probes.composite(large), Quantised(large))), GPU)


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2, x * 3

    @staticmethod
    def backward(context, used, unused):
        expect("in backward", {place(t) for t in (used, unused, torch.ones(1, device="cuda"))}, {GPU})
        return inner(used)


leaf = torch.ones(2, device="cuda", requires_grad=True)
Twice.apply(leaf)[0].sum().backward()
torch.utils.checkpoint.checkpoint(torch.sin, leaf, use_reentrant=False).sum().backward()
torch.optim.AdamW([leaf]).step()
scaler = torch.amp.GradScaler()
scaler.scale((leaf * written).sum()).backward()
scaler.step(torch.optim.SGD([leaf]))
scaler.update()
expect("gradient", place(leaf.grad), GPU)
threading.Thread(target=lambda: expect("in a thread", place(host.cuda()), GPU)).start()

torch.testing.assert_close(written, torch.ones_like(written))
assert written.item() == 1
error = (written - 1).abs().max().item()
if torch.isnan(written).any():
    raise SystemExit(1)
print(written, f"{written[0]} {error}")
note("after checks: ok")
sys.exit(0)
