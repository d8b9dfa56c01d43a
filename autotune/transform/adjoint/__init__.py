"""Reverse mode: from a program that writes no argument, to the one that gives its gradients.

A *cotangent* says how much a final number changes with each element of an array. The adjoint takes
those of the results, and goes through the program backwards to those of the arguments.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from autotune import ir
from autotune.ir.build import cast
from autotune.ir.symbolic import hint
from autotune.transform.adjoint.activity import active_roots, may_meet_poles
from autotune.transform.adjoint.control import plain_blocks, structured
from autotune.transform.adjoint.liveness import Pruner
from autotune.transform.adjoint.nests import Context
from autotune.transform.adjoint.numbers import Twins
from autotune.transform.adjoint.reductions import as_sums
from autotune.transform.adjoint.shadows import Shadows
from autotune.transform.adjoint.stencils import with_whole_stencils
from autotune.transform.adjoint.sweeps import Sweeper
from autotune.transform.adjoint.tidying import tidied
from autotune.transform.adjoint.variables import with_variables, without_variables
from autotune.transform.adjoint.workspace import Workspace, is_dense, no_derivative, order_of
from autotune.transform.temporaries import without_idle, without_unused

Cotangent = ir.Array | ir.Param | None


def scattered_arguments(program: ir.Program) -> frozenset[int]:
    """Those that the program must copy first: it has views of them that go by their strides, which
    a dense gradient would not have."""
    layouts, statements = program.layouts, ir.walk(program.body)
    parts = (x for each in statements for x in ir.arrays_in(each))
    roots = {layouts[x.position].root for x in parts if layouts[x.position].root != x.position}
    roots |= {
        layouts[x.position].root for each in ir.find(program.body, ir.Rebind) for x in each.sources
    }
    return frozenset(x for x in roots if x < len(program.arguments) and not is_dense(layouts[x]))


def adjoint(
    program: ir.Program,
    wanted: Sequence[int],
    cotangents: Sequence[Cotangent] | None,
    location: ir.Location,
) -> ir.Program:
    """It returns a gradient for each wanted argument. There is a cotangent, itself an argument, for
    each leaf of the result. With no `cotangents`, the outputs' are all ones."""
    if any(leaf not in range(len(program.arguments)) for leaf in wanted):
        raise ValueError(f"expected the positions of leaves, got {wanted}")
    program = with_whole_stencils(without_unused(program))
    workspace = Workspace(program, location)
    given = [program.arguments[leaf] for leaf in wanted]
    twins = Twins((x for x in given if isinstance(x, ir.Param) and x.type.kind == "f"), workspace)
    inputs = {x: twins.of[x] if isinstance(x, ir.Param) else x for x in given if x.type.kind == "f"}

    prologue = ir.prologue(program)
    twins.body(prologue)
    body = without_variables(program._replace(body=program.body[len(prologue) :]), workspace)
    body = twins.body(structured(_without_checks(body), workspace))
    seeds: dict[ir.Array, Cotangent] = {}
    for output, cotangent in _paired(program.result, cotangents, workspace):
        if isinstance(output, ir.Returned):
            seeds[output.array] = cotangent
        elif twins.varies(output):
            seeds[twin := workspace.temporary("result", output.type, ())] = cotangent
            body = (*body, ir.Create(twin), twins.assign(twin, output))

    active = active_roots(body, inputs.values(), seeds, workspace)
    body = ir.rewrite(body, ir.Run, lambda run: as_sums(run, active, workspace))
    active = active_roots(body, inputs.values(), seeds, workspace)
    shadows = Shadows(workspace)
    seeding = [
        x
        for root in seeds
        if root in active
        for x in _seeding(root, seeds[root], shadows, workspace)
    ]
    body = (
        *seeding,
        *Sweeper(Context(workspace, active, shadows, may_meet_poles(body))).sweeps(body),
    )

    workspace.location = location
    results: dict[object, ir.Returned] = {}
    for argument, root in inputs.items():
        body, results[argument] = _gradient(body, argument, root, shadows, workspace)
    live = frozenset(each.array for each in results.values())
    body = Pruner(workspace).pruned(plain_blocks(body), live)[0]
    result = tuple(results.get(each) for each in given)
    return _finished(
        program._replace(body=(*prologue, *with_variables(body, workspace)), result=result),
        workspace,
    )


def read_arguments(program: ir.Program) -> set[int]:
    """The numbers, and the arrays whose elements it may read."""
    arrays = (x for each in ir.walk(program.body) for x in ir.arrays_in(each))
    roots = {program.layouts[each.position].root for each in arrays}
    return {n for n, x in enumerate(program.arguments) if n in roots or isinstance(x, ir.Param)}


