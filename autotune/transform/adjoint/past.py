"""Has a nest's adjoint load from wherever the values that the nest saw are kept."""

from __future__ import annotations

from dataclasses import dataclass, field

from autotune import ir
from autotune.transform.adjoint.draft import Draft
from autotune.transform.adjoint.editing import in_loops, sliced
from autotune.transform.adjoint.gathers import points_of
from autotune.transform.adjoint.iteration import Seed, has_effects
from autotune.transform.adjoint.tapes import Tape
from autotune.transform.adjoint.workspace import Place, Workspace

_SMALL_PART = 4  # a nest that loads under 1/4 of an array keeps those values, and not the array


@dataclass
class Past:
    """What is known of the arrays at one point of the forward sweep."""

    workspace: Workspace
    tape: Tape
    lost: set[ir.Array]
    """The roots that may be overwritten between here and the backward sweep."""
    kept: dict[ir.Array, Place]
    """Where the backward sweep finds what some of those hold here."""
    saving: list[ir.Statement] = field(default_factory=list)
    """What the forward sweep must do here."""

    def place(self, root: ir.Array) -> Place:
        if root in self.lost and root not in self.kept:
            self.kept[root] = place = self.tape.place_for(root)
            self.saving.append(self.workspace.copy(self.workspace.part(root, place), root))
        return self.kept.get(root, Place(root))

    def loading(self, body: ir.Body, draft: Draft) -> ir.Body:
        """The body, with other elements for its loads of the nest's own arrays."""
        loads: dict[ir.Array, list[ir.Load]] = {draft.root(x): [] for x in draft.accesses}
        for load in ir.find(body, ir.Load):
            if isinstance(load.element.memory, ir.Array) and not isinstance(load, Seed):
                loads.get(draft.root(load), []).append(load)
        looping, elements = in_loops(body), dict[int, ir.Element]()
        can_record = not has_effects(body) and draft.extents() is not None
        for root, its in loads.items():
            loaded = points_of(draft.nest.ranges) * len(its) * root.type.size
            is_few = _SMALL_PART * loaded < self.workspace.size(root)
            is_lost = root in self.lost and root not in self.kept
            if is_few and is_lost and can_record and looping.isdisjoint(map(id, its)):
                elements |= {id(load): self._record(body, draft, load) for load in its}
            else:
                elements |= {id(load): draft.moved(load, self.place(root)) for load in its}

        def moved(load: ir.Load) -> ir.Load:
            return ir.Load(load.var, elements[id(load)]) if id(load) in elements else load

        return ir.rewrite(body, ir.Load, moved)

    def _record(self, body: ir.Body, draft: Draft, load: ir.Load) -> ir.Element:
        """Keeps the value of one load, for each point."""
        like = draft.per_point(load.element.memory.label, load.var.type)
        element = draft.element(self.workspace.part(like, self.tape.place_for(like)))
        store = ir.Store(element, load.var)
        body = ir.rewrite(body, ir.Load, lambda x: (x, store) if x is load else x)
        self.saving.append(draft.run(sliced(body, lambda x: x is store)))
        return element
