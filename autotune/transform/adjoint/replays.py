"""A nest's body, as its adjoint can run it again. Where an iteration loads what it has written,
it works on a copy of the array. Its other writes are dropped later, as nothing needs them."""

from __future__ import annotations

from dataclasses import replace

from autotune import ir
from autotune.transform.adjoint import rules
from autotune.transform.adjoint.draft import Draft
from autotune.transform.adjoint.editing import is_array_write, map_operations, sliced
from autotune.transform.adjoint.past import Past
from autotune.transform.adjoint.workspace import Place


class Replay:
    def __init__(self, draft: Draft) -> None:
        self._draft, workspace = draft, draft.workspace
        reading = (each for each in draft.accesses if each.results)
        seeing = [x for x in reading if is_array_write(x) or draft.conflicts.earlier_writes(x)]
        self._seeing = {id(each) for each in seeing}
        self._copies = {x: workspace.like(x) for x in dict.fromkeys(map(draft.root, seeing))}
        moved = ir.rewrite(draft.nest.body, ir.Access, self._on_copy)
        self.body = map_operations(moved, rules.value_of)

    def _on_copy(self, access: ir.Access) -> ir.Access:
        is_moved = is_array_write(access) or id(access) in self._seeing
        if not is_moved or not (copy := self._copies.get(self._draft.root(access))):
            return access
        return replace(access, element=self._draft.moved(access, Place(copy)))

    def memory(self, array: ir.Array) -> ir.Array | None:
        """For `sliced`."""
        root = self._draft.workspace.root(array)
        return root if root in self._copies.values() else None

    def reset(self) -> ir.Body | None:
        """Gives the copies back what one iteration overwrites, if it can tell where that is."""
        draft, stores = self._draft, set[int]()

        def restoring(write: ir.Store | ir.Update) -> ir.Body | ir.Statement:
            if (moved := self._on_copy(write)) is write:
                return write
            old = draft.workspace.var("old", write.element.memory.type.computed)
            stores.add(id(store := ir.Store(moved.element, old)))
            return ir.Load(old, write.element), store, *[write] * bool(write.results)

        body = ir.rewrite(draft.nest.body, ir.Store | ir.Update, restoring)
        body = sliced(body, lambda x: id(x) in stores)
        updates = (x for x in draft.writes if isinstance(x, ir.Update))
        is_shared = any(
            draft.conflicts.is_shared(x) for x in updates if draft.root(x) in self._copies
        )
        is_steered = any(id(each) in self._seeing for each in ir.walk(body))
        return None if is_shared or is_steered else map_operations(body, rules.value_of)

    def make_copies(self, body: ir.Body, past: Past) -> None:
        """Those that a body uses."""
        draft, workspace = self._draft, self._draft.workspace
        used = workspace.roots_in((draft.run(body),))
        for root, copy in self._copies.items():
            if copy in used:
                source = workspace.part(root, past.place(root))
                draft.made += ir.Create(copy), workspace.copy(copy, source)
