from collections.abc import Callable, Sequence
from typing import Any, final

MAX_AXES: int
MAX_ARGUMENTS: int
MAX_SLOTS: int
MAX_THREADS: int
OPCODES: str  # their names in order, with spaces between

_Triple = tuple[int, int, int]
_Step = tuple[Any, ...]  # the fields of runtime.steps.Step
_Limits = tuple[int, _Triple, _Triple, int]  # threads, block, grid, shared bytes

# Arrays. A set of arguments is a mask, with a bit for each position.

@final
class View:
    handle: int  # an OpenCL buffer; else 0, and the offset is an address
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    size: int
    dtype: str
    record: int  # if not 0, the number of a structured dtype, whose bytes are the last axis
    itemsize: int
    place: tuple[str, int]
    readonly: bool
    stream: int | None
    span: tuple[int, int]  # in bytes, counted like the offset
    order: tuple[int, ...]
    kind: str
    def __new__(
        cls,
        offset: int,
        shape: Sequence[int],
        byte_strides: Sequence[int],
        dtype: str,
        place: tuple[str, int],
        *,
        handle: int = 0,
        readonly: bool = False,
        stream: int | None = None,
        owner: object = None,
        hides_stream: bool = False,
        tracked: bool = False,
        record: int = 0,
    ) -> View: ...
    @classmethod
    def from_capsule(cls, capsule: object, /) -> View: ...
    def field(self, within: View, name: str, /) -> View:
        """Of records: one field. `within` is its bytes in a record, with `record` for a handle."""

    def borrowed(self) -> View:
        """The same view, which does not keep its memory alive."""

record_numbers: dict[Any, int]

def read(value: object, name: str, /) -> Any:
    """A View for an array; any other argument as it is."""

