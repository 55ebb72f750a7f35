"""Calls libggml through ctypes. Every pointer is opaque, so one binding serves many versions."""

import contextlib
import ctypes
import importlib.util
import itertools
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t
from ctypes import c_void_p as pointer
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from numpy.typing import NDArray

from kprof.errors import KprofError
from kprof.records.machine import GgmlBuild

Array = NDArray[Any]
Tensor = int
MAPPED = "mapped"
_ALIGNMENT = 64
_CPU_DEVICE = 0


class _InitParams(ctypes.Structure):
    _fields_ = [("mem_size", c_size_t), ("mem_buffer", pointer), ("no_alloc", c_bool)]


class _Feature(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("value", c_char_p)]


# Without the prefix `ggml_`: the result's type, then the arguments'.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "commit": (c_char_p,),
    "init": (pointer, _InitParams),
    "free": (None, pointer),
    "blck_size": (c_int64, c_int),
    "type_size": (c_size_t, c_int),
    "nbytes": (c_size_t, pointer),
    "tensor_overhead": (c_size_t,),
    "graph_overhead_custom": (c_size_t, c_size_t, c_bool),
    "new_tensor": (pointer, pointer, c_int, c_int, POINTER(c_int64)),
    "new_graph_custom": (pointer, pointer, c_size_t, c_bool),
    "build_forward_expand": (None, pointer, pointer),
    "quantize_chunk": (c_size_t, c_int, pointer, pointer, c_int64, c_int64, c_int64, pointer),
    "threadpool_params_init": (None, pointer, c_int),
    "backend_load_all_from_path": (None, c_char_p),
    "backend_dev_by_type": (pointer, c_int),
    "backend_dev_init": (pointer, pointer, c_char_p),
    "backend_dev_backend_reg": (pointer, pointer),
    "backend_dev_supports_op": (c_bool, pointer, pointer),
    "backend_reg_get_proc_address": (pointer, pointer, c_char_p),
    "backend_free": (None, pointer),
    "backend_graph_compute": (c_int, pointer, pointer),
    "backend_cpu_buffer_from_ptr": (pointer, pointer, c_size_t),
    "backend_buft_name": (c_char_p, pointer),
    "backend_buft_get_alloc_size": (c_size_t, pointer, pointer),
    "backend_buft_alloc_buffer": (pointer, pointer, c_size_t),
    "backend_buffer_get_base": (pointer, pointer),
    "backend_buffer_free": (None, pointer),
    "backend_tensor_alloc": (c_int, pointer, pointer, pointer),
    "backend_tensor_set": (None, pointer, pointer, c_size_t, c_size_t),
    # Operations take a context and tensors, and return a tensor.
    **dict.fromkeys(("silu", "gelu", "relu", "sqr", "swiglu", "geglu", "reglu"), (pointer,) * 3),
    **dict.fromkeys(("mul_mat", "swiglu_split", "geglu_split", "reglu_split"), (pointer,) * 4),
    "mul_mat_id": (pointer,) * 5,
}


def bundled_library() -> Path | None:
    """The one that ggml-python built. Its own bindings stay unloaded: some declare wrong types."""
    spec = importlib.util.find_spec("ggml")
    return next(Path(spec.origin).parent.glob("lib/libggml.*"), None) if spec and spec.origin else None


@cache
def load(path: str | None = None) -> "GgmlLibrary":
    return GgmlLibrary(path)


