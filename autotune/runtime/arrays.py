"""Reads the arguments that the core's fast readers pass on, and words what is wrong with them."""

from __future__ import annotations

import contextlib
import enum
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from autotune import _core
from autotune._core import View
from autotune.errors import DeviceError
from autotune.runtime import devices, pytorch
from autotune.runtime.views import record_number, record_of

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
_ARRAY_TYPES = (
    *(("torch", "Tensor"), ("torch.fx", "Proxy"), ("cupy", "ndarray")),
    *(("pyopencl.array", "Array"), ("jax", "Array")),
)
_FRAMEWORK_TYPES = (
    *(("torch", "Tensor"), ("torch", "SymInt"), ("torch", "SymFloat"), ("torch", "SymBool")),
    *(("jax", "Array"), ("jax.core", "Tracer")),
)
_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__", "__array_interface__")
_LEGACY_STREAM = 1  # what the interchange protocols call CUDA's stream 0


def describe(value: Any, name: str) -> View | bytes | int | float | complex:
    """A View for an array, a plain number for a number, and bytes that stand for a constant."""
    with _about(name):
        return _describe(value)


def check_traced(tensor: Any, name: str) -> None:
    """Refuses all that `describe` would, but for a tensor that has no memory."""
    with _about(name):
        _torch_dtype(tensor)


@contextlib.contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OverflowError, BufferError) as error:
        kinds = (TypeError, OverflowError)
        kind = next((kind for kind in kinds if isinstance(error, kind)), ValueError)
        raise kind(f"argument '{name}': {error}") from None


def refuse_records(arguments: Mapping[str, Any]) -> None:
    """For a kernel that would take their bytes for its elements."""
    for name, view in arguments.items():
        if isinstance(view, View) and (dtype := record_of(view)):
            raise TypeError(
                f"argument '{name}': expected one of the dtypes {', '.join(DTYPES)}, got {dtype}; "
                "only raw kernels and @at.kernel take records, so pass each field as an array"
            )


def _describe(value: Any) -> View | bytes | int | float | complex:
    if is_instance(value, "numpy.ma", "MaskedArray"):
        raise TypeError("expected an array without a mask; pass its .data, or .filled()")
    if is_managed(value):
        return _from_managed(value)
    if isinstance(value, np.ndarray):
        return _from_interface(value.__array_interface__, ("cpu", 0), value, dtype=value.dtype)
    if is_instance(value, "torch", "Tensor"):
        return _from_torch(value)
    if is_instance(value, "torch.fx", "Proxy"):
        raise TypeError("expected an array, got a value that torch.fx traces, which has no memory")
    if is_instance(value, "cupy", "ndarray"):
        return _from_cupy(value)
    if is_instance(value, "pyopencl.array", "Array"):
        return _from_pyopencl(value)
    if is_instance(value, "jax", "Array"):
        return _from_jax(value)
    if not isinstance(value, np.generic | type):
        interface = getattr(value, "__cuda_array_interface__", None)
        # Without a stream in the interface, only DLPack can order the producer's work.
        if hasattr(value, "__dlpack__") and "stream" not in (interface or ()):
            return _from_dlpack(value)
        if interface:
            return _from_cuda_interface(interface, value)
        if interface := getattr(value, "__array_interface__", None):
            _refuse_mask(interface)
            return _describe(np.asarray(value, copy=False))
    return _from_constant(value)


def is_array(value: object) -> bool:
    """Whether it is to be read as one, be that only to say what is wrong with it."""
    if isinstance(value, np.generic | type):
        return False
    return (
        isinstance(value, np.ndarray)
        or any(is_instance(value, *each) for each in _ARRAY_TYPES)
        or any(inspect.getattr_static(value, name, None) is not None for name in _PROTOCOLS)
        or any(hasattr(value, name) for name in _PROTOCOLS)
    )


def framework_of(value: object) -> str | None:
    """The one that may take a call with this array or traced number. See `interop`."""
    for module, name in _FRAMEWORK_TYPES:
        if is_instance(value, module, name):
            return module.partition(".")[0]
    return "numpy" if is_misaligned(value) else None


def is_misaligned(value: object) -> bool:
    return isinstance(value, np.ndarray) and not value.flags.aligned and not value.dtype.fields


def is_instance(value: object, module: str, name: str) -> bool:
    """Without importing the library: a value of its type proves that it is loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_managed(value: object) -> bool:
    """Whether both the host and a GPU can use it, as Numba's managed and mapped arrays."""
    return isinstance(value, np.ndarray) and _managed_root(value) is not None


def _managed_root(array: Any) -> Any:
    """Only the array that Numba made has the interface. Its views keep its type, and lead to it."""
    kind = type(array)
    while not hasattr(array, "__cuda_array_interface__"):
        if type(array := array.base) is not kind:
            return None
    return array


def on_host(managed: Any) -> Any:
    return np.ndarray.view(managed, np.ndarray)