def saving(program: ir.Program, location: ir.Location) -> ir.Program:
    """It returns a copy of each array that the program reads, and None for the other arguments."""
    workspace, read = Workspace(program._replace(body=()), location), read_arguments(program)
    body, results = [*ir.prologue(program)], list[ir.Result]()
    for leaf, argument in enumerate(program.arguments):
        if isinstance(argument, ir.Array) and leaf in read:
            copy = workspace.like(argument)
            body += ir.Create(copy), workspace.copy(copy, argument)
            results.append(ir.Returned(copy, order_of(workspace.layout(argument))))
        else:
            results.append(None)
    return _finished(program._replace(body=tuple(body), result=tuple(results)), workspace)


def _without_checks(body: ir.Body) -> ir.Body:
    """The call itself has passed them. Those stay that keep a subscript in bounds or end a loop."""
    loops = ir.find(body, ir.Forever)
    ending = {id(each) for loop in loops for each in ir.find(loop.body, ir.Raise)}
    return ir.rewrite(body, ir.Raise, lambda x: x if x.is_early or id(x) in ending else ())


def _leaves(result: ir.Result) -> Iterator[ir.Returned | ir.Expr | None]:
    if isinstance(result, tuple) and not isinstance(result, ir.Returned):
        for each in result:
            yield from _leaves(each)
    else:
        yield result


def _paired(
    result: ir.Result, cotangents: Sequence[Cotangent] | None, workspace: Workspace
) -> Iterator[tuple[ir.Returned | ir.Expr, Cotangent]]:
    """The outputs that have a cotangent."""
    outputs = list(_leaves(result))
    if cotangents is not None and len(cotangents) != len(outputs):
        raise TypeError(
            f"expected {len(outputs)} cotangents, one for each output, got {len(cotangents)}"
        )
    for number, output in enumerate(outputs):
        if output is None:
            continue
        type = output.array.type if isinstance(output, ir.Returned) else output.type
        if cotangents is None:
            yield from [(output, None)] * (type.kind == "f")
        elif (cotangent := cotangents[number]) is not None and type.kind in "fc":
            shape = workspace.layout(output.array).shape if isinstance(output, ir.Returned) else ()
            if isinstance(cotangent, ir.Array) and workspace.layout(cotangent).shape != shape:
                wanted, got = (
                    tuple(map(hint, x)) for x in (shape, workspace.layout(cotangent).shape)
                )
                raise ValueError(f"cotangent {number}: expected the shape {wanted}, got {got}")
            if type.kind == "f" and cotangent.type.kind == "c":
                raise TypeError(
                    f"cotangent {number}: expected real numbers, got {cotangent.type.name}"
                )
            yield output, cotangent


def _seeding(
    root: ir.Array, cotangent: Cotangent, shadows: Shadows, workspace: Workspace
) -> ir.Body:
    if isinstance(cotangent, ir.Array) and root.type.kind == "f":
        shadows[root] = cotangent
        return ()
    made = shadows.renew(root)
    if cotangent is None:
        return made, workspace.fill(made.array, 1)
    assert isinstance(cotangent, ir.Param)
    value = ir.Computed(cast(cotangent, ir.FLOAT), 1)
    return made, workspace.assign(made.array, lambda writer, _: writer.param(value, ir.FLOAT))


def _gradient(
    body: ir.Body,
    argument: ir.Array | ir.Param,
    root: ir.Array,
    shadows: Shadows,
    workspace: Workspace,
) -> tuple[ir.Body, ir.Returned]:
    """A shadow is returned as it is, unless it is of another type or trades its memory."""
    body = (*body, *shadows.own([root]))
    array = shadows[root]
    if array.type != root.type or any(array in each.variables for each in ir.find(body, ir.Rebind)):
        array = workspace.like(root)
        body = (*body, ir.Create(array), workspace.copy(array, shadows[root]))
    return body, ir.Returned(
        array, order_of(workspace.layout(root)), isinstance(argument, ir.Param)
    )


def _finished(program: ir.Program, workspace: Workspace) -> ir.Program:
    numbers = itertools.count()

    def numbered(run: ir.Run) -> ir.Run:
        if atomic := next(iter(ir.find(run.nest.body, ir.FetchUpdate)), None):
            raise no_derivative(
                "a result that depends on the order of atomic operations",
                atomic.element.location,
                "compute it in a kernel of its own, and pass it in",
            )
        number = next(numbers) if run.nest.indices else -1
        return ir.Run(
            run.nest._replace(body=tidied(plain_blocks(run.nest.body)), number=number, block=None)
        )

    body = ir.rewrite(program.body, ir.Run, numbered)
    return without_idle(program._replace(body=body, layouts=workspace.layouts))
