"""A raw kernel that leaves its arguments alone: it copies those that it writes, and takes the
copies in their place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autotune import _core, ir
from autotune._core import View
from autotune.frontend import Definition, Trace
from autotune.frontend.arrays.memory import dense_strides
from autotune.frontend.forms import Form
from autotune.frontend.host.copies import Copies
from autotune.ir.symbolic import hint
from autotune.kernels.base import Session
from autotune.kernels.call import Call
from autotune.kernels.loop.call import ProgramCall, plan_call
from autotune.kernels.loop.leaves import described
from autotune.kernels.loop.variants import Variant
from autotune.kernels.raw.kernel import RawKernel
from autotune.runtime.options import Options
from autotune.runtime.steps import Candidate, mask, positions
from autotune.runtime.tracking import place_managed
from autotune.runtime.views import overlap
from autotune.targets import host


class PureRawKernel(RawKernel):
    def _open_leaves(
        self, form: Form | None, values: tuple[Any, ...], options: Options, is_generic: bool = False
    ) -> Session:
        """The launch is planned and tuned for arrays that are laid out as the copies will be."""
        names = tuple(self.__signature__.parameters)
        given = [*map(_core.read, place_managed(names, values), names)]
        views = [_writable(x) if isinstance(x, View) else x for x in given]
        try:
            session = super()._open_leaves(form, tuple(views), options)
            written = _written(session)
        except ValueError:  # it may take only dense arrays, as the copies will be
            dense = (_writable(x, x, _dense(x)) if isinstance(x, View) else x for x in views)
            session = super()._open_leaves(form, tuple(dense), options)
            written = _written(session)
        copies = _plan_copies(session, views, written)
        for number, (leaf, copy) in enumerate(copies.items()):
            others = (x for x in views if isinstance(x, View) and x is not views[leaf])
            layout = copies.program.layouts[copy.position]
            strides = tuple(map(hint, layout.strides))
            if strides != views[leaf].strides or any(overlap(views[leaf], x) for x in others):
                views[leaf] = _writable(views[leaf], copies.call.memory.extra[number], strides)
        session = super()._open_leaves(form, tuple(views), options)
        return session._replace(call=_PureCall(session, copies))


def _written(session: Session) -> tuple[int, ...]:
    """Only the compiler knows which pointers are const."""
    (problem,) = session.call.problems
    config = problem.complete(session.options.config or {})
    step = problem.step(config, session.builder.build(problem.source(config)))
    return tuple(sorted(positions(step.writes)))


def _dense(view: View) -> list[int]:
    return [*map(hint, dense_strides(view.shape, view.order[::-1]))]


def _writable(view: View, memory: View | None = None, strides: Sequence[int] | None = None) -> View:
    """Only scratch copies of it are ever written."""
    memory = view if memory is None else memory
    steps = [n * view.itemsize for n in (view.strides if strides is None else strides)]
    facts = {"handle": memory.handle, "stream": view.stream, "record": view.record}
    return View(memory.offset, view.shape, steps, view.dtype, view.place, owner=memory, **facts)


def _nothing() -> None:
    pass


class Copying(Variant):
    def __init__(self, written: tuple[int, ...]) -> None:
        super().__init__(Definition(_nothing))
        self._copies = Copies(written)

    def trace(self, *arguments: Any, **how: Any) -> Trace:
        return self.definition.trace(*arguments, copies=self._copies, **how)


class _Copies(dict[int, ir.Array]):
    """By the position of each argument."""

    def __init__(self, written: Sequence[int], call: ProgramCall) -> None:
        self.call, self.program = call, call.program
        results = (each.array for each in ir.returned(call.program.result))
        super().__init__(zip(written, results, strict=True))


def _plan_copies(session: Session, values: Sequence[Any], written: tuple[int, ...]) -> _Copies:
    names = tuple(session.arguments)
    if records := [names[leaf] for leaf in written if values[leaf].record]:
        raise TypeError(f"argument '{records[0]}': a pure raw kernel cannot return records")
    leaves = [described("", x) if isinstance(x, View) else 0 for x in values]
    first = next((x.borrowed() for x in values if isinstance(x, View)), None)
    options = session.options._replace(block=None, config=None, fuse=False, fuse_steps=None)
    form = Form((), names, (None,) * len(names))
    call = plan_call(
        Copying(written), leaves, first, session.builder, options, is_generic=False, form=form
    )
    return _Copies(written, call)


class _PureCall(Call):
    """Its problem is the raw kernel's own."""

    def __init__(self, session: Session, copies: _Copies) -> None:
        call = session.call
        super().__init__(call.problems, call.deciding, call.guards, call.files)
        self._copies, self._builder = copies, session.builder

    def recipe(
        self, device: _core.Device, launches: Sequence[Candidate], **settings: Any
    ) -> _core.Recipe:
        copies, (launch,) = self._copies, launches
        steps = [
            Candidate(binary := self._builder.build(x.source(x.default)), x.step(x.default, binary))
            for x in copies.call.problems
        ]
        moved = {leaf: copy.position for leaf, copy in copies.items()}
        slots = (
            x._replace(position=moved.get(x.position, x.position)) if x.is_array else x
            for x in launch.step.slots
        )
        writes = mask(moved[leaf] for leaf in positions(launch.step.writes))
        steps.append(launch._replace(step=launch.step._replace(slots=tuple(slots), writes=writes)))
        stand_in = ir.Nest((), (), (), {}, {}, None, -1, ir.Location("", 0, ""))
        program = copies.program._replace(body=(*copies.program.body, ir.Run(stand_in)))
        by_nest = dict(zip(map(id, program.nests), steps, strict=True))
        return host.assemble(device, program, copies.call.memory.placement, by_nest, **settings)
