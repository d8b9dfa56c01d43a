"""The first form of a march among threads, whose rows wait in register windows.

chain                             loop row
  b = sweep a[z - 1] + a[z + 1]     a2 = read a[row + 2]
  c = sweep b[x - 1] + b[z + 1]     b1 = a0 + a2
                                    write shuffle(b0, lane - 1) + b1, c[row]
                                    a0, a1, b0 := a1, a2, b1

The march starts early, and its first turns only fill the windows. Loads are clamped to their array.
Whatever is computed from such stand-ins lies in the halo, and is not stored.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from autotune import ir
from autotune.ir.build import all_of, apply
from autotune.passes.divide_by_reciprocals import with_reciprocals
from autotune.passes.marches import Marcher, covers, greatest, least
from autotune.passes.row_branches import RowBranch, row_branch
from autotune.schedule.pipelines import Pipeline, Result, Value
from autotune.schedule.strips import rims_of
from autotune.schedule.windows import Cell, Transfer, windows_of

_MOST_UNROLLED, _MOST_STATEMENTS = 4, 3000
_PREFETCHED_ROWS = {2: 4, 3: 2}  # by the axes


class ThreadMarcher(Marcher):
    def __init__(self, schedule: ir.MarchSchedule, target: ir.Target, pipeline: Pipeline) -> None:
        super().__init__(schedule, target, pipeline)
        self._windows = windows = windows_of(pipeline, schedule.tile, schedule.ahead)
        self._row = ir.Var("row", self.index)
        self._turn: list[ir.Statement] = []
        self._carries: list[ir.Statement] = []
        self._known: dict[object, ir.Expr] = {}  # in a turn
        self._at = functools.cache(self._unwrapped)
        self._coordinate = functools.cache(self._wrapped)
        self._transfers = list(dict.fromkeys(windows.transfers.values()))
        self._rims = rims_of(schedule, target)
        self._warm_up = max(rows[-1] - x.value.low[2] for x, rows in windows.rows.items())
        self._unrolled = self._best_unrolling() if target.has_shuffles else 1

    def _best_unrolling(self) -> int:
        """A window's rows move once for all the copies, or never if its length divides theirs."""
        lengths = [len(rows) for rows in self._windows.rows.values()]
        size = sum(x.sweep.size for x in self.pipeline.values if not x.is_loaded)
        most = min(_MOST_UNROLLED, _MOST_STATEMENTS // max(size * len(self._windows.tile), 1))
        moves = {
            copies: sum(n - 1 for n in lengths if copies % n) / copies
            for copies in range(1, max(most, 1) + 1)
        }
        return min(moves, key=moves.__getitem__)

    @property
    def overshoot(self) -> tuple[int, int]:
        """The rows before and after a chunk that its sweeps run on."""
        leads = [each.lead for each in self.pipeline.values]
        return self._warm_up - min(leads), max(leads) + self._unrolled

    def body(self) -> ir.Body:
        (top, end), windows = self.chunk(), self._windows
        carried = {
            (cell, row): self.var("w", cell.value.type)
            for cell, rows in windows.rows.items()
            for row in rows[:-1]
        }
        self._known.update(carried.items())
        waiting = [each for each in self._transfers if each.value.is_loaded]
        for value in self.pipeline.values:
            if not self.schedule.ahead:
                waiting = self._load_all(waiting, self.pipeline.values)
            if not value.is_loaded:
                self._compute(value)
            for result in (each for each in self.pipeline.results if each.value is value):
                self._turn += list(self._store(result))
            # The oldest rows have now left their registers, and later sweeps hide the wait.
            waiting = self._load_all(waiting, [source for source, _ in value.inputs])
        self._load_all(waiting, self.pipeline.values)
        moves = [ir.Assign(var, self._cell(cell, row + 1)) for (cell, row), var in carried.items()]
        has_rims = any(not each.value.is_loaded for each in self._transfers)
        first, copy = ir.Var("first", self.index), ir.Var("copy", self.index)
        turn = (ir.Let(self._row, first + copy), *self._turn, *moves, *self._carries)
        turns = ir.count(copy, self._unrolled, turn + (ir.Barrier(),) * has_rims, "unrolled")
        start, filling = top - self._warm_up, ir.Body()
        if self.chain.is_direct:
            start, filling = top, self._filling(start, moves)
        march = ir.Loop(first, start, first < end, first + self._unrolled, (turns,), "rolled")
        return *self.prologue, *map(ir.Declare, carried.values()), *filling, march

    def _filling(self, start: ir.Expr, moves: Sequence[ir.Statement]) -> ir.Body:
        """The first turns, where windows hold only loads. Unrolled, they all wait at once."""
        loads = (each for each in self._turn if isinstance(each, ir.Let | ir.Read | ir.Prefetch))
        number = ir.Var("filled", self.index)
        turn = (ir.Let(self._row, start + number), *loads, *moves, *self._carries)
        return (ir.count(number, self._warm_up, turn, "unrolled"),)

    # Coordinates.

    def _in_strip(self, axis: int) -> ir.Expr:
        """Of the tile's corner."""
        thread = ir.builtins("thread", self.index)[axis]
        place = thread if axis else thread % self.target.lanes
        return self.fixed("corner", place * self.schedule.tile[axis])

    def _unwrapped(self, axis: int, offset: int) -> ir.Expr:
        """Along x or y."""
        warp = ir.builtins("thread", self.index)[0] // self.target.lanes
        start = self.corner(self._in_strip(0) + warp * self.strips.useful[0])[axis]
        start += (self._in_strip(1) if axis else self.const(0)) - self.strips.before[axis]
        return self.fixed("xy"[axis], self.fixed("xy"[axis], start) + offset)

    def _wrapped(self, axis: int, offset: int) -> ir.Expr:
        """Along z a counter wraps, since a division would be slow."""
        if axis < 2:
            return self.fixed("xy"[axis], self.wrapped(axis, self._at(axis, offset)))
        if (period := self.chain.periods[2]) is None:
            return self._let("z", self._row + offset)
        z, first = self.var("z"), self.wrapped(2, self.chunk()[0] + (offset - self._warm_up))
        self.prologue += ir.Declare(z), ir.Assign(z, first)
        self._carries.append(ir.Assign(z, apply("select", z + 1 < period, z + 1, self.const(0))))
        return z

    def _let(self, stem: str, value: ir.Expr) -> ir.Expr:
        if isinstance(value, ir.Op) and value not in self._known:
            self._known[value] = var = self.var(stem, value.type)
            self._turn.append(ir.Let(var, value))
        return self._known.get(value, value)

    def _index(self, field: ir.Field, x: ir.Expr, y: ir.Expr, z: ir.Expr) -> ir.Expr:
        within = field.origin + x * field.strides[0] + y * field.strides[1]
        index: ir.Expr = self.fixed("at", within) + self._let("plane", z * field.strides[2])
        return index

    def _in_core(self, y: int, xs: range, row: int) -> ir.Expr:
        x, y_at, z = map(self._coordinate, range(3), (xs.start, y, row))
        core = self.chain.core
        across = covers(core[0], (x, x + len(xs))) + covers(core[1], (y_at, y_at + 1))
        along = self._let("inner", all_of(covers(core[2], (z, z + 1))))
        test: ir.Expr = self.fixed("inner", all_of(across)) & along
        return test

    # Cells.

    def _cell(self, cell: Cell, row: int) -> ir.Expr:
        if (cell, row) not in self._known:
            if cell in self._windows.transfers:
                self._receive(self._windows.transfers[cell])
            else:
                self._shuffle(cell, row)
        return self._known[cell, row]

    def _arrivals(self, transfer: Transfer) -> tuple[ir.Var | None, ...]:
        value, y, xs, row = transfer
        cells = [Cell(value, y, x) for x in xs]
        made = {x: self.var("in", value.type) for x in cells if x in self._windows.transfers}
        self._known |= {(cell, row): var for cell, var in made.items()}
        return tuple(map(made.get, cells))

    def _load_all(self, waiting: list[Transfer], values: Sequence[Value]) -> list[Transfer]:
        """Loads the rows of these values, and gives the transfers that still wait."""
        later = [each for each in waiting if each.value not in values]
        for transfer in (each for each in waiting if each.value in values):
            self._load(transfer)
        if later != waiting and self.target.has_shuffles:
            self._turn.append(ir.Barrier(is_for_warp=True))  # or they would be put off until needed
        return later

    def _load(self, transfer: Transfer) -> None:
        """A load cannot be far ahead, since it takes registers. So a prefetch goes before it."""
        value, y, xs, row = transfer
        field = value.version
        assert isinstance(field, ir.Field)
        is_dead, index = field in self.chain.dead, self._clamped(field, transfer, row)
        if is_dead:  # any element will do, and this one stays in the cache
            is_needless = self._in_core(y, xs, row)
            if self.schedule.steps == 1:
                is_needless &= ir.PASSES > 0
            index = apply("select", is_needless, field.origin, index)
        self._turn.append(ir.Read(self._arrivals(transfer), ir.Address(field.source, index=index)))
        is_first = xs.start == 0 and y in range(self._windows.height)
        if self.target.has_prefetch and is_first and self.chain.ndim > 1:
            row += _PREFETCHED_ROWS[self.chain.ndim]
            address = ir.Address(field.source, index=self._clamped(field, transfer, row))
            prefetch = ir.Prefetch(address, is_line=True)
            self._turn.append(
                ir.If(~self._in_core(y, xs, row), (prefetch,)) if is_dead else prefetch
            )

    def _clamped(self, field: ir.Field, transfer: Transfer, row: int) -> ir.Expr:
        """An index in a field, and in the rows that some result needs."""
        (value, y, xs, arriving), (top, end), zero = transfer, self.chunk(), self.const(0)
        x, y_at = (
            self.fixed(
                "xy"[n], greatest(zero, least(self._coordinate(n, at), field.extents[n] - k))
            )
            for n, at, k in ((0, xs.start, len(xs)), (1, y, 1))
        )
        low, high = zero, field.extents[2] - 1
        if self.chain.periods[2] is None:
            last = end + (min(value.high[2], arriving - self.schedule.ahead) - 1)
            high = self.fixed("last", greatest(zero, least(last, high)))
            low = self.fixed("least", least(greatest(top + value.low[2], zero), high))
        z = self._let("z", greatest(low, self._let("z", least(self._coordinate(2, row), high))))
        return self._index(field, x, y_at, z)

    def _rim(self, transfer: Transfer, warps: int, turns: int) -> ir.Address:
        """Where the thread that lies some warps away writes in some turn. Turns take two sides."""
        (across, down), (x, y, _) = self.schedule.block, ir.builtins("thread", self.index)
        buffer, start = self._rims.places[transfer]
        neighbour = greatest(self.const(0), least(y + warps, self.const(down - 1)))
        side = self._let("side", (self._row + turns & 1) * (across * down))
        index = (self.fixed("rim", neighbour * across + x) + side) * len(transfer.xs)
        return ir.Address(buffer, index=index).shifted(start)

    def _receive(self, transfer: Transfer) -> None:
        address = self._rim(transfer, transfer.y // self._windows.height, -1)
        self._turn.append(ir.Read(self._arrivals(transfer), address))

    def _shuffle(self, cell: Cell, row: int) -> None:
        """With the others that come from the same lane, since an emulated shuffle is slow."""
        windows, lanes = self._windows, self.target.lanes
        distance, type = cell.x // windows.width, cell.value.type
        cells = [
            each
            for each, rows in windows.rows.items()
            if (each.value, each.x // windows.width, rows[-1]) == (cell.value, distance, row)
        ]
        sent = [self._cell(each._replace(x=each.x % windows.width), row) for each in cells]
        if type.kind == "c":
            sent = [ir.Op(part, (x,), type.part) for x in sent for part in ("real", "imag")]
        got = tuple(self.var("in", each.type) for each in sent)
        lane = self.fixed("lane", ir.builtins("thread", ir.NARROW)[0] + distance & lanes - 1)
        self._turn.append(ir.Shuffle(got, tuple(sent), lane, ir.Const(lanes, ir.NARROW)))
        for n, each in enumerate(cells):
            whole = ir.Op("complex", got[2 * n : 2 * n + 2], type) if type.kind == "c" else got[n]
            self._known[each, row] = self._let("in", whole)

    def _tests(self, value: Value, y: int, x: int) -> list[ir.Expr]:
        tests = [
            self.tests(value, axis, self._coordinate(axis, offset))
            for axis, offset in enumerate((x, y, value.lead))
        ]
        across = [self.fixed("holds", all_of(tests[0] + tests[1]))] if any(tests[:2]) else []
        return across + ([self._let("holds", all_of(tests[2]))] if tests[2] else [])

    def _compute(self, value: Value) -> None:
        def fetch(y: int, x: int, source: Value, shift: ir.Shift) -> ir.Expr:
            return self._cell(Cell(source, y + shift[1], x + shift[0]), value.lead + shift[2])

        results = {at: self.var("v", value.type) for at in self._windows.tile}

        def row(y: int, body: ir.Body) -> Iterator[ir.Statement]:
            for x in range(self._windows.width):
                point = [*map(self._coordinate, range(3), (x, y, value.lead))]
                tests, at = self._tests(value, y, x), functools.partial(fetch, y, x)
                yield self.sweep(value, point, tests, at, results[y, x], body)

        def tile(body: ir.Body) -> Iterator[ir.Statement]:
            may_be_guarded = value.sweep.is_thin or value.sweep.reads_memory
            branch = None if may_be_guarded else row_branch(body, self.index)
            for y in range(self._windows.height):
                if branch:
                    sides = [tuple(row(y, side)) for side in branch.sides]
                    yield from self._branched(branch, y, value.lead, sides)
                else:
                    yield from row(y, body)

        exact = self.body_of(value.sweep)
        points: ir.Body = tuple(tile(exact))
        if self.chain.divides_exactly and (quick := with_reciprocals(exact)) is not exact:
            tried = (ir.Declare(ir.RETRY), *tile(quick), ir.If(ir.RETRY, points))
            points = (ir.Block(value.name, tried),)
        self._turn += (*map(ir.Declare, results.values()), *points)
        self._known |= {(Cell(value, *at), value.lead): var for at, var in results.items()}
        for transfer in (each for each in self._transfers if each.value is value):
            y = transfer.y % self._windows.height
            rim = tuple(self._cell(Cell(value, y, x), transfer.row + 1) for x in transfer.xs)
            self._turn.append(ir.Write(rim, self._rim(transfer, 0, 0)))

    def _branched(self, branch: RowBranch, y: int, row: int, sides: Sequence[ir.Body]) -> ir.Body:
        holds, at = self.var("holds", ir.BOOL), ((1, y), (2, row))
        lets = (ir.Let(self.chain.coordinate(axis), self._coordinate(axis, n)) for axis, n in at)
        test = ir.Block(holds.name, (*lets, *branch.lets, ir.Assign(holds, branch.test)))
        return ir.Declare(holds), test, ir.If(holds, *sides)

    def _store(self, result: Result) -> Iterator[ir.Statement]:
        (field, value, is_dead), (top, end), windows = result, self.chunk(), self._windows
        assert field.target
        stop = self.fixed("end", least(end, field.extents[2]))
        is_due = self._let("due", all_of(covers((top, stop), (self._row, self._row + 1))))
        pack = min(field.pack, windows.width)
        for y, first in (each for each in windows.tile if each[1] % pack == 0):
            xs, owned = range(first, first + pack), []
            for axis, offset in enumerate((first, y)):
                start = self._in_strip(axis) + (offset - self.strips.before[axis])
                owned += covers(
                    (self.const(0), self.const(self.strips.useful[axis])), (start, start + 1)
                )
                at = self._at(axis, offset)
                owned += covers((self.const(0), field.extents[axis]), (at, at + 1))
            test = self.fixed("owns", all_of(owned)) & is_due
            if is_dead:
                test &= ~((ir.STEADY > 0) & self._in_core(y, xs, 0))
            index = self._index(field, self._at(0, first), self._at(1, y), self._row)
            address = ir.Address(field.target, index=index)
            values = tuple(self._cell(Cell(value, y, x), 0) for x in xs)
            store: ir.Statement = ir.Write(values, address)
            if self.chain.is_direct:
                each = [all_of(self._tests(value, y, x)) for x in xs]
                singly = (
                    ir.Write((values[n],), address.shifted(n), mask=each[n]) for n in range(pack)
                )
                store = ir.If(each[0] & each[-1], (store,), (*singly,) if pack > 1 else ())
            yield ir.If(test, (store,))