def aligned(shape: Sequence[int], dtype: type = np.float32) -> Array:
    """Zeros that start on a cache line, as ggml's own buffers do."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def _bare_call(function: Any, *pointers: int) -> "partial[int]":
    """It neither converts arguments nor hands over the GIL, which take microseconds from a cold cache."""
    bare = ctypes.PYFUNCTYPE(c_int)(ctypes.cast(function, pointer).value or 0)
    bare.argtypes = None  # type: ignore[assignment]
    return partial(bare, *map(pointer, pointers))


class GgmlLibrary:
    """ggml's functions, as attributes without their prefix."""

    def __init__(self, custom: str | None) -> None:
        path = Path(custom).absolute() if custom else bundled_library()
        if not path:
            raise KprofError("ggml-python has no libggml: reinstall it, or set `libggml`")
        self._name = custom or str(path)
        for part in ("base", "cpu"):  # A build that was moved no longer finds these by itself.
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(path.with_name(path.name.replace("libggml", f"libggml-{part}"))))
        try:
            self._library = ctypes.CDLL(str(path))
        except OSError as error:
            raise KprofError(f"{self._name} does not load as a shared library ({error})") from None
        for name, (result, *arguments) in _FUNCTIONS.items():
            function = getattr(self._library, f"ggml_{name}", None)
            if not function:
                raise self._missing_function(f"ggml_{name}")
            function.restype, function.argtypes = result, arguments
        if not self.backend_dev_by_type(_CPU_DEVICE):  # llama.cpp's releases pick a CPU backend at run time.
            self.backend_load_all_from_path(bytes(path.parent))
        self.cpu = self.backend_dev_by_type(_CPU_DEVICE)
        if not self.cpu:
            raise KprofError(f"{self._name} finds no CPU backend: keep libggml-cpu in the same folder")
        registry = self.backend_dev_backend_reg(self.cpu)
        listed = self.cpu_function("ggml_backend_get_features", POINTER(_Feature), pointer)(registry)
        features = itertools.takewhile(lambda item: item.name, (listed[i] for i in itertools.count()))
        self.build = GgmlBuild(
            version=self.version().decode(),
            commit=self.commit().decode(),
            path=custom,
            features=[(f.name if f.value == b"1" else f.name + b"=" + f.value).decode() for f in features],
        )

    def __getattr__(self, name: str) -> Any:
        if name not in _FUNCTIONS:
            raise AttributeError(name)
        return getattr(self._library, f"ggml_{name}")

    def cpu_function(self, name: str, *signature: Any) -> Any:
        """A function of the CPU backend, which may be a library of its own that ggml has loaded."""
        address = self.backend_reg_get_proc_address(self.backend_dev_backend_reg(self.cpu), name.encode())
        if not address:
            raise self._missing_function(name)
        return CFUNCTYPE(*signature)(address)

    def type_code(self, name: str) -> int:
        code = GGMLQuantizationType[name]
        if (self.blck_size(code), self.type_size(code)) != GGML_QUANT_SIZES[code]:
            raise KprofError(
                f"ggml {self.build.version} does not know the type {name}: set `libggml` to a newer one"
            )
        return int(code)

    def quantise(self, rows: Array, type_name: str) -> Array:
        """Float32 rows as rows of bytes. Other threads run meanwhile."""
        code, rows = self.type_code(type_name), np.ascontiguousarray(rows, np.float32)
        count, length = rows.shape
        blocks, rest = divmod(length, self.blck_size(code))
        if rest:  # ggml would abort.
            raise KprofError(f"{type_name} cannot hold rows of {length}")
        packed = np.empty((count, blocks * self.type_size(code)), np.uint8)
        self.quantize_chunk(code, rows.ctypes.data, packed.ctypes.data, 0, count, length, None)
        return packed

    def _missing_function(self, function: str) -> KprofError:
        return KprofError(
            f"{self._name} has no {function}: it is not libggml, or is too old. Build a newer one"
        )


