"""Takes the host's statements backwards.

The *forward sweep* runs them as they are, and keeps what would be lost: the arrays that a nest's
adjoint reads and that are overwritten later, and the host's values that come from variables or from
the device. The *backward sweep* reads only what is kept or still there.

A loop is reversed in windows of passes. A *checkpoint* holds its state at the start of each:

for each window: save a checkpoint; run its passes
for each window, last first:
  restore its checkpoint
  for each of its passes: the forward sweep of the body, into that pass's slots of the tapes
  for each of its passes, last first: the backward sweep of the body
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from autotune import ir
from autotune.transform.adjoint import rules
from autotune.transform.adjoint.control import Counted, Passes, passes_of
from autotune.transform.adjoint.editing import map_operations
from autotune.transform.adjoint.liveness import Pruner
from autotune.transform.adjoint.nests import Context, reversed_nest
from autotune.transform.adjoint.tapes import Tape, Windows
from autotune.transform.adjoint.workspace import Place, Workspace
from autotune.transform.copies import whole_copy

_WRITING = ir.Store | ir.Update


def as_written(body: ir.Body) -> ir.Body:
    """What a body computes, without what stands in it for its derivative."""

    def without_zero(update: ir.Update) -> ir.Body | ir.Statement:
        value = update.value
        is_idle = isinstance(value, ir.Op) and value.name == rules.STAND_IN
        return () if is_idle and isinstance(value.args[0], ir.Const) else update  # type: ignore[union-attr]

    def plain(run: ir.Run) -> ir.Run:
        body = map_operations(ir.rewrite(run.nest.body, ir.Update, without_zero), rules.value_of)
        return ir.Run(run.nest._replace(body=body))

    return ir.rewrite(body, ir.Run, plain)


@dataclass
class _Past:
    """What is known of the arrays at one point of the forward sweep."""

    workspace: Workspace
    tape: Tape
    lost: set[ir.Array]
    """The roots that may be overwritten between here and the backward sweep."""
    kept: dict[ir.Array, Place]
    saving: list[ir.Statement] = field(default_factory=list)
    """What the forward sweep must do here."""

    def is_lost(self, root: ir.Array) -> bool:
        return root in self.lost and root not in self.kept

    def place(self, root: ir.Array) -> Place:
        if self.is_lost(root):
            self.kept[root] = self.tape.place_for(root)
            self.saving.append(
                self.workspace.copy(self.workspace.part(root, self.kept[root]), root)
            )
        return self.kept.get(root, Place(root))

    def record(self, like: ir.Array, fill: Callable[[ir.Array], ir.Run]) -> ir.Array:
        self.saving.append(fill(array := self.workspace.part(like, self.tape.place_for(like))))
        return array


class Sweeper:
    def __init__(self, context: Context) -> None:
        self._context, self._workspace, self._shadows = context, context.workspace, context.shadows
        self._declared: set[ir.Var] = set()

    def sweeps(self, body: ir.Body) -> ir.Body:
        """Both, one after the other."""
        self._declared = {each.var for each in ir.find(body, ir.Declare)}
        past = _Past(self._workspace, Tape(self._workspace), set(), {})
        forward, backward = self._body(body, past, self._originals(body))
        return *past.tape.made(), *forward, *backward

    def _written(self, body: ir.Body) -> list[ir.Array]:
        changing = tuple(x for x in ir.walk(body) if isinstance(x, ir.Run | ir.Rebind))
        return self._workspace.roots_in(changing, _WRITING)

    def _originals(self, body: ir.Body) -> list[dict[ir.Array, Place]]:
        """Before each statement: the roots that still are copies of arguments."""
        workspace, found = self._workspace, [dict[ir.Array, Place]()]
        for statement in body:
            written = self._written((statement,))
            found.append({x: place for x, place in found[-1].items() if x not in written})
            if isinstance(statement, ir.Run) and (
                copy := whole_copy(statement.nest, workspace.program)
            ):
                if copy[0] in workspace.program.arguments and workspace.are_alike(*copy):
                    found[-1][copy[1]] = Place(copy[0])
        return found

    def _body(
        self, body: ir.Body, past: _Past, originals: list[dict[ir.Array, Place]] | None = None
    ) -> tuple[ir.Body, ir.Body]:
        """With `originals` it is the whole program, whose values all stay in scope."""
        forward: list[ir.Body] = []
        backward: list[ir.Statement] = []
        recalling: list[ir.Body] = []
        for place, statement in reversed([*enumerate(body)]):
            written = self._written((statement,))
            past.lost.update(written)
            past.kept = {x: there for x, there in past.kept.items() if x not in written}
            past.kept |= originals[place] if originals else {}
            past.saving = []
            ahead, back, numbers = self._statement(statement, past)
            backward += back
            for number in () if originals else numbers:
                if isinstance(number, ir.Let) and number.value not in self._declared:
                    recalling.append((number,))
                    continue
                saving, reading = past.tape.number(number.results[0])
                at = next(n for n, each in enumerate(ahead) if each is number) + 1
                ahead, _ = (*ahead[:at], *saving, *ahead[at:]), recalling.append(reading)
            forward.append((*past.saving, *ahead))
        return _joined(forward[::-1]), (*_joined(recalling[::-1]), *backward)

    def _statement(self, statement: ir.Statement, past: _Past) -> tuple[ir.Body, ir.Body, ir.Body]:
        """Its part in each sweep, and the statements of the first that define the host's values."""
        shadows = self._shadows
        match statement:
            case ir.Let() | ir.Fetch():
                return (statement,), (), (statement,)
            case ir.Run(nest):
                return as_written((statement,)), self._nest(nest, past), ()
            case ir.Create(array):
                shadows.pop(array, None)
            case ir.Rebind(variables, sources):
                taken = [shadows.pop(each, None) for each in variables]
                shadows.update(
                    (x, shadow) for x, shadow in zip(sources, taken, strict=True) if shadow
                )
            case ir.If():
                return *self._branch(statement, past), ()
            case _ if passes := passes_of(statement):
                return self._loop(statement, passes, past)
        return (statement,), (), ()

    def _nest(self, nest: ir.Nest, past: _Past) -> ir.Body:
        workspace, shadows, active = self._workspace, self._shadows, self._context.active
        if not any(each in shadows for each in self._written((ir.Run(nest),))):
            return ()
        workspace.location = nest.location
        match whole_copy(nest, workspace.program):
            case source, target if source in active and source not in shadows and source != target:
                is_free = source in workspace.program.arguments or not shadows.is_own(target)
                if is_free or workspace.are_alike(source, target):
                    if source not in workspace.program.arguments or self._fits(source, target):
                        shadows[source] = shadows.pop(target)
                        return ()
        return reversed_nest(nest, self._context, past)

    def _fits(self, argument: ir.Array, copy: ir.Array) -> bool:
        workspace = self._workspace
        return not self._shadows.is_own(copy) or workspace.are_alike(workspace.like(argument), copy)

    def _carried(self, body: ir.Body) -> tuple[ir.Body, dict[ir.Array, ir.Array]]:
        """Gives a shadow to each root that a branch or a loop may leave with one."""
        inner = {each.array for each in ir.find(body, ir.Create)}
        active = self._context.active
        roots = [x for x in self._workspace.roots_in(body) if x in active and x not in inner]
        return self._shadows.own(roots), {root: self._shadows[root] for root in roots}

    def _is_idle(self, body: ir.Body) -> bool:
        return not any(each in self._shadows for each in self._written(body))

    def _branch(self, branch: ir.If, past: _Past) -> tuple[ir.Body, ir.Body]:
        if self._is_idle((branch,)):
            return as_written((branch,)), ()
        made, carried = self._carried((branch,))
        before, ahead, back = dict(self._shadows), [], []
        for side in branch.bodies:
            inner = _Past(self._workspace, past.tape, set(past.lost), dict(past.kept))
            forward, backward = self._body(side, inner)
            ahead.append(forward)
            back.append((*backward, *self._shadows.reset(carried, before)))
        return (ir.If(branch.test, *ahead),), (*made, ir.If(branch.test, *back))

    def _loop(
        self, loop: ir.Statement, passes: Passes, past: _Past
    ) -> tuple[ir.Body, ir.Body, ir.Body]:
        workspace, body = self._workspace, passes.body
        if self._is_idle(body):
            return as_written((loop,)), (), ()
        made, carried = self._carried(body)
        written, inner = self._written(body), {each.array for each in ir.find(body, ir.Create)}
        state = [x for x in written if x not in inner]
        steady = {
            x: past.place(x)
            for x in workspace.roots_in(body)
            if x in past.lost and x not in written
        }
        steady = {x: place for x, place in steady.items() if x not in inner}
        own = {each.var for each in ir.find(body, ir.Declare)}
        named = (leaf for each in ir.walk(body) for x in each.operands for leaf in x.leaves)
        assigned = (each.var for each in ir.find(body, ir.Assign))
        variables = [x for x in dict.fromkeys((*named, *assigned)) if x in self._declared - own]

        windows = Windows(passes, workspace)
        before = dict(self._shadows)
        forward, backward = self._body(
            body, _Past(workspace, windows.tape, {*written, *inner}, dict(steady))
        )
        backward = (*backward, *self._shadows.reset(carried, before))
        pruner = Pruner(workspace)
        needed = pruner.pruned(backward, frozenset(carried.values()))[1]
        if not (taped := windows.tape.bytes_among(needed)):
            if not windows.tape.has_any(needed):
                return as_written((loop,)), (*made, *windows.all_backwards(backward)), ()
        plain = as_written(body)
        live = pruner.pruned((ir.For(passes.var, *[passes.start] * 3, forward),), needed)[1]
        windows.choose(sum(workspace.size(x) for x in state if x in live), taped)
        laying, reversing = windows.statements(
            state,
            variables,
            workspace.moved(plain, steady),
            workspace.moved(forward, steady),
            backward,
        )
        if past.tape.is_outermost and not isinstance(loop, Counted):
            return laying, (*made, *reversing), ()
        entry = [ir.Let(workspace.var(x.name, x.type), x) for x in variables]
        restoring: list[ir.Statement] = []
        for root in state:
            source = workspace.part(root, past.place(root))
            restoring += ir.Create(root), workspace.copy(root, source)
        for variable, held in zip(variables, entry, strict=True):
            restoring += ir.Declare(variable), ir.Assign(variable, held.var)
        return (*entry, *as_written((loop,))), (*made, *restoring, *laying, *reversing), (*entry,)


def _joined(bodies: Iterable[ir.Body]) -> ir.Body:
    return tuple(each for body in bodies for each in body)
