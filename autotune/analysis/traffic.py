"""How much a nest reads, writes and computes, at the hints of its sizes."""

from __future__ import annotations

import itertools
import math
from collections import Counter

from autotune import ir
from autotune.analysis.facts import Facts
from autotune.analysis.sites import GUESSED_PASSES, Site
from autotune.ir.build import names_in, nodes
from autotune.ir.symbolic import Integer, hint

_FLOPS = {"add", "subtract", "multiply", "divide", "sqrt", "fma"}
_LONGEST_PERIOD = 4096


def touched(facts: Facts) -> list[tuple[int, int]]:
    """The number of distinct elements and their size, for each array read and each written.

    An access under a condition counts as made, and a gather as reaching a new element each time.
    Ranges whose ends come from data are taken to cover their array between them.
    """
    groups: dict[tuple[int, bool], list[Site]] = {}
    for site in facts.sites:
        for writes in {site.writes, not site.reads}:
            groups.setdefault((site.array.position, writes), []).append(site)
    points = math.prod(hint(axis.count) for axis in facts.nest.ranges)
    integers, loops = facts.integers, ir.find(facts.nest.body, ir.For)
    ragged = {each.var.name for each in loops if any(map(integers.depends_on_data, each.operands))}

    def count(sites: list[Site]) -> int:
        reached = _union([_box(site, facts) for site in sites])
        sources = integers.ancestors(names_in(x for site in sites for x in site.element.subscripts))
        made = points * sum(site.repeats for site in sites)
        return min(reached, made) if ragged.isdisjoint(sources) else reached

    return [(count(sites), sites[0].array.type.size) for sites in groups.values()]


def flops(facts: Facts) -> int | None:
    """Real floating-point operations; None where control flow hides their number."""
    body = facts.nest.body
    if any(isinstance(each, ir.If | ir.For | ir.Forever) for each in ir.walk(body)):
        return None
    count = 0
    for statement in ir.walk(body):
        ops = (node for operand in statement.operands for node in nodes(operand))
        count += sum(
            isinstance(op, ir.Op) and op.name in _FLOPS and op.type.kind == "f" for op in ops
        )
        count += isinstance(statement, ir.Update) and statement.value.type.kind == "f"
    return count * math.prod(hint(axis.count) for axis in facts.nest.ranges)


def work(facts: Facts) -> Integer:
    """A measure of a launch's length: its accesses, with serial loops weighed in."""
    serial = [each for each in ir.walk(facts.nest.body) if isinstance(each, ir.For | ir.Forever)]
    names = [each.var.name if isinstance(each, ir.For) else "" for each in serial]
    ranges = (facts.integers.ranges.get(name, ir.Range(0, GUESSED_PASSES)) for name in names)
    accesses = sum(site.repeats for site in facts.sites)
    points = math.prod(axis.count for axis in facts.nest.ranges)
    return points * (sum(axis.count for axis in ranges) + accesses)


def _box(site: Site, facts: Facts) -> tuple[range, ...]:
    strides, integers = facts.layouts[site.array.position].strides, facts.integers
    box = []
    for subscript, form, extent, stride in zip(
        site.element.subscripts, site.forms, site.shape, strides, strict=True
    ):
        low, high = map(hint, integers.interval(subscript))
        slopes = integers.slopes(form).items() if form is not None else ()
        paces = (hint(slope) * integers.ranges[name].step for name, slope in slopes if name)
        step = math.gcd(*paces) or 1
        low = low if low >= 0 else low % step
        box.append(range(low, min(high + 1, hint(extent)), step) if hint(stride) else range(1))
    return tuple(box)


def _union(boxes: list[tuple[range, ...]]) -> int:
    """Counts indices axis by axis, by the set of boxes (as a bit mask) that still hold them."""
    boxes = list(dict.fromkeys(boxes))
    counts = Counter({2 ** len(boxes) - 1: 1})
    for sides in zip(*boxes, strict=True):
        following: Counter[int] = Counter()
        for (held, count), (holders, length) in itertools.product(
            counts.items(), _classes(sides).items()
        ):
            if held & holders:
                following[held & holders] += count * length
        counts = following
    return counts.total()


def _classes(sides: tuple[range, ...]) -> Counter[int]:
    period = math.lcm(*(side.step for side in sides))
    classes: Counter[int] = Counter()
    if period > _LONGEST_PERIOD:  # such sparse ranges hardly meet
        classes.update({1 << number: len(side) for number, side in enumerate(sides)})
        return classes
    cuts = sorted({end for side in sides for end in (side.start, side.stop)})
    for start, stop in itertools.pairwise(cuts):
        for index in range(start, min(stop, start + period)):
            holders = sum(1 << number for number, side in enumerate(sides) if index in side)
            classes[holders] += len(range(index, stop, period))
    return classes