class GgmlRuntime(contextlib.ExitStack):
    """ggml's CPU backend with its threads, and tensors that are views of numpy arrays.

    Shapes are in numpy's order. An operation reads and writes arrays, not other operations' tensors, so
    any sequence of operations makes a graph.
    """

    def __init__(self, library: GgmlLibrary, threads: int) -> None:
        super().__init__()
        self.library = ggml = library
        self._arrays: list[Array] = []
        self.callback(self._arrays.clear)  # Last of all, once no tensor refers to them.
        # Without a pool of its own, a build that lacks OpenMP starts new threads for every graph.
        parameters = ctypes.create_string_buffer(4096)
        ggml.threadpool_params_init(parameters, threads)
        pool = ggml.cpu_function("ggml_threadpool_new", pointer, pointer)(parameters)
        self.callback(ggml.cpu_function("ggml_threadpool_free", None, pointer), pool)
        self.backend = ggml.backend_dev_init(ggml.cpu, None)
        self.callback(ggml.backend_free, self.backend)
        ggml.cpu_function("ggml_backend_set_n_threads", None, pointer, c_int)(self.backend, threads)
        ggml.cpu_function("ggml_backend_cpu_set_threadpool", None, pointer, pointer)(self.backend, pool)

    def operation(self, name: str, output: Array, *inputs: Array) -> Tensor:
        return self._bind(self._apply(name, *map(self._view, inputs)), output)

    def matmul(
        self, weights: Array, type_name: str, output: Array, *inputs: Array, repack: bool = False
    ) -> tuple[Tensor, str]:
        """`weights` are rows of bytes, and `inputs` the activations, then for experts their indices.

        Returns the weights' layout too. They are read in place, unless `repack` finds a faster one.
        """
        ggml, others = self.library, [self._view(array) for array in inputs]
        name = "mul_mat_id" if weights.ndim == 3 else "mul_mat"
        shape = (*weights.shape[:-1], inputs[0].shape[-1])
        for kind in self._repacking_buffers() if repack else ():
            tensor = self._new(type_name, shape, weights)
            buffer = ggml.backend_buft_alloc_buffer(kind, ggml.backend_buft_get_alloc_size(kind, tensor))
            if not buffer:
                raise MemoryError("ggml could not allocate the repacked weights")
            self.callback(ggml.backend_buffer_free, buffer)
            ggml.backend_tensor_alloc(buffer, tensor, ggml.backend_buffer_get_base(buffer))
            node = self._apply(name, tensor, *others)
            if ggml.backend_dev_supports_op(ggml.cpu, node):  # Otherwise the next line would crash.
                ggml.backend_tensor_set(tensor, weights.ctypes.data, 0, weights.nbytes)
                return self._bind(node, output), ggml.backend_buft_name(kind).decode()
        tensor = self._bind(self._new(type_name, shape, weights), weights)
        return self._bind(self._apply(name, tensor, *others), output), MAPPED

    def graph(self, nodes: Sequence[Tensor]) -> "partial[int]":
        """A bare call of `ggml_backend_graph_compute` that runs these in order. It returns 0 on success."""
        size = 4 * len(nodes)  # Each has up to three inputs.
        graph = self.library.new_graph_custom(
            self._context(self.library.graph_overhead_custom(size, False)), size, False
        )
        for node in nodes:
            self.library.build_forward_expand(graph, node)
        return _bare_call(self.library.backend_graph_compute, self.backend, graph)

    def no_op(self) -> Callable[[], int]:
        """A call like a graph's that does nothing: the function ignores its arguments."""
        return _bare_call(self.library.version, self.backend, self.backend)

    def matvec(self, matrix: Array) -> Callable[[], object]:
        """Reads a float32 matrix once, by multiplying a vector with it."""
        vector, output = aligned((1, matrix.shape[1])), aligned((1, len(matrix)))
        vector += 1
        return self.graph([self.matmul(matrix, "F32", output, vector)[0]])

    def _repacking_buffers(self) -> list[int]:
        listed = self.library.cpu_function("ggml_backend_dev_get_extra_bufts", POINTER(pointer), pointer)
        kinds = listed(self.library.cpu)
        return list(itertools.takewhile(bool, (kinds[i] for i in itertools.count()))) if kinds else []

    def _context(self, size_bytes: int) -> int:
        context: int = self.library.init(_InitParams(size_bytes, None, True))
        self.callback(self.library.free, context)
        return context

    def _apply(self, name: str, *tensors: Tensor) -> Tensor:
        return int(getattr(self.library, name)(self._context(self.library.tensor_overhead()), *tensors))

    def _new(self, type_name: str, shape: Sequence[int], data: Array) -> Tensor:
        ggml, sizes = self.library, (c_int64 * len(shape))(*reversed(shape))
        context = self._context(ggml.tensor_overhead())
        return self._check_size(ggml.new_tensor(context, ggml.type_code(type_name), len(shape), sizes), data)

    def _view(self, array: Array) -> Tensor:
        type_name = {"float32": "F32", "int32": "I32"}[array.dtype.name]
        return self._bind(self._new(type_name, array.shape, array), array)

    def _check_size(self, tensor: Tensor, array: Array) -> Tensor:
        """ggml trusts its sizes, and would run past the end of the array."""
        if self.library.nbytes(tensor) != array.nbytes or not array.flags.c_contiguous:
            raise ValueError(f"a tensor of {self.library.nbytes(tensor)} bytes does not match {array.shape}")
        return tensor

    def _bind(self, tensor: Tensor, array: Array) -> Tensor:
        address = array.ctypes.data
        before = address % _ALIGNMENT  # A buffer must be aligned, though a tensor need not be.
        buffer = self.library.backend_cpu_buffer_from_ptr(address - before, before + array.nbytes)
        self.callback(self.library.backend_buffer_free, buffer)
        self.library.backend_tensor_alloc(buffer, self._check_size(tensor, array), address)
        self._arrays.append(array)
        return tensor
