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
_ALIGNMENT = 256  # bytes, as for temporaries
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
        self._saving, self._restoring = list[ir.Statement](), list[ir.Statement]()
        self._length: Integer = _OPEN_WINDOW
        self._slots: Integer = _OPEN_CHECKPOINTS

    def _symbol(self, var: ir.Var, usual: int) -> Sym:
        return self._workspace.assumptions.symbol(var, usual, Stage.PASS, low=0)

    def plan(
        self, state: Sequence[ir.Array], variables: Sequence[ir.Var], saved: int, taped: int
    ) -> None:
        """A checkpoint has the state and the variables, of which `saved` bytes are needed. A slot
        of the tape has `taped` bytes."""
        workspace = self._workspace
        for root in state:
            kept = workspace.part(root, self._checkpoints.place_for(root))
            self._saving.append(workspace.copy(kept, root))
            self._restoring += ir.Create(root), workspace.copy(root, kept)
        for variable in variables:
            held = workspace.var(variable.name, variable.type)
            keeping, reading = self._checkpoints.number(held)
            self._saving += ir.Let(held, variable), *keeping
            self._restoring += *reading, ir.Declare(variable), ir.Assign(variable, held)
        self._choose_length(saved, taped)
        self._usual = hint(self._length)

    def _choose_length(self, saved: int, taped: int) -> None:
        """The one that needs the least memory."""
        if self._most is None:
            return
        most = symbolic.computed("maximum", symbolic.settled(self._most), 1)
        ratio = float(f"{max(saved, 1) / max(taped, 1):.1g}")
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

    def _over(self, first: ir.Expr, stop: ir.Expr, body: ir.Body, step: int = 1) -> ir.Body:
        """Some of the passes, in which `slot` counts from zero."""
        new_var = self._workspace.var
        start, count, number = new_var("first"), new_var("count"), new_var("pass")
        slot = number if step > 0 else count - 1 - number
        inner = (
            ir.Let(self._slot, slot),
            ir.Let(self._passes.var, self._passes.at(start + self._slot)),
        )
        loop = ir.Repeat(
            number, ZERO, count, ONE, (*inner, *body), self._symbol(count, self._usual)
        )
        return ir.Let(start, first), ir.Let(count, apply("maximum", stop - start, ZERO)), loop

    def all_backwards(self, body: ir.Body) -> ir.Body:
        return self._over(ZERO, self._count, body, -1)

    def laying(self, body: ir.Body) -> ir.Body:
        """Runs the loop, and saves its checkpoints."""
        number, apart = self._workspace.var("checkpoint"), self._apart
        passes = self._over(number * apart, self._until(number * apart, apart), body)
        each = (ir.Let(self._checkpoint, number), *self._saving, *passes)
        loop = ir.For(number, ZERO, _ceiling(self._count, apart), ONE, each)
        return *self._checkpoints.made(self._slots), loop

    def reversing(self, body: ir.Body, forward: ir.Body, backward: ir.Body) -> ir.Body:
        window, length, apart = self._workspace.var("window"), as_expr(self._length), self._apart
        first, minus = window * length, ir.Const(-1, ir.INT)
        stop = self._until(first, length)
        each = (
            ir.Let(self._checkpoint, apply("floor_divide", first, apart)),
            *self._restoring,
            *(self._over(self._checkpoint * apart, first, body) if self._most is None else ()),
            *self._over(first, stop, forward),
            *self._over(first, stop, backward, -1),
        )
        loop = ir.For(window, _ceiling(self._count, length) - 1, minus, minus, each)
        return *self.tape.made(self._length), loop

    @property
    def _apart(self) -> ir.Expr:
        """The passes from one checkpoint to the next."""
        length = as_expr(self._length)
        if self._most is not None:
            return length
        windows = _ceiling(_ceiling(self._count, length), as_expr(self._slots))
        return apply("multiply", length, apply("maximum", windows, ONE))

    def _until(self, first: ir.Expr, passes: ir.Expr) -> ir.Expr:
        return apply("minimum", first + passes, self._count)


def _ceiling(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return apply("floor_divide", a + b - 1, b)
