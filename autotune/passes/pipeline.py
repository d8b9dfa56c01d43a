"""The compiler's steps between a nest and a kernel, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from autotune import ir
from autotune.analysis.facts import analyse
from autotune.ir.text import Level
from autotune.passes.bind_threads import bind_threads
from autotune.passes.carry_locals import carry_locals
from autotune.passes.clip_loops import clip_loops
from autotune.passes.defer_checks import defer_checks
from autotune.passes.divide_by_reciprocals import divide_by_reciprocals
from autotune.passes.emulate_shuffles import emulate_shuffles
from autotune.passes.fence_aliases import fence_aliases
from autotune.passes.guard_spans import guard_spans
from autotune.passes.hoist_invariants import hoist_invariants
from autotune.passes.hoist_loads import hoist_loads
from autotune.passes.keep_rows import keep_rows
from autotune.passes.lower_control import lower_control
from autotune.passes.lower_tiles import lower_tiles
from autotune.passes.mask_row_ends import mask_row_ends
from autotune.passes.multiply_add import form_multiply_adds
from autotune.passes.number_values import number_values
from autotune.passes.outline import outline
from autotune.passes.outline_march import outline_march
from autotune.passes.parameters import collect_parameters, remove_dead_code
from autotune.passes.pin_loads import keep_ordered_sums_scalar, pin_conditional_loads, pin_reloads
from autotune.passes.pin_roundings import pin_roundings
from autotune.passes.prefetch import prefetch_row_ends, read_ahead
from autotune.passes.privatize import privatize_updates
from autotune.passes.reduce_blocks import reduce_blocks
from autotune.passes.share_bins import share_bins
from autotune.passes.share_locals import share_locals
from autotune.passes.share_passes import share_passes
from autotune.passes.sink_stores import sink_stores
from autotune.passes.skew_locals import skew_locals
from autotune.passes.speculate_loads import speculate_loads
from autotune.passes.stage_segments import stage_segments
from autotune.passes.stage_stores import stage_stores
from autotune.passes.stage_windows import stage_windows
from autotune.passes.stream_stores import stream_stores
from autotune.passes.transpose_loads import transpose_loads
from autotune.passes.unroll_loops import unroll_blocks, unroll_over_locals
from autotune.passes.unroll_tiles import unroll_tiles
from autotune.passes.vectorize import vectorize
from autotune.transform.dead_code import without_dead_code
from autotune.transform.flatten import Flattened, Settings, flatten
from autotune.transform.infer_updates import infer_updates

PASSES: tuple[Callable[[ir.TiledKernel], ir.TiledKernel], ...] = (
    # Serial loops.
    clip_loops,
    defer_checks,
    hoist_invariants,
    keep_rows,
    share_locals,
    unroll_over_locals,
    carry_locals,
    skew_locals,
    stage_windows,
    stage_segments,
    share_passes,
    unroll_blocks,
    form_multiply_adds,
    # Tiles of one point.
    stream_stores,
    stage_stores,
    # Larger tiles.
    unroll_tiles,
    speculate_loads,
    hoist_loads,
    sink_stores,
    divide_by_reciprocals,
    mask_row_ends,
    vectorize,
    guard_spans,
    transpose_loads,
    prefetch_row_ends,
    read_ahead,
    # Updates of shared elements.
    privatize_updates,
    share_bins,
    reduce_blocks,
    # Down to what a printer knows.
    lower_tiles,
    bind_threads,
    number_values,
    emulate_shuffles,
    pin_conditional_loads,
    pin_reloads,
    pin_roundings,
    lower_control,
    keep_ordered_sums_scalar,
    fence_aliases,
    remove_dead_code,
    collect_parameters,
)
# A march is outlined in terms that leave little to lower.
MARCH_PASSES: tuple[Callable[[ir.DeviceKernel], ir.DeviceKernel], ...] = (
    emulate_shuffles,
    pin_roundings,
    lower_control,
    remove_dead_code,
    collect_parameters,
)

Observer = Callable[[str, Level], object]
Seen = TypeVar("Seen", bound=Level)
_observers: list[Observer] = []


def specialise(
    nest: ir.Nest, program: ir.Program, target: ir.Target, settings: Settings
) -> Flattened:
    """Settles all that follows from the layouts of its arrays."""
    nest = show("without_dead_code", nest._replace(body=without_dead_code(nest.body)))
    facts = analyse(nest, program)
    inferred = show("infer_updates", infer_updates(facts))
    flat = flatten(
        facts if inferred is facts.nest else analyse(inferred, program), target, settings
    )
    show("flatten", flat.nest)
    return flat


def lower(schedule: ir.Schedule, target: ir.Target) -> ir.TiledKernel:
    kernel = show("outline", outline(show("schedule", schedule), target))
    for each in PASSES:
        kernel = show(each.__name__, each(kernel))
    return kernel


def lower_march(schedule: ir.MarchSchedule, target: ir.Target) -> ir.DeviceKernel:
    show("chain", schedule.chain)
    kernel = show("outline_march", outline_march(show("schedule", schedule), target))
    for each in MARCH_PASSES:
        kernel = show(each.__name__, each(kernel))
    return kernel


def show(step: str, level: Seen) -> Seen:
    for observer in _observers:
        observer(step, level)
    return level


@contextmanager
def observed(observer: Observer) -> Iterator[None]:
    """Hands an observer the name and the result of each step that runs meanwhile."""
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)
