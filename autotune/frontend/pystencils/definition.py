"""The function that is written for some assignments, and the checks of its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import pystencils as ps

from autotune import ir
from autotune.errors import KernelError
from autotune.frontend import arithmetic
from autotune.frontend.definition import Definition
from autotune.frontend.host import Host
from autotune.frontend.pystencils import domain, statements
from autotune.frontend.pystencils.expressions import Expressions
from autotune.frontend.pystencils.fields import (
    Array,
    Role,
    accesses_in,
    dtype_name,
    rank_of,
    role_of,
)
from autotune.frontend.pystencils.names import GLOBALS, Names, untranslatable
from autotune.frontend.stencil import common_shape
from autotune.frontend.values import Value


class Written(NamedTuple):
    text: str
    arrays: tuple[Array, ...]
    symbols: dict[str, Any]
    """pystencils' type for each of the other parameters."""
    reals: frozenset[str]
    """Those that are floats to pystencils, even if a caller passes an integer."""
    target: Any


class AssignmentsDefinition(Definition):
    """Whatever `create_kernel` takes, over pystencils' own domain.

    The parameters are the fields and then the free symbols, each sorted by name.
    """

    def __init__(self, assignments: Any, config: Any = None) -> None:
        body = statements.normalised(assignments)
        self.__setstate__(_written(body, config or ps.CreateKernelConfig()))

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), self.written

    def __setstate__(self, written: Written) -> None:
        self.written = written
        namespace: dict[str, Any] = dict(GLOBALS)
        exec(compile(written.text, "<pystencils>", "exec", dont_inherit=True), namespace)
        function = namespace["assignments"]
        super().__init__(function, lines=written.text.splitlines(keepends=True))
        self.guards = ()  # the function is ours

    @property
    def takes_structures(self) -> bool:
        return any(array.member for array in self.written.arrays)

    def _interpret(self, host: Host) -> Value:
        arrays = self.written.arrays
        given: dict[str, Any] = host.frame.names
        taken: dict[str, Any] = {x.name: x.within(given[x.parameter]) for x in arrays}
        extents = {array.name: array.check(taken[array.name]) for array in arrays}
        if spanning := [array.name for array in arrays if array.role is Role.DOMAIN]:
            common_shape({name: extents[name] for name in spanning})
        if all(taken[x.name].type.kind == "f" for x in arrays if x.dtype is None):
            for name in sorted(self.written.reals):
                if isinstance(number := given[name], ir.Param) and number.type.kind in "iu":
                    host.assign(name, arithmetic.cast(number, ir.FLOAT))
        return host.interpret()


def _written(body: Any, config: Any) -> Written:
    accesses = list(accesses_in(statements.expressions_in(body)))
    used = {(access.field, access.member) for access in accesses}
    listed = domain.index_field(config, {field for field, _ in used})
    rank = _rank({field for field, _ in used}, listed)
    if listed is not None:
        used |= {(listed, member) for member in domain.COORDINATES[:rank]}
    names, default = Names(), dtype_name(config.default_dtype, "default_dtype")
    fields = _by_name([field for field, _ in used])
    keywords = [names.of(field, field.name) for field in fields]
    ordered = sorted(used, key=lambda each: (each[0].name, each[1] or ""))
    arrays = {each: Array.of(*each, names, default) for each in ordered}
    writer = Expressions(names, arrays, rank, default)
    if listed is None:
        loop = domain.dense(writer, config, accesses)
    else:
        loop = domain.sparse(writer, [arrays[listed, x] for x in domain.COORDINATES[:rank]])
    lines = [line for array in arrays.values() for line in array.prologue()]
    lines += loop.header, *statements.indented([*loop.opening, *statements.write(writer, body)])
    symbols = dict(sorted(writer.symbols.items()))
    header = f"def assignments({', '.join([*keywords, *symbols])}):"
    return Written(
        "\n".join([header, *statements.indented(lines), ""]),
        tuple(arrays.values()),
        symbols,
        frozenset(() if writer.mixes_types or default else writer.untyped),
        config.get_option("target"),
    )


def _by_name(fields: Sequence[Any]) -> list[Any]:
    named: dict[str, Any] = {}
    for field in fields:
        if named.setdefault(field.name, field) != field:
            raise untranslatable(field, "two different fields have this name")
    return [named[name] for name in sorted(named)]


def _rank(fields: set[Any], listed: Any) -> int:
    """How many axes the domain has."""
    spatial = [x for x in _by_name([*fields]) if role_of(x) in (Role.DOMAIN, Role.CUSTOM)]
    for field in spatial:
        if rank_of(field) != rank_of(spatial[0]):
            raise untranslatable(field, f"it has other spatial axes than {spatial[0]}")
    if not spatial and listed is None:
        raise KernelError("the assignments touch no field that spans a domain to loop over")
    return rank_of(spatial[0]) if spatial else max(1, len(domain.coordinates(listed)))
