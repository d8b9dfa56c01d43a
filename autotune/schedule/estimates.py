"""Rough costs of a march. They only decide which candidates are timed, and in what order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from autotune import ir
from autotune.ir.build import nodes
from autotune.ir.symbolic import hint
from autotune.schedule.pipelines import Pipeline, pipeline_of
from autotune.schedule.strips import pipelines, rims_of, rings_of, strips_of
from autotune.schedule.windows import windows_of
from autotune.transform.fusion.members import cost_of

_OPERATIONS_A_BYTE = {True: 10, False: 4}  # that take as long, with threads and without
_REGISTERS, _MOST_REGISTERS, _OTHER_REGISTERS = 65536, 244, 30  # of a core, and of a thread
_MOST_THREADS, _ENOUGH_THREADS = 2048, 512  # on a core; with fewer it often waits
_REGISTER_GRAIN, _MOST_BLOCKS = 8, 16
_EDGE_COST = 1.6  # with three axes most blocks touch an edge, and test their points
_MOST_STATEMENTS = 12_000  # more take long to compile
_RING_BYTES = 1 << 20  # a core's own cache
_LINE_COST = 400  # of starting and ending a vector loop, in points
_MISSED_SHARE = 0.3  # of a halo's loads; a neighbour has brought the others into the cache


@lru_cache(256)
def registers(schedule: ir.MarchSchedule, target: ir.Target) -> int:
    windows = (windows_of(x, schedule.tile, schedule.ahead) for x in pipelines(schedule, target))
    return _OTHER_REGISTERS + max(each.words(loads_first=not schedule.ahead) for each in windows)


@lru_cache(256)
def resident_blocks(schedule: ir.MarchSchedule, target: ir.Target) -> int:
    """That a core should hold at once. Left to itself, the compiler would take more registers."""
    if not target.has_threads:
        return 1
    each = -(-registers(schedule, target) // _REGISTER_GRAIN) * _REGISTER_GRAIN
    threads = min(_REGISTERS // each, _MOST_THREADS)
    by_memory = target.shared_bytes // max(rims_of(schedule, target).size, 1)
    return max(1, min(threads // math.prod(schedule.block), by_memory, _MOST_BLOCKS))


def has_room(schedule: ir.MarchSchedule, target: ir.Target) -> bool:
    general = pipelines(schedule, target)[0]
    if not target.has_threads:
        rings = rings_of(general, schedule.tile).items()
        return sum(value.type.size * math.prod(x.shape) for value, x in rings) <= _RING_BYTES
    size = sum(each.sweep.size for each in general.values if not each.is_loaded)
    most = min(_MOST_REGISTERS, _REGISTERS // math.prod(schedule.block))
    is_short = size * math.prod(schedule.tile) <= _MOST_STATEMENTS
    return is_short and registers(schedule, target) <= most


def cost(
    schedule: ir.MarchSchedule, chunk: int, extents: Sequence[int], target: ir.Target
) -> float:
    """Of a point in a pass, as the bytes that take as long to move."""
    strips, pipeline = strips_of(schedule, target), pipelines(schedule, target)[-1]
    columns, chunks = math.prod(map(hint, strips.grid(extents))), -(-extents[2] // chunk)
    halo = math.prod(strips.whole) / math.prod(strips.useful)
    warm_up = (pipeline.warm_up + schedule.ahead) / min(chunk, extents[2])
    read, written, operations = _amounts(pipeline)
    moved = read * (1 + _MISSED_SHARE * (halo - 1) + warm_up / 2) + written
    only_fills = target.has_threads and schedule.chain.is_direct  # its first rows compute nothing
    work, waiting = halo * (1 if only_fills else 1 + warm_up), 1.0
    if target.has_threads:  # they run beyond the lattice too
        work *= columns * strips.abreast * math.prod(strips.useful) / math.prod(extents[:2])
        operations += _overhead(pipeline, schedule)
        operations *= _EDGE_COST if schedule.chain.ndim == 3 else 1
        waiting = _waiting(schedule, target)
    else:
        work *= 1 + _LINE_COST / min(schedule.tile[0], extents[0])
    last_wave = 1 + target.cores * resident_blocks(schedule, target) / (columns * chunks)
    computed = operations * work / _OPERATIONS_A_BYTE[target.has_threads]
    return (moved + computed) * last_wave * waiting / schedule.steps


@lru_cache(256)
def _overhead(pipeline: Pipeline, schedule: ir.MarchSchedule) -> float:
    """A point's share of the operations that move cells, and of those of the loop."""
    windows = windows_of(pipeline, schedule.tile, schedule.ahead)
    foreign = (cell for cell in windows.rows if cell.x not in range(windows.width))
    shuffled = sum(cell not in windows.transfers for cell in foreign)
    return 3 * (len({*windows.transfers.values()}) + shuffled + 8) / len(windows.tile)


@lru_cache(256)
def _waiting(schedule: ir.MarchSchedule, target: ir.Target) -> float:
    """A factor for few threads, late loads, and registers that may spill."""
    threads = resident_blocks(schedule, target) * math.prod(schedule.block)
    is_tight = registers(schedule, target) > 0.96 * _REGISTERS / threads
    is_late = schedule.ahead < (1 if schedule.chain.ndim == 3 else 2)
    return float(max(1, _ENOUGH_THREADS / threads) ** 0.3 * 1.1**is_tight * 1.02**is_late)


def moved_sizes(chain: ir.Chain) -> list[int]:
    """Of the elements that a pass must read or write for each point."""
    values = pipeline_of(chain, 1, is_core=True, has_threads=False).values
    inputs = {source.version for value in values for source, _ in value.inputs}
    written = (x for x, version in chain.results if _is_new(version))
    return [each.type.size for each in (*filter(inputs.__contains__, chain.fields), *written)]


def _is_new(version: ir.Version | None) -> bool:
    """Whether most of it is computed in the pass."""
    if not isinstance(version, ir.Sweep):
        return False
    if version.is_thin:
        return _is_new(version.before)
    is_copy = len(version.taps) == len(version.body) == 1 and not _operations(version)
    return not is_copy or _is_new(version.taps[0].version) or any(version.taps[0].shift)


@lru_cache(256)
def _amounts(pipeline: Pipeline) -> tuple[int, int, float]:
    """For a point, the bytes that it reads and writes, and its operations."""
    read = sum(each.type.size for each in pipeline.values if each.is_loaded)
    written = sum(each.field.type.size for each in pipeline.results)
    return read, written, sum(_operations(x.sweep) for x in pipeline.values if not x.is_loaded)


@lru_cache(256)
def _operations(sweep: ir.Sweep) -> float:
    operands = (x for statement in ir.walk(sweep.body) for x in statement.operands)
    found = (node for x in operands for node in nodes(x) if isinstance(node, ir.Op))
    return sum(cost_of(op) * max(1, op.type.size // 4) for op in found) * 0.8  # some are fused
