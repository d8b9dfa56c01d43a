"""The memory that keeps values for the backward sweep, and the host's loops that fill it."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence

from autotune import ir
from autotune.ir import symbolic
from autotune.ir.build import apply, cast
from autotune.ir.symbolic import Integer, Stage, Sym, as_expr, hint
from autotune.transform.adjoint.control import ONE, ZERO, Passes
from autotune.transform.adjoint.workspace import Place, Workspace
from autotune.transform.temporaries import bytes_of

_OPEN_WINDOW, _OPEN_CHECKPOINTS = 16, 32  # for a loop whose count has no useful bound
_MOST_LIKELY = 10_000  # passes; a loop that can end early has its limit far above its count


class Tape:
    """Outside any loop it is a set of temporaries and variables. In one, each has a slot for each
    pass of a window, or for each checkpoint."""

    def __init__(self, workspace: Workspace, slot: Sym | None = None) -> None:
        self._workspace, self._slot = workspace, slot
        self.is_outermost = slot is None
        self._arrays: dict[ir.Array, int] = {}  # with the bytes of a slot
        self._numbers: list[ir.Array] = []
        self._variables: list[ir.Var] = []

    def place_for(self, root: ir.Array) -> Place:
        workspace = self._workspace
        if self._slot is None:
            self._arrays[array := workspace.like(root)] = workspace.size(root)
            return Place(array)
        size = bytes_of(workspace.layout(root))
        length = symbolic.computed("floor_divide", size, _ALIGNMENT) * (
            _ALIGNMENT // root.type.size
        )
        array = workspace.temporary(f"kept {root.label}", root.type, (1, length))
        self._arrays[array] = workspace.size(root)
        return Place(array, self._slot * length * root.type.size)

    def number(self, var: ir.Var) -> tuple[ir.Body, ir.Body]:
        """What keeps one of the host's values, and what defines it again."""
        workspace = self._workspace
        if self._slot is None:
            self._variables.append(held := workspace.var(var.name, var.type))
            return (ir.Assign(held, var),), (ir.Let(var, held),)
        like = workspace.temporary("number", var.type, ())
        self._numbers.append(array := workspace.temporary("kept", var.type, (1, 1)))
        element = workspace.part(like, Place(array, self._slot * var.type.size))
        value: ir.HostValue = ir.Computed(var, 1)
        if var.type.kind in "iu":
            value = workspace.assumptions.symbol(var, 0, Stage.PASS)
        saving = workspace.assign(element, lambda writer, _: writer.param(value, var.type))
        return (saving,), (ir.Fetch(var, element),)

    def bytes_among(self, roots: Container[object]) -> int:
        """Of one slot."""
        return sum(size for array, size in self._arrays.items() if array in roots)

    def has_any(self, roots: Container[object]) -> bool:
        return any(each in roots for each in (*self._arrays, *self._numbers))

    def made(self, slots: Integer = 1) -> ir.Body:
        arrays, layouts = (*self._arrays, *self._numbers), self._workspace.layouts
        for array in () if self._slot is None else arrays:
            layout = layouts[array.position]
            layouts[array.position] = layout._replace(shape=(slots, layout.shape[1]))
        return *map(ir.Declare, self._variables), *map(ir.Create, arrays)


_ALIGNMENT = 256  # bytes, as for temporaries