def _from_constant(value: Any) -> bytes | int | float | complex:
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise OverflowError(f"expected an int of at most 64 bits, got one of {value.bit_length()}")
    number: Any = next((kind for kind in (int, float, complex) if isinstance(value, kind)), None)
    if number:
        return number(value)  # type: ignore[no-any-return]
    if _is_constant(value):
        return repr(value).encode()
    raise TypeError(f"expected an array or a number, got {type(value).__name__}")


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(item, int | float) or _is_constant(item) for item in value)
    return value is None or isinstance(value, str | enum.Enum | type | np.dtype | np.generic)


def _dtype_name(dtype: np.dtype[Any]) -> str:
    if dtype.name not in DTYPES:
        raise TypeError(f"expected one of the dtypes {', '.join(DTYPES)}, got {dtype}")
    if not dtype.isnative:
        raise ValueError(f"expected native byte order, got the byte-swapped {dtype.str}")
    return dtype.name


def _view(offset: int, shape: Any, strides: Any, dtype: Any, place: Any, **more: Any) -> View:
    """The dtype is NumPy's, or the name of one of ours."""
    is_record = bool(getattr(dtype, "names", None))
    if len(shape) > (most := _core.MAX_AXES - is_record):
        raise ValueError(f"expected at most {most} axes, got {len(shape)}")
    if not is_record:
        name = dtype if isinstance(dtype, str) else _dtype_name(dtype)
        return View(offset, shape, strides, name, place, **more)
    size = dtype.itemsize
    if not size or dtype.hasobject:
        raise TypeError(f"expected records of numbers, got {dtype}")
    if not dtype.isnative:
        raise ValueError(f"expected native byte order, got {dtype}")
    if any(stride % size for stride, count in zip(strides, shape, strict=True) if count > 1):
        raise ValueError(f"expected strides of whole records of {size} bytes, got {tuple(strides)}")
    number = record_number(dtype)
    return View(offset, (*shape, size), (*strides, 1), "uint8", place, record=number, **more)


def _refuse_mask(interface: dict[str, Any]) -> None:
    if interface.get("mask") is not None:
        raise TypeError("expected an array without a mask")


def _from_interface(
    interface: dict[str, Any],
    place: tuple[str, int],
    owner: object,
    *,
    stream: int | None = None,
    dtype: np.dtype[Any] | None = None,
    **more: bool,
) -> View:
    if dtype is None:
        dtype = np.dtype(interface["typestr"])
        if dtype.kind == "V" and any(name for name, *_ in interface.get("descr", ())):
            dtype = np.lib.format.descr_to_dtype(interface["descr"])
    shape, strides = interface["shape"], interface.get("strides")
    if strides is None:
        strides = _dense_strides(shape, range(len(shape)), dtype.itemsize)
    address, readonly = interface["data"]
    stream = 0 if stream == _LEGACY_STREAM else stream
    known = {"readonly": readonly, "stream": stream, "owner": owner}
    return _view(address or 0, shape, strides, dtype, place, **known, **more)


def _dense_strides(shape: Sequence[int], slowest_first: Sequence[int], itemsize: int) -> list[int]:
    strides, step = [0] * len(shape), itemsize
    for axis in reversed(slowest_first):
        strides[axis] = step
        step *= shape[axis]
    return strides


def _from_cuda_interface(interface: dict[str, Any], owner: Any) -> View:
    _refuse_mask(interface)
    if getattr(owner, "__cuda_ndarray__", False):  # Numba calls a broadcast view contiguous
        interface = interface | {"strides": owner.strides}
    place = _locate(interface["data"][0])
    # Numba gives None for an array on the default stream; PyTorch leaves the entry out.
    stream, is_silent = interface.get("stream") or 0, "stream" not in interface
    return _from_interface(interface, place, owner, stream=stream, hides_stream=is_silent)


def _from_managed(array: Any) -> View:
    root, interface = _managed_root(array), array.__array_interface__
    on_gpu, (address, readonly) = root.__cuda_array_interface__, interface["data"]
    _refuse_mask(on_gpu)
    start, is_locked = on_gpu["data"]
    address += start - root.__array_interface__["data"][0]  # a GPU may map it elsewhere
    return _from_interface(
        interface | {"data": (address, readonly or is_locked)},
        _locate(start),
        array,
        stream=on_gpu.get("stream") or 0,
        dtype=array.dtype,
        hides_stream=True,  # the host may read it as soon as the call returns
        tracked=True,
    )


def _locate(address: int) -> devices.Place:
    return "cuda", _core.cuda_locate(address) if address and _has_gpu() else devices.UNKNOWN_INDEX


def _has_gpu() -> bool:
    """Without one, the layout of a CUDA array can still be explained."""
    try:
        return _core.count_devices("cuda") > 0
    except DeviceError:
        return False


