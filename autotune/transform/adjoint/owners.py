"""Of several points that may store to one element, the last gets its cotangent, as in NumPy.

nest i: y[p[i]] = x[i]                 nest i: owner[p[i]] = 0
                                       nest i: update maximum owner[p[i]], i
                                       nest i: if owner[p[i]] == i: g = seed y[p[i]]; kill y[p[i]]
"""

from __future__ import annotations

from dataclasses import replace

from autotune import ir
from autotune.transform.adjoint import rules
from autotune.transform.adjoint.draft import Draft
from autotune.transform.adjoint.editing import is_array_write, map_operations, sliced
from autotune.transform.adjoint.iteration import Kill, Seed
from autotune.transform.adjoint.past import Past
from autotune.transform.adjoint.workspace import Place


def with_owners(body: ir.Body, draft: Draft, past: Past) -> ir.Body:
    stores = (x for x in draft.writes if isinstance(x, ir.Store) and draft.conflicts.is_shared(x))
    killed = {draft.root(each) for each in ir.find(body, Kill)}
    for root in dict.fromkeys(map(draft.root, stores)):
        if root in killed:
            body = _Owners(root, draft, past).guarding(body)
    return body


class _Owners:
    def __init__(self, root: ir.Array, draft: Draft, past: Past) -> None:
        self._root, self._draft, self._past = root, draft, past
        self._owners = draft.workspace.like(root, ir.INT64, "owner")
        rank: ir.Expr = ir.Const(0, ir.INT)
        for offset, axis in zip(draft.point, draft.nest.ranges, strict=True):
            rank = rank * draft.integer(axis.count) + offset
        self._rank = ir.Op("cast", (rank,), ir.INT64)

    def guarding(self, body: ir.Body) -> ir.Body:
        draft = self._draft
        clearing = self._updating("bitwise_and", ir.Const(0, ir.INT64))
        used = {id(each) for each in ir.walk(clearing)}
        loads = (each for each in draft.accesses if each.results and id(each) in used)
        if any(map(draft.conflicts.earlier_writes, loads)):
            return body  # a loop that steers itself through memory must be free of races
        draft.made.append(ir.Create(self._owners))
        for each in (clearing, self._updating("maximum", self._rank)):
            plain = map_operations(each, rules.value_of)
            draft.made.append(draft.run(self._past.loading(plain, draft)))
        return self._guarded(body)

    def _updating(self, op: str, value: ir.Expr) -> ir.Body:
        """The nest with an update of the owner for each store, and no other effect."""
        draft = self._draft

        def changed(store: ir.Store) -> ir.Statement:
            if not is_array_write(store) or draft.root(store) != self._root:
                return store
            return ir.Update(op, draft.moved(store, Place(self._owners)), value)

        body = ir.rewrite(draft.nest.body, ir.Store, changed)
        return sliced(body, lambda x: is_array_write(x) and draft.root(x) == self._owners)

    def _guarded(self, body: ir.Body) -> ir.Body:
        draft, new_var, done = self._draft, self._draft.workspace.var, list[ir.Statement]()
        for kill in body:
            if not (isinstance(kill, Kill) and draft.root(kill) == self._root):
                done.append(kill.map_bodies(self._guarded))
                continue
            owner = ir.Load(new_var("owner", ir.INT64), draft.moved(kill, Place(self._owners)))
            is_own, seed = owner.var.equals(self._rank), done[-1] if done else None
            if not (isinstance(seed, Seed) and seed.element == kill.element):
                done += owner, ir.If(is_own, (kill,))
                continue
            held, loaded = (new_var("g", seed.var.type) for _ in range(2))
            taking = replace(seed, var=loaded), ir.Assign(held, loaded), kill
            done[-1:] = owner, ir.Declare(held), ir.If(is_own, taking), ir.Let(seed.var, held)
        return tuple(done)