class Windows:
    """Cuts a loop's passes into windows."""

    def __init__(self, passes: Passes, workspace: Workspace) -> None:
        self._passes, self._workspace = passes, workspace
        self._slot, self._checkpoint = workspace.var("slot"), workspace.var("checkpoint")
        self.tape = Tape(workspace, self._symbol(self._slot, 0))
        self._checkpoints = Tape(workspace, self._symbol(self._checkpoint, 0))
        loop, self._is_whole = passes.loop, not isinstance(passes.count, ir.Var)
        self._count = (
            as_expr(loop.passes) if self._is_whole and isinstance(loop, ir.Repeat) else passes.count
        )
        self._most = symbolic.extreme(loop.passes, 1) if isinstance(loop, ir.Repeat) else None
        self._usual = hint(loop.passes) if isinstance(loop, ir.Repeat) else _OPEN_WINDOW
        if self._most is not None and not self._is_whole and hint(self._most) > _MOST_LIKELY:
            self._most = None
        self._length: Integer = _OPEN_WINDOW
        self._slots: Integer = _OPEN_CHECKPOINTS

    def _symbol(self, var: ir.Var, usual: int) -> Sym:
        return self._workspace.assumptions.symbol(var, usual, Stage.PASS, low=0)

    def choose(self, state: int, taped: int) -> None:
        """The length that needs the least memory, given the bytes of a checkpoint and of a slot."""
        if self._most is None:
            return
        most = symbolic.computed("maximum", symbolic.settled(self._most), 1)
        ratio = float(f"{max(state, 1) / max(taped, 1):.1g}")
        length: Integer = math.ceil(math.sqrt(hint(most) * ratio))
        if isinstance(most, Sym):
            square = cast(as_expr(most), ir.FLOAT) * ir.Const(ratio, ir.FLOAT)
            root = ir.Op("cast", (apply("ceil", apply("sqrt", square)),), ir.INT)
            facts = {"scalars": frozenset().union(*(x.scalars for x in symbolic.atoms(most)))}
            length = self._workspace.assumptions.symbol(
                root, hint(length), symbolic.stage(most), **facts
            )
        self._length = symbolic.computed("minimum", length, most)
        self._slots = symbolic.computed("floor_divide", most + self._length - 1, self._length)

    def _over(
        self, first: ir.Expr, stop: ir.Expr, body: ir.Body, usual: int, step: int = 1
    ) -> ir.Body:
        """Some of the passes, in which `slot` counts from zero."""
        new_var = self._workspace.var
        start, count, number = new_var("first"), new_var("count"), new_var("pass")
        slot = number if step > 0 else count - 1 - number
        inner = (
            ir.Let(self._slot, slot),
            ir.Let(self._passes.var, self._passes.at(start + self._slot)),
        )
        loop = ir.Repeat(number, ZERO, count, ONE, (*inner, *body), self._symbol(count, usual))
        return ir.Let(start, first), ir.Let(count, apply("maximum", stop - start, ZERO)), loop

    def all_backwards(self, body: ir.Body) -> ir.Body:
        return self._over(ZERO, self._count, body, self._usual, -1)

    def statements(
        self,
        state: Sequence[ir.Array],
        variables: Sequence[ir.Var],
        plain: ir.Body,
        forward: ir.Body,
        backward: ir.Body,
    ) -> tuple[ir.Body, ir.Body]:
        """What runs the loop and saves its checkpoints, and what then reverses it."""
        workspace, count, checkpoint = self._workspace, self._count, self._checkpoint
        saving: list[ir.Statement] = []
        restoring: list[ir.Statement] = []
        for root in state:
            kept = workspace.part(root, self._checkpoints.place_for(root))
            saving.append(workspace.copy(kept, root))
            restoring += ir.Create(root), workspace.copy(root, kept)
        for variable in variables:
            held = workspace.var(variable.name, variable.type)
            keeping, reading = self._checkpoints.number(held)
            saving += ir.Let(held, variable), *keeping
            restoring += *reading, ir.Declare(variable), ir.Assign(variable, held)

        length, usual = as_expr(self._length), hint(self._length)
        windows = _ceiling(count, length)
        apart = length  # the passes from one checkpoint to the next
        if self._most is None:
            apart = length * apply("maximum", _ceiling(windows, as_expr(self._slots)), ONE)
        number, window = workspace.var("checkpoint"), workspace.var("window")

        def until(first: ir.Expr, passes: ir.Expr) -> ir.Expr:
            return apply("minimum", first + passes, count)

        first = number * apart
        laying = (
            ir.Let(checkpoint, number),
            *saving,
            *self._over(first, until(first, apart), plain, usual),
        )
        first, minus = window * length, ir.Const(-1, ir.INT)
        stop = until(first, length)
        reversing = (
            ir.Let(checkpoint, apply("floor_divide", first, apart)),
            *restoring,
            *(self._over(checkpoint * apart, first, plain, usual) if self._most is None else ()),
            *self._over(first, stop, forward, usual),
            *self._over(first, stop, backward, usual, -1),
        )
        return (
            (
                *self._checkpoints.made(self._slots),
                ir.For(number, ZERO, _ceiling(count, apart), ONE, laying),
            ),
            (*self.tape.made(self._length), ir.For(window, windows - 1, minus, minus, reversing)),
        )


def _ceiling(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return apply("floor_divide", a + b - 1, b)
