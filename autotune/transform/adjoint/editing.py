"""Ways to change the body of a nest: substitute, rename, and keep only what is needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeGuard

from autotune import ir
from autotune.ir.build import names_in


def _mapped(body: ir.Body, change: Callable[[Any], Any]) -> ir.Body:
    """`change` is given each variable, parameter, constant, memory and label."""

    def part(x: Any) -> Any:
        match x:
            case ir.Op(name, args, type):
                return change(ir.Op(name, tuple(map(part, args)), type))
            case ir.Element(memory, subscripts):
                return replace(x, memory=change(memory), subscripts=tuple(map(part, subscripts)))
            case tuple() if x and isinstance(x[0], ir.Statement | ir.Expr):
                return tuple(map(part, x))
            case ir.Statement():
                return replace(x, **{name: part(value) for name, value in vars(x).items()})
        return change(x) if isinstance(x, ir.Var | ir.Param | ir.Local | str) else x

    return tuple(map(part, body))


def substituted(body: ir.Body, values: Mapping[Any, Any]) -> ir.Body:
    return _mapped(body, lambda x: x if isinstance(x, ir.Op | ir.Table) else values.get(x, x))


def with_value(x: ir.Expr, var: ir.Var, value: ir.Expr) -> ir.Expr:
    if isinstance(x, ir.Op):
        return ir.Op(x.name, tuple(with_value(each, var, value) for each in x.args), x.type)
    return value if x == var else x


def map_operations(body: ir.Body, change: Callable[[ir.Op], ir.Expr]) -> ir.Body:
    return _mapped(body, lambda x: change(x) if isinstance(x, ir.Op) else x)


def map_elements(body: ir.Body, change: Callable[[ir.Array], ir.Array]) -> ir.Body:
    def moved(access: ir.Access) -> ir.Access:
        memory = access.element.memory
        return on(access, change(memory)) if isinstance(memory, ir.Array) else access

    return ir.rewrite(body, ir.Access, moved)


def on(access: ir.Access, memory: ir.Memory) -> ir.Access:
    """The same access, to other memory."""
    if memory == access.element.memory:
        return access
    return replace(access, element=replace(access.element, memory=memory))


def renamed(
    body: ir.Body, name: Callable[[str], str], given: Mapping[Any, Any] | None = None
) -> ir.Body:
    """A copy that can stand beside the original. `given` are substituted too."""
    names = dict(given or {})
    for statement in ir.walk(body):
        defined: tuple[Any, ...] = statement.results
        if isinstance(statement, ir.For):
            defined = (statement.var,)
        elif isinstance(statement, ir.Allocate):
            defined = (statement.local,)
        elif isinstance(statement, ir.Block):
            names[statement.label] = name(statement.label)
        names |= {each: replace(each, name=name(each.name)) for each in defined}
    return substituted(body, names)


def sliced(
    body: ir.Body,
    is_wanted: Callable[[ir.Statement], bool],
    memory: Callable[[ir.Array], object] = lambda _: None,
) -> ir.Body:
    """The statements that are wanted, and those that they depend on. A load depends on the writes
    to a local array, and to the arrays for which `memory` gives the same thing, if not None."""
    makers: dict[object, list[ir.Statement]] = {}
    parents: dict[int, ir.Statement] = {}

    def key(of: ir.Memory) -> object:
        return memory(of) if isinstance(of, ir.Array) else ("memory", of.name)

    statements = ir.walk(body)
    for statement in statements:
        parents |= {id(each): statement for inner in statement.bodies for each in inner}
        made: list[object] = [each.name for each in statement.results]
        match statement:
            case ir.Assign(var):
                made.append(var.name)
            case ir.Store(element) | ir.Update(element=element):
                made.append(key(element.memory))
            case ir.Allocate(local):
                made.append(("allocation", local.name))
            case ir.Exit(label):
                made.append(("exit", label))
        for each in made:
            makers.setdefault(each, []).append(statement)
    makers.pop(None, None)

    pending = [each for each in statements if is_wanted(each)]
    pending += makers.pop(("exit", ir.ITERATION), []) if pending else []
    live: set[int] = set()
    while pending:
        if id(statement := pending.pop()) in live:
            continue
        live.add(id(statement))
        needs: list[object] = [*names_in(statement.operands)]
        if isinstance(statement, ir.Assign):
            needs.append(statement.var.name)
        elif isinstance(statement, ir.Block):
            needs.append(("exit", statement.label))
        elif isinstance(statement, ir.Access):
            needs.append(("allocation", statement.element.memory.name))
            needs += [key(statement.element.memory)] * bool(statement.results)
        pending += (maker for each in needs for maker in makers.pop(each, ()))
        pending += [parents[id(statement)]] if id(statement) in parents else []

    def kept(body: ir.Body) -> ir.Body:
        return tuple(each.map_bodies(kept) for each in body if id(each) in live)

    return kept(body)


def with_body(nest: ir.Nest, body: ir.Body, **fields: Any) -> ir.Nest:
    """It keeps only the parameters that the body uses."""
    nest, names = nest._replace(**fields), {each.name for each in ir.params_in(body)}
    return nest._replace(
        body=body,
        values={name: x for name, x in nest.values.items() if name in names},
        scalars={name: x for name, x in nest.scalars.items() if name in names},
    )


def in_loops(body: ir.Body) -> set[int]:
    """The ids of the statements that a loop repeats."""
    loops = (each for each in ir.walk(body) if isinstance(each, ir.For | ir.Forever))
    return {id(each) for loop in loops for each in ir.walk(loop.body)}


def is_array_write(statement: ir.Statement) -> TypeGuard[ir.Store | ir.Update]:
    return isinstance(statement, ir.Store | ir.Update) and isinstance(
        statement.element.memory, ir.Array
    )


def array_of(access: ir.Access) -> ir.Array:
    assert isinstance(access.element.memory, ir.Array)
    return access.element.memory
