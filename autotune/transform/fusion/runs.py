"""Finds the straight runs of nests, and cuts each into groups."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Set
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from autotune import ir
from autotune.analysis.regions import Overlaps
from autotune.ir.symbolic import hint
from autotune.transform.fusion.groups import Group, Stage, holds
from autotune.transform.fusion.launches import Launch, Stuck, arrange
from autotune.transform.fusion.members import Apart, Member, Write
from autotune.transform.fusion.merge import merged
from autotune.transform.temporaries import roots_in

_MOST_MEMBERS = 64  # so that the time to plan grows no faster than the program
_EARLIER_CUTS = 2  # that are tried
_MOST_COST_TO_REMAKE = 32
_READING = ir.Load | ir.Update


def fused(program: ir.Program, *, fuse_loops: bool) -> ir.Program:
    """Its nests must have their aliases and spare buffers."""
    readers = Counter(
        root for x in ir.walk(program.body) for root in roots_in(program, x, _READING)
    )
    readers.update(each.array.position for each in ir.returned(program.result))
    temporaries = {
        x.array.position: readers[x.array.position] for x in ir.find(program.body, ir.Create)
    }

    def change(body: ir.Body) -> ir.Body:
        done: list[ir.Statement] = []
        run: list[ir.Statement] = []
        for statement in (*body, None):
            if statement and (isinstance(statement, ir.Run | ir.Create) or is_movable(statement)):
                run.append(statement)
                continue
            is_long = sum(isinstance(each, ir.Run) for each in run) > 1
            done += _Run(program, run, temporaries, fuse_loops).statements() if is_long else run
            done += [statement.map_bodies(change)] if statement else []
            run = []
        return tuple(done)

    return program._replace(body=change(program.body))


def is_movable(statement: ir.Statement) -> bool:
    """Whether it may as well come before the nests that it follows."""
    if isinstance(statement, ir.Raise):
        return statement.is_early
    is_pure = isinstance(statement, ir.Let | ir.Declare | ir.Assign | ir.If)
    return is_pure and all(is_movable(each) for body in statement.bodies for each in body)


class _Cut(NamedTuple):
    """Where a group ends, and what it comes to."""

    stop: int
    reason: str
    launches: list[Launch]


class _Run:
    def __init__(
        self,
        program: ir.Program,
        run: list[ir.Statement],
        temporaries: dict[int, int],
        fuse_loops: bool,
    ) -> None:
        """`temporaries` has the number of readers of each, in the whole program."""
        self._program, self._fuse_loops = program, fuse_loops
        self._runs = [each for each in run if isinstance(each, ir.Run)]
        self._before: list[list[ir.Statement]] = [[]]
        """The host's statements before each nest, and after the last."""
        for statement in run:
            if isinstance(statement, ir.Run):
                self._before.append([])
            else:
                self._before[-1].append(statement)
        # Within a run, pairs only cease to be: when a temporary is made, which none used before.
        self._overlaps = Overlaps(program.layouts, self._runs[-1].nest.aliases)
        self._members = [Member(x.nest, program.assumptions, self._overlaps) for x in self._runs]
        self._created = {each.array.position for each in run if isinstance(each, ir.Create)}
        here = Counter(root for each in self._runs for root in roots_in(program, each, _READING))
        unshared = {root for root in (*here, *self._created) if here[root] == temporaries.get(root)}
        self._local = unshared - self._carried(unshared - self._created)
        """The temporaries whose contents matter within this run alone."""
        self._first_write: dict[int, int] = {}
        self._last_read: dict[int, int] = {}
        for number, each in enumerate(self._runs):
            for root in roots_in(program, each, ir.Store | ir.Update):
                self._first_write.setdefault(root, number)
            self._last_read |= dict.fromkeys(roots_in(program, each, _READING), number)
        self._grown = cache(self._grow)

    def _carried(self, roots: set[int]) -> set[int]:
        """Those of which the run may read what it has not written, perhaps in an earlier pass."""
        carried: set[int] = set()
        writes: dict[ir.Array, list[Write]] = {}
        for member in self._members:
            for array, subscripts in (read.region for read in member.reads.values()):
                if (root := self._overlaps.root(array)) in roots - carried:
                    tests = (write.maker(subscripts)[1] for write in writes.get(array, [])[::-1])
                    carried |= set() if any(all(map(holds, each)) for each in tests) else {root}
            for write in member.writes.values():
                if not write.is_held:
                    carried.add(self._root(write))
                elif not write.is_conditional:
                    writes.setdefault(write.region.array, []).append(write)
        return carried & roots

    def statements(self) -> list[ir.Statement]:
        done: list[ir.Statement] = []
        last: list[ir.Statement] = []
        """Those of the group before this one, which began at `begin`."""
        begin, start, reason = 0, 0, ""
        while start < len(self._runs):
            cut, nests = self._merge(start, self._best_cut(start))
            new = self._statements(start, cut, nests, reason)
            if last and (joint := self._across(begin, start, cut.stop, last + new, reason)):
                last, new = joint, []
            done, last = done + last, new
            begin, start, reason = start, cut.stop, cut.reason
        return done + last + self._before[-1]

    def _across(
        self, begin: int, middle: int, stop: int, apart: list[ir.Statement], reason: str
    ) -> list[ir.Statement]:
        """A third way to run two groups, in which the second makes some temporaries of the first
        again, as across a reduction. Nothing if there are none."""
        if not (remade := self._cheap_to_remake(begin, middle, stop)):
            return []
        roots = {self._root(write) for each in remade for write in each.writes.values()}
        first, second = self._grown(begin)[0], Group(self._overlaps, roots.__contains__)
        body: list[ir.Statement] = []
        try:
            for member in (*remade, *self._members[middle:stop]):
                second.add(member)
            for group, count, end in ((first, middle - begin, middle), (second, None, stop)):
                launches = self._arranged(list(group.stages.values())[:count], end, roots)
                runs = [ir.Run(self._merged(each, group)) for each in launches]
                body += [self._noted(x, middle, reason * (group is second)) for x in runs[:1]]
                body += runs[1:]
        except (Apart, Stuck):
            return []
        host = [each for each in apart if not isinstance(each, ir.Run | ir.Fused)]
        alone = tuple(each for each in apart if isinstance(each, ir.Run | ir.Fused))
        launched = sum(len(each.body) if isinstance(each, ir.Fused) else 1 for each in alone)
        is_better = len(body) <= launched and any(x.nest.parts for x in ir.find((*body,), ir.Run))
        return [*host, ir.Fused(tuple(body), alone)] if is_better else []

    def _cheap_to_remake(self, begin: int, middle: int, stop: int) -> list[Member]:
        """The makers of temporaries that only the second group reads later, if they need only
        arrays that the first leaves alone and the second loads anyway."""
        first, second = self._members[begin:middle], self._members[middle:stop]
        if any(map(self._obstacle, (*first, *second))):
            return []
        loaded = {read.region.array for each in second for read in each.reads.values()}
        written = {write.region.array for each in first for write in each.writes.values()}
        steady = {x for x in loaded if not any(self._overlaps.may_share(x, y) for y in written)}

        def makers_of(array: ir.Array) -> set[Member]:
            """With those of the temporaries that they read. None at all if one cannot run again."""
            found: set[Member] = set()
            arrays = [array]
            for each in arrays:
                root = each.position
                makers = {
                    x for x in (*first, *second) if root in map(self._root, x.writes.values())
                }
                writes = (write for maker in makers for write in maker.writes.values())
                if not (
                    root in self._local
                    and self._first_write.get(root, -1) >= begin
                    and not self._is_read(root, stop)
                    and all(write.is_held and write.region.array == each for write in writes)
                    and all(x in first and x.point and not x.may_fault for x in makers)
                ):
                    return set()
                found |= makers
                arrays += {r.region.array for x in makers for r in x.reads.values()} - {
                    *steady,
                    *arrays,
                }
            return found if sum(each.cost for each in found) <= _MOST_COST_TO_REMAKE else set()

        remade = set[Member]().union(*map(makers_of, written & loaded))
        return [each for each in first if each in remade]

    def _grow(self, start: int) -> tuple[Group, str]:
        """The longest group from here, and why it ends."""

        def is_fresh(root: int) -> bool:
            return root in self._created and self._first_write[root] >= start

        group, first = Group(self._overlaps, is_fresh), self._members[start]
        if obstacle := self._obstacle(first):
            return group, f"that {obstacle}"
        for member in self._members[start : start + _MOST_MEMBERS]:
            if obstacle := self._obstacle(member):
                return group, f"it {obstacle}"
            try:
                group.add(member)
            except Apart as apart:
                return group, str(apart)
        return group, "the launch would be too large"

    def _obstacle(self, member: Member) -> str:
        if member.nest.is_wide:
            return "has no registers to spare"
        is_fixed = not (self._fuse_loops or member.nest.is_simultaneous)
        return "has a block or a configuration of its own" if is_fixed else member.obstacle

    def _cut(self, start: int, stop: int | None = None, reason: str = "") -> _Cut:
        """The longest group that can be arranged, up to `stop`."""
        group, why = self._grown(start)
        if stop is None:
            stop, reason = start + max(len(group.stages), 1), why
        while True:
            try:
                stages = list(group.stages.values())[: stop - start]
                return _Cut(stop, reason, self._arranged(stages, stop))
            except Stuck as stuck:
                stop, reason = start + stuck.number, stuck.reason

    def _arranged(
        self, stages: list[Stage], stop: int, remade: Set[int] = frozenset()
    ) -> list[Launch]:
        writes = (write for each in stages for write in each.member.writes.values())
        updated = {self._root(write) for write in writes if not write.is_held}

        def is_needed(write: Write) -> bool:
            root = self._root(write)
            is_read = root not in remade and self._is_read(root, stop)
            return is_read or root in updated or root not in self._local

        return arrange(stages, is_needed, self._overlaps, self._program.assumptions)

    def _merged(self, launch: Launch, group: Group) -> ir.Nest:
        return merged(launch, group.stages, self._overlaps, self._program.assumptions)

    def _best_cut(self, start: int) -> _Cut:
        """A temporary that only later nests read had better be in their group."""
        cut = self._cut(start)
        stored = self._stored(start, cut.stop, cut.stop)
        if stored:
            earlier = sorted((self._stored(start, n, n), -n) for n in range(start + 1, cut.stop))
            for here, stop in ((size, -n) for size, n in earlier[:_EARLIER_CUTS] if size < stored):
                reach = self._cut(stop).stop
                if reach > cut.stop and here + self._stored(stop, cut.stop, reach) < stored:
                    return self._cut(start, stop, cut.reason)
        return cut

    def _stored(self, start: int, stop: int, reader: int) -> int:
        """The bytes of the temporaries that some nests write for `reader` and those after it."""
        members = self._members[start:stop]
        roots = {self._root(write) for each in members for write in each.writes.values()}
        kept = (root for root in roots & self._local if self._is_read(root, reader))
        layouts = (self._program.layouts[root] for root in kept)
        return sum(x.itemsize * math.prod(map(hint, x.shape)) for x in layouts if x.shape)

    def _is_read(self, root: int, start: int) -> bool:
        return self._last_read.get(root, -1) >= start

    def _root(self, write: Write) -> int:
        return self._overlaps.root(write.region.array)

    def _merge(self, start: int, cut: _Cut) -> tuple[_Cut, list[ir.Nest]]:
        """No nests if that would save no launch."""
        while len(cut.launches) < cut.stop - start:
            try:
                return cut, [self._merged(x, self._grown(start)[0]) for x in cut.launches]
            except Stuck as stuck:
                cut = self._cut(start, start + stuck.number, stuck.reason)
        return cut, []

    def _statements(
        self, start: int, cut: _Cut, nests: list[ir.Nest], reason: str
    ) -> list[ir.Statement]:
        reasons = {start + x.seats[0].stage.number: x.why_apart for x in cut.launches}
        first = min(reasons, default=start)
        reasons |= {first: "", start: reason}
        alone = {}
        for number, run in enumerate(self._runs[start : cut.stop], start):
            alone[id(run.nest)] = self._noted(run, number, reasons.get(number, ""))
        before = self._before[start : cut.stop]
        if not any(nest.parts for nest in nests):
            return [
                x for host, run in zip(before, alone.values(), strict=True) for x in (*host, run)
            ]
        body = []
        for launch, nest in zip(cut.launches, nests, strict=True):
            number = start + launch.seats[0].stage.number
            note = (start, reason) if number == first else (number, launch.why_apart)
            body.append(alone.get(id(nest)) or self._noted(ir.Run(nest), *note))
        return [*(x for host in before for x in host), ir.Fused(tuple(body), tuple(alone.values()))]

    def _noted(self, run: ir.Run, number: int, reason: str) -> ir.Run:
        lines = [each.nest.location.line for each in self._runs[number - 1 : number + 1]]
        if not reason or lines[0] == lines[1]:
            return run
        note = f"Line {lines[1]} shares no launch with line {lines[0]}, since {reason}."
        return replace(run, nest=run.nest._replace(why_apart=note))
