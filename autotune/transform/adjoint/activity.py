"""Which arrays and values are *active*: they vary with a wanted argument, and an output with them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping

from autotune import ir
from autotune.ir.build import nodes
from autotune.transform.adjoint.rules import ALWAYS_FINITE, smooth_leaves
from autotune.transform.adjoint.workspace import Workspace

Flow = tuple[Hashable, Hashable]
"""A source and what it flows into. Each is a variable, a local array or a root."""


def active_roots(
    body: ir.Body, inputs: Iterable[ir.Array], outputs: Iterable[ir.Array], workspace: Workspace
) -> set[ir.Array]:
    flows: list[Flow] = []
    for statement in ir.walk(body):
        if isinstance(statement, ir.Rebind):
            flows += zip(statement.sources, statement.variables, strict=True)
        elif isinstance(statement, ir.Run):
            within = _flows(statement.nest.body, workspace)
            flows += ((_own(a, statement), _own(b, statement)) for a, b in within)
    varied = _reached(inputs, flows)
    useful = _reached(outputs, ((b, a) for a, b in flows))
    return {each for each in varied & useful if isinstance(each, ir.Array)}


def varied_values(body: ir.Body, roots: Iterable[ir.Array], workspace: Workspace) -> set[Hashable]:
    """The variables and local arrays of a nest that vary with some roots."""
    flows = (x for x in _flows(body, workspace) if not isinstance(x[1], ir.Array))
    return _reached(roots, flows)


def may_meet_poles(body: ir.Body) -> bool:
    """Whether a value that is infinite or NaN may be computed or loaded, and then be left out."""
    nests = [each.nest.body for each in ir.find(body, ir.Run)]
    statements = [each for inner in nests for each in ir.walk(inner)]
    operations = (x for each in statements for operand in each.operands for x in nodes(operand))
    return any(isinstance(each, ir.If) for each in (*ir.walk(body), *statements)) or any(
        isinstance(x, ir.Op) and x.type.kind == "f" and x.name not in ALWAYS_FINITE
        for x in operations
        if any(isinstance(leaf, ir.Var) for leaf in x.leaves)
    )


def _own(node: Hashable, run: ir.Run) -> Hashable:
    return node if isinstance(node, ir.Array) else (node, run)


def _flows(body: ir.Body, workspace: Workspace) -> Iterator[Flow]:
    for statement in ir.walk(body):
        if isinstance(statement, ir.Let | ir.Assign):
            yield from ((leaf, statement.var) for leaf in smooth_leaves(statement.value))
        elif isinstance(statement, ir.Access) and statement.element.memory.type.kind in "fc":
            memory = statement.element.memory
            memory = workspace.root(memory) if isinstance(memory, ir.Array) else memory
            yield from ((memory, var) for var in statement.results)
            if not isinstance(statement, ir.Load):
                yield from ((leaf, memory) for leaf in smooth_leaves(statement.value))


def _reached(starts: Iterable[Hashable], flows: Iterable[Flow]) -> set[Hashable]:
    onward: Mapping[Hashable, list[Hashable]] = {}
    for source, target in flows:
        onward.setdefault(source, []).append(target)  # type: ignore[attr-defined]
    found = set(pending := list(starts))
    while pending:
        new = set(onward.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found