def know_cupy(array_type: type, current_stream: object, /) -> None: ...
def know_torch(
    library: bytes,
    types: tuple[type, type],
    sample: object,
    implementation: int,
    has_cuda: bool,
    observer_keys: tuple[int, ...],
    dual_level: tuple[dict[str, Any], str, int],
    /,
) -> None: ...
def call_untraced(function: object, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any:
    """Calls the function with the tracer of `torch.compile` suspended."""

# Axes, blocks and grids.

def order_axes(
    extents: Sequence[int], traffic: list[tuple[float, tuple[int, ...]]], /
) -> tuple[int, ...]:
    """Fastest first, given the bytes and the steps of each pointer."""

def permute_block(block: Sequence[int], order: Sequence[int], /) -> tuple[int, ...]: ...
def cover(threads: Sequence[int], block: Sequence[int], /) -> tuple[_Triple, bool]:
    """The blocks along each axis, and whether they need the linear grid."""

def reciprocal(divisor: int, bits: int, /) -> tuple[int, int]: ...
def gpu_blocks(
    threads: Sequence[int], max_threads: int, max_block: _Triple, crossed: bool, /
) -> list[_Triple]: ...
def cpu_blocks(points: Sequence[int], cores: int, crossed: bool, /) -> list[_Triple]: ...
def check_geometry(grid: Sequence[int], block: Sequence[int], limits: _Limits, /) -> None: ...

# Devices and compilers.

@final
class Device:
    platform: str
    index: int
    name: str
    driver: str
    uuid: str  # in hexadecimal; empty if the device tells none
    limits: _Limits
    is_cpu: bool
    has_float64: bool
    has_atomics64: bool
    has_exact_divide: bool
    capability: int
    cores: int
    cache_bytes: int
    peak_gbps: float
    def __new__(
        cls, platform: str, index: int, context: int = 0, handle: int = 0, *, threads: int = 1
    ) -> Device: ...
    def capturing(self, stream: int, /) -> bool: ...
    def synchronize(self) -> None: ...
    def check_room(self, size: int, /) -> None:
        """Raises MemoryError unless it can allocate this many bytes now."""

    def fault_word(self) -> memoryview | None:
        """A new word for asynchronous launches to report in; None where calls wait instead."""

def count_devices(platform: str, /) -> int: ...
def add_core(core: int, /) -> None:
    """Lets the CPU's threads use a core that the calling thread may not."""

def cuda_version() -> tuple[int, int]: ...
def cuda_locate(address: int, /) -> int:
    """The GPU that holds an address, or -1."""

def load_nvrtc(path: str, /) -> tuple[int, int]: ...
def nvrtc_capabilities() -> tuple[int, ...]: ...
def compile(
    device: Device | None,
    text: str,
    file: str,
    options: tuple[str, ...],
    names: tuple[str, ...],
    header_names: tuple[str, ...],
    header_texts: tuple[str, ...],
    /,
) -> tuple[bytes | None, str, str, str]:
    """Code, log, assembly and facts, from an OpenCL device's compiler or else from NVRTC."""

@final
class Program:
    registers: int
    local_bytes: int
    max_threads: int
    required_block: _Triple | None
    def __new__(cls, device: Device, code: bytes, entry: str, carveout: int) -> Program: ...

# Launching and timing.

@final
class Recipe:
    writes: int  # the arrays of the call's memory that it may write
    is_idempotent: bool  # a second run is sure to read what the first did
    result: Any  # its script's
    def __new__(
        cls,
        device: Device,
        steps: tuple[tuple[Program, _Step], ...],
        script: tuple[Any, ...],  # the fields of runtime.scripts.Script
        *,
        stream: int | None = None,
        fault: memoryview | None = None,
        guards: tuple[Any, ...] = (),
        files: tuple[tuple[bytes, int], ...] = (),
        announce: str | None = None,  # a name to print each launch under
        while_capturing: bool = False,
    ) -> Recipe: ...

# A recipe, the launches before it, and the arrays to restore before each run.
_Run = tuple[Recipe, Recipe | None, int]

@final
class Mirror:
    arguments: tuple[Any, ...]
    zones: tuple[tuple[int, int, int], ...]
    """The guard zones: an array, and two distances from its first element, the nearer first."""
    def __new__(
        cls,
        device: Device,
        arguments: tuple[Any, ...],
        chosen: int,
        *,
        on_host: bool = False,
        spans: tuple[tuple[int, int], ...] | None = None,
        after: int | None = None,
        margin: float = 0,
    ) -> Mirror: ...
    def reset(self, chosen: int, /) -> None: ...
    def download(self, position: int, start: int, buffer: Any, /) -> None:
        """Fills the buffer from an array's memory, `start` bytes after its first element."""

    def upload(self, position: int, start: int, buffer: Any, /) -> None: ...
    def run(self, recipe: Recipe, prefix: Recipe | None, stale: int, /) -> tuple[int, ...]:
        """How often each of the recipe's steps was reached."""

    def measure(self, run: _Run, best_us: float, /) -> tuple[tuple[float, ...], int]:
        """Samples in microseconds, and the runs in each."""

    def sample(self, run: _Run, repeats: int, count: int, /) -> tuple[float, ...]: ...
    def sustain(self, run: _Run, repeats: int, count: int, /) -> None:
        """`count` times, untimed: restores the stale arrays and makes `repeats` runs, or none."""

    def close(self) -> None: ...

class Launcher:
    def __init__(
        self,
        names: tuple[str, ...],
        defaults: dict[str, Any],
        positional_only: int,
        positional: int,
        guards: tuple[Any, ...] = (),
        ignores_keywords: bool = False,
        takes_structures: bool = False,
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def _forget(self) -> None: ...

def count_launches() -> int: ...
def count_plans() -> int:
    """How often a launcher has found no recipe, and called its `_prepare`."""

def guards_hold(guards: tuple[Any, ...], /) -> bool: ...
def options_key() -> tuple[int, int, int]:
    """Equal whenever `configure` and the environment give this thread the same options."""

def set_options_token(token: int, for_thread: bool, /) -> None: ...

# Calls from XLA.

def xla_handlers() -> dict[str, Any]:
    """A capsule for each of XLA's platforms."""

def add_site(
    number: int,
    parameters: tuple[tuple[int, str, tuple[int, ...], bool], ...],  # source, dtype, shape, weak
    result_count: int,
    planner: Callable[[tuple[Any, ...]], tuple[Any, ...]],
    /,
) -> None: ...
def close_sites() -> None:
    """Waits for XLA's threads to leave Python, and keeps them out from then on."""

def count_xla_launches() -> int: ...

@final
class Search:
    """Picks points from a pool. Values are packed doubles, and points packed 32-bit levels."""

    def __new__(cls, values: tuple[bytes, ...], seed: int) -> Search: ...
    def offer(self, points: bytes, count: int, /) -> None: ...
    def record(self, point: bytes, /) -> None: ...
    def ask(self, guided: bool, /) -> bytes | None: ...
    def tell(self, trial: int, time: float, /) -> None: ...