def _from_cupy(array: Any) -> View:
    cupy = sys.modules["cupy"]
    if cupy.cuda.runtime.is_hip:
        raise ValueError("expected an array on an NVIDIA GPU, got one of CuPy for ROCm")
    _core.know_cupy(cupy.ndarray, cupy.cuda.get_current_stream)
    index = array.data.device_id
    interface = {"data": (array.data.ptr, False), "shape": array.shape, "strides": array.strides}
    stream = cupy.cuda.get_current_stream(index).ptr
    return _from_interface(interface, ("cuda", index), array, stream=stream, dtype=array.dtype)


def _torch_dtype(tensor: Any) -> str:
    pytorch.check(tensor)
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in DTYPES:
        raise TypeError(f"expected one of the dtypes {', '.join(DTYPES)}, got {dtype}")
    return dtype


def _from_torch(tensor: Any) -> View:
    dtype, address = _torch_dtype(tensor), pytorch.address(tensor)
    pytorch.introduce(tensor)
    cuda = sys.modules["torch"].cuda
    stream = cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else None
    strides = [stride * tensor.element_size() for stride in tensor.stride()]
    place = (tensor.device.type, tensor.device.index or 0)
    more = {"stream": stream, "owner": tensor, "tracked": True}
    return _view(address, tensor.shape, strides, dtype, place, **more)


def _from_jax(array: Any) -> View:
    if is_instance(array, "jax.core", "Tracer"):
        raise TypeError("expected an array, got a value that JAX has traced, which has no memory")
    try:
        held_by = array.block_until_ready().devices()  # JAX shows nobody its streams
    except RuntimeError:
        if array.is_deleted():
            raise ValueError("the JAX array has no memory: it was deleted, or donated") from None
        raise
    if len(held_by) != 1:
        raise ValueError(f"expected a JAX array on one device, got one on {len(held_by)}")
    (device,) = held_by
    if device.platform == "cpu":
        array = np.asarray(array)
        place, interface = ("cpu", 0), array.__array_interface__
    else:
        place, interface = _jax_gpu(device), _jax_interface(array)
    interface = interface | {"data": (interface["data"][0], True)}
    on_gpu = place[0] == "cuda"
    return _from_interface(interface, place, array, hides_stream=on_gpu, dtype=array.dtype)


def _jax_gpu(device: Any) -> devices.Place:
    # JAX's "gpu" is any maker's.
    platform = device.client.platform_version if device.platform == "gpu" else device.platform
    if "cuda" not in platform:
        named = " ".join(platform.split())
        raise ValueError(f"expected a JAX array on the CPU or a CUDA GPU, got one on {named}")
    return "cuda", device.local_hardware_id


def _jax_interface(array: Any) -> Any:
    if array.dtype.name != "bfloat16":  # which the array interface cannot name
        with contextlib.suppress(AttributeError):  # JAX gives it for C order alone
            return array.__cuda_array_interface__
    layout = array.format.layout if hasattr(array, "format") else array.layout.device_local_layout
    if layout is None or getattr(layout, "tiling", None):
        raise ValueError(f"expected a JAX array whose layout has strides, got {layout}")
    strides = _dense_strides(array.shape, layout.major_to_minor, array.dtype.itemsize)
    return {"data": (array.unsafe_buffer_pointer(),), "shape": array.shape, "strides": strides}


def _from_dlpack(array: Any) -> View:
    # A CUDA producer orders its work before the default stream, which the view then names.
    on_cuda = array.__dlpack_device__()[0] in (2, 13)
    stream = {"stream": _LEGACY_STREAM} if on_cuda else {}
    try:
        capsule = array.__dlpack__(**stream, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        capsule = array.__dlpack__(**stream)
    return View.from_capsule(capsule)


def _from_pyopencl(array: Any) -> View:
    if array.queue is None:
        raise ValueError("the PyOpenCL array has no queue; pass .with_queue(queue)")
    pyopencl = sys.modules["pyopencl"]
    buffer, offset = array.base_data, array.offset
    if buffer is not None:
        if isinstance(buffer, pyopencl.SVMPointer):
            raise TypeError("expected a PyOpenCL array in a buffer, got one in shared memory (SVM)")
        # Sub-buffers overlap only as parts of their parent.
        if (parent := buffer.get_info(pyopencl.mem_info.ASSOCIATED_MEMOBJECT)) is not None:
            buffer, offset = parent, offset + buffer.get_info(pyopencl.mem_info.OFFSET)
    queue = array.queue
    if queue.properties & pyopencl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise ValueError("expected a PyOpenCL array on an in-order queue, got an out-of-order one")
    if array.events:  # PyOpenCL's own record of its uses, which may be on other queues
        pyopencl.enqueue_barrier(queue, wait_for=array.events)
    return _view(
        offset,
        array.shape,
        array.strides,
        array.dtype,
        devices.adopt_opencl(queue.context.int_ptr, queue.device.int_ptr),
        handle=0 if buffer is None else buffer.int_ptr,
        stream=queue.int_ptr,
        owner=array,
        tracked=True,
    )
