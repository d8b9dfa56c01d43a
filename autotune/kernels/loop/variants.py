"""The definitions that are derived from a kernel's own: its pure form, and its derivative."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from autotune import _core, ir
from autotune.analysis.writes import written_arguments
from autotune.errors import KernelError
from autotune.frontend import ArrayInfo, Definition, Trace
from autotune.frontend.forms import Form, Kind
from autotune.frontend.host.copies import Copies, Sharing
from autotune.frontend.values import Refusal
from autotune.ir.symbolic import Undecided
from autotune.kernels.loop.arguments import take_apart
from autotune.kernels.loop.leaves import described
from autotune.runtime.views import as_numpy
from autotune.transform import adjoint
from autotune.transform.copies import without_needless_copies

_REFUSALS = (KernelError, Undecided, TypeError, ValueError, LookupError, ArithmeticError)


class Variant:
    """Stands for a definition, but for what it traces."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition

    def __getattr__(self, name: str) -> Any:
        if name == "definition" or name.startswith("__"):  # as it is unpickled
            raise AttributeError(name)
        return getattr(self.definition, name)

    def renewed(self, bound: Mapping[str, object] | None = None) -> Self:
        renewed = copy.copy(self)
        renewed.definition = self.definition.renewed(*filter(None, [bound]))
        return renewed

    def inline(self, *_: object) -> None:
        raise Refusal("a kernel cannot call another's `pure`; call the kernel itself, on copies")

    def written_leaves(
        self, arguments: Sequence[Any], unrolled: Container[object], form: Form | None
    ) -> tuple[int, ...]:
        """Those that a call may write, as far as possible whatever its scalars are: `steps=0` is
        not to change what a pure kernel returns."""
        given = [x._replace(readonly=False) if isinstance(x, ArrayInfo) else x for x in arguments]

        def written(unknown: set[int]) -> set[int]:
            trace = self.definition.trace(given, unrolled, form=form, unknown=unknown)
            return written_arguments(trace.program)

        found = written(set())
        scalars = {leaf for leaf, x in enumerate(given) if not isinstance(x, ArrayInfo)}
        if not scalars or len(found) + len(scalars) == len(given):
            return tuple(sorted(found))
        try:
            found |= written(scalars)
        except _REFUSALS:  # it needs some values, as for the shape of a new array
            unknown: set[int] = set()
            for leaf in sorted(scalars) if len(scalars) > 1 else ():
                with suppress(*_REFUSALS):
                    found |= written(unknown | {leaf})
                    unknown.add(leaf)
        return tuple(sorted(found))


class Pure(Variant):
    def trace(
        self,
        arguments: Sequence[Any],
        unrolled: Container[object] = (),
        *,
        is_generic: bool = False,
        form: Form | None = None,
    ) -> Trace:
        copies = Copies(self.written_leaves(arguments, unrolled, form))
        trace = self.definition.trace(
            arguments, unrolled, is_generic=is_generic, form=form, copies=copies
        )
        assert not written_arguments(trace.program)
        return trace._replace(program=without_needless_copies(trace.program))

    @property
    def py_func(self) -> Callable[..., tuple[Any, ...]]:
        def pure(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
            bound = self.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            bound.arguments = {name: copy.deepcopy(x) for name, x in bound.arguments.items()}
            form, leaves = take_apart(bound.arguments, tuple(bound.arguments.values()))
            views = [_core.read(each, "") for each in leaves]
            for leaf, field in enumerate(form.fields if form else ()):
                views[leaf] = views[leaf].field(field, "") if field else views[leaf]
            written = written_anyhow(self, [described("", each) for each in views], form)
            result = self.definition.py_func(*bound.args, **bound.kwargs)
            items = result if isinstance(result, tuple) else () if result is None else (result,)
            return *(as_numpy(views[leaf]) for leaf in written), *items

        return pure


def written_anyhow(
    variant: Variant, arguments: Sequence[Any], form: Form | None
) -> tuple[int, ...]:
    unrolled: set[object] = set()
    while True:
        try:
            return variant.written_leaves(arguments, unrolled, form)
        except Undecided as undecided:
            assert undecided.loop is not None
            unrolled.add(undecided.loop.key)


class Writes(Variant):
    """Returns the positions of the leaves that the pure kernel returns."""

    def trace(
        self, arguments: Sequence[Any], unrolled: Container[object] = (), **how: Any
    ) -> Trace:
        written = self.written_leaves(arguments, unrolled, how.get("form"))
        trace = self.definition.trace(arguments, unrolled, copies=Copies(written), **how)
        return _only(trace, tuple(ir.Const(leaf, ir.INT) for leaf in written))


class Derived(Variant):
    """What follows from the adjoint for some leaves."""

    def __init__(self, definition: Definition, wanted: tuple[int, ...], sharing: Sharing) -> None:
        super().__init__(definition)
        self.wanted, self.sharing = wanted, sharing

    def adjoint(
        self,
        arguments: Sequence[Any],
        unrolled: Container[object],
        cotangents: Sequence[tuple[str, Any]] | None,
        **how: Any,
    ) -> Trace:
        """`cotangents` have their paths, and None where there is none. Without them, every output
        gets one that is not to be read."""
        present = [(path, x) for path, x in cotangents or () if x is not None]
        given = [*arguments, *(x for _, x in present)]
        copies = Copies(self.written_leaves(arguments, unrolled, how["form"]), sharing=self.sharing)
        how |= {"extra": [path for path, _ in present]}
        trace = self.definition.trace(given, unrolled, copies=copies, **how)
        while scattered := adjoint.scattered_arguments(trace.program) - copies.private:
            copies = copies._replace(private=copies.private | scattered)
            trace = self.definition.trace(given, unrolled, copies=copies, **how)
        extra = iter(trace.program.arguments[len(arguments) :])
        seeds = cotangents and [None if x is None else next(extra) for _, x in cotangents]
        program = adjoint.adjoint(trace.program, self.wanted, seeds, self.source.location(1))
        return trace._replace(program=program)


class Adjoint(Derived):
    takes_structures = True

    @property
    def signature(self) -> inspect.Signature:
        names = (*self.definition.signature.parameters, "cotangents")
        while names.count(names[-1]) > 1:
            names = (*names[:-1], f"{names[-1]}_")
        return inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
        )

    def trace(
        self,
        arguments: Sequence[Any],
        unrolled: Container[object] = (),
        *,
        is_generic: bool = False,
        form: Form | None = None,
    ) -> Trace:
        assert form is not None
        *parts, last = form.parts
        if any(x.kind is not Kind.LEAF and x.of is not None for x in last.members):
            raise TypeError("expected an array, a number or None for each cotangent")
        count = len(arguments) - sum(x.kind is Kind.LEAF for x in last.members)
        given = iter(arguments[count:])
        cotangents = [(x.path, next(given) if x.kind is Kind.LEAF else None) for x in last.members]
        own = Form(tuple(parts), form.paths[:count], form.fields[:count])
        return self.adjoint(
            arguments[:count], unrolled, cotangents, is_generic=is_generic, form=own
        )


class Reads(Derived):
    """Returns for each leaf whether the adjoint may read it."""

    def trace(
        self, arguments: Sequence[Any], unrolled: Container[object] = (), **how: Any
    ) -> Trace:
        trace = self.adjoint(arguments, unrolled, None, **{"form": None} | how)
        read = adjoint.read_arguments(trace.program)
        return _only(trace, tuple(ir.Const(n in read, _BOOL) for n in range(len(arguments))))


class Saved(Derived):
    """Returns for each leaf a copy, if it is an array that the adjoint may read, and else None."""

    def trace(
        self, arguments: Sequence[Any], unrolled: Container[object] = (), **how: Any
    ) -> Trace:
        trace = self.adjoint(arguments, unrolled, None, **{"form": None} | how)
        program = adjoint.saving(trace.program, self.source.location(1))
        return trace._replace(program=program)


_BOOL = ir.Type("bool", weak=True)


def _only(trace: Trace, result: ir.Result) -> Trace:
    """It launches nothing, but holds for the same calls."""
    program = trace.program
    return trace._replace(program=program._replace(body=ir.prologue(program), result=result))
