"""The adjoint of one nest: the launches that turn the cotangents after it into those before.

Gathers come first, and take all the shares and kills that they can. A nest over the original points
does the rest, in order, and with atomics where points may meet.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from autotune import ir
from autotune.analysis.regions import Overlaps, Subscripts
from autotune.analysis.writes import fill, overwritten
from autotune.ir import symbolic
from autotune.ir.build import cast
from autotune.transform.adjoint.draft import Draft
from autotune.transform.adjoint.editing import (
    array_of,
    in_loops,
    is_array_write,
    on,
    sliced,
    with_value,
)
from autotune.transform.adjoint.elements import prepared
from autotune.transform.adjoint.gathers import Reach, Slab, cost, gathers, instances, reach_of
from autotune.transform.adjoint.iteration import Kill, Partial, Reverser, Seed, Share, has_effects
from autotune.transform.adjoint.logs import Logs
from autotune.transform.adjoint.owners import with_owners
from autotune.transform.adjoint.past import Past
from autotune.transform.adjoint.replays import Replay
from autotune.transform.adjoint.shadows import Shadows
from autotune.transform.adjoint.workspace import Place, Workspace

_MOST_REPEATED, _FREE_COST = 3, 512  # gathers may do a point's work so often, and this much more
_MANY_SHARES, _MOST_LOADS_EACH = 12, 2.5  # more windows than two do not fit in registers

Reaches = dict[int, Reach]
"""Of the shares and kills that a gather could make, by their ids."""


class Context(NamedTuple):
    workspace: Workspace
    active: Container[ir.Array]
    shadows: Shadows
    is_wary: bool
    """As for `rules.pulled`."""


def reversed_nest(nest: ir.Nest, context: Context, past: Past) -> ir.Body:
    workspace, active, shadows, is_wary = context
    draft = Draft(prepared(nest, workspace), workspace)
    tangled, written = _tangled(draft), dict.fromkeys(map(draft.root, draft.writes))
    seeded = [x for x in written if x in shadows or (x in tangled and x in active)]
    reverser = Reverser(workspace, active, seeded, draft.conflicts, is_wary=is_wary)
    body = sliced(reverser.reversed(draft.nest), lambda x: isinstance(x, Kill | Share))
    # The caller's cotangent has no parts, since it may have any strides.
    in_parts = {draft.root(x) for x in draft.writes if array_of(x) != draft.root(x)}
    draft.made += shadows.own(x for x in seeded if x in tangled or x in in_parts)

    replay = Replay(draft)
    body = Logs(draft, replay).completed(with_owners(body, draft, past))
    replay.make_copies(body, past)
    _Launches(draft, shadows, tangled).make(past.loading(body, draft))
    return tuple(draft.made)


def _tangled(draft: Draft) -> set[ir.Array]:
    """The roots of which an iteration may load or overwrite what it has written."""
    return {
        draft.root(access)
        for access in draft.accesses
        for write in draft.conflicts.earlier_writes(access)
        if not (isinstance(write, ir.Update) and isinstance(access, ir.Update))
    }


class _Launches:
    def __init__(self, draft: Draft, shadows: Shadows, tangled: set[ir.Array]) -> None:
        self._draft, self._workspace, self._shadows = draft, draft.workspace, shadows
        self._root, self._tangled = draft.root, tangled

    def make(self, body: ir.Body) -> None:
        draft, body = self._draft, self._with_seeds_apart(body)
        reaches, later = self._now_and_later(body)
        delayed: list[Slab] = []
        seeds, slabs, done = dict(self._shadows), list[Slab](), set[int]()
        whole = overwritten(draft.nest, self._workspace.program)
        seeded = {self._root(x) for x in ir.walk(body) if isinstance(x, Seed | Kill)}
        for root, changes in self._changes(body).items():
            only_kills = all(isinstance(each, Kill) for each in changes)
            if only_kills and root.position in whole and root not in self._tangled:
                del self._shadows[root]
                done.update(map(id, changes))
                continue
            found = self._slabs(reaches[id(x)] for x in changes if id(x) in reaches)
            waiting = self._slabs(later[id(x)] for x in changes if id(x) in later)
            is_delayed = root not in seeded and all(id(x) in later for x in changes)
            if self._is_renewable(root, changes, later if is_delayed else reaches):
                draft.made.append(self._shadows.renew(root))
                for slab in waiting if is_delayed else found:
                    slab.is_new, slab.old = True, seeds.get(root)
            else:
                draft.made += self._shadows.own([root])
                seeds[root] = self._shadows[root]
                found = [x for x in found if root not in seeded and x.is_worth_gathering]
                waiting = [] if root in seeded else waiting
            delayed += (x for x in waiting if x.is_new or x.is_worth_gathering)
            slabs += (replace(x, shadow=self._shadows.at(x.shadow)) for x in found)
            done.update(id(x.access) for slab in found for x in (*slab.shares, *slab.kills))

        body = self._seeded(body, seeds)
        draft.made += gathers(draft.with_body(body), slabs, self._workspace)
        self._at_each_point(
            ir.rewrite(body, Kill | Share, lambda x: () if id(x) in done else x), delayed
        )

    def _changes(self, body: ir.Body) -> dict[ir.Array, list[Kill | Share]]:
        """To the shadow of each root."""
        found: dict[ir.Array, list[Kill | Share]] = {}
        for each in ir.walk(body):
            if isinstance(each, Kill | Share):
                found.setdefault(self._root(each), []).append(each)
        return found

    # What can be gathered.

    def _reaches(self, body: ir.Body) -> Reaches:
        workspace, found = self._workspace, Reaches()
        subscripts = Subscripts(self._draft.with_body(body), workspace.assumptions)
        overlaps = Overlaps(workspace.layouts, frozenset())
        looping, certain = in_loops(body), {*map(id, body)}
        for root, changes in self._changes(body).items():
            for change in changes:
                array, is_certain = array_of(change), id(change) in certain
                is_fit = is_certain if isinstance(change, Kill) else id(change) not in looping
                is_fit &= array == root or overlaps.is_injective(array)
                reach = reach_of(change, subscripts) if is_fit else None
                is_inside = is_certain and change.element.is_in_bounds
                if reach and (is_inside or reach.lies_in(workspace.layout(array).shape)):
                    found[id(change)] = reach
        return found

    def _slabs(self, reaches: Iterable[Reach]) -> list[Slab]:
        """Their `shadow` is still the nest's own array."""
        slabs: dict[object, Slab] = {}
        for reach in reaches:
            array = array_of(reach.access)
            axes = zip(self._workspace.layout(array).shape, reach.fixed, strict=True)
            new = Slab(array, reach.fixed, tuple(extent for extent, x in axes if x is None))
            key = array, *(x if x is None else symbolic.key(x) for x in reach.fixed)
            slab = slabs.setdefault(key, new)
            (slab.kills if isinstance(reach.access, Kill) else slab.shares).append(reach)
        return list(slabs.values())

    def _now_and_later(self, body: ir.Body) -> tuple[Reaches, Reaches]:
        """Shares that take too long to compute for each element are gathered later, from memory."""
        now, later = self._reaches(body), Reaches()
        can_repeat = self._can_repeat(body, now)
        for slab in self._slabs([x for x in now.values() if isinstance(x.access, Share)]):
            count = len(slab.shares)
            loads = sum(len(ir.find(each, ir.Load)) for each in instances(body, slab.shares))
            is_crowded = count >= _MANY_SHARES and loads > _MOST_LOADS_EACH * count
            if is_crowded or not can_repeat:
                taken = {id(x.access): now.pop(id(x.access)) for x in slab.shares}
                later |= taken if count > 1 else {}
        return now, later

    def _can_repeat(self, body: ir.Body, reaches: Reaches) -> bool:
        """Whether a gather may compute each share by itself."""
        if has_effects(body) or any(self._root(x) in self._tangled for x in ir.find(body, Seed)):
            return False
        shares = (each for each in reaches.values() if isinstance(each.access, Share))
        return sum(map(cost, instances(body, shares))) <= _MOST_REPEATED * cost(body) + _FREE_COST

    def _is_renewable(
        self, root: ir.Array, changes: Sequence[Kill | Share], reaches: Reaches
    ) -> bool:
        """Whether gathers should write a new shadow, all of it."""
        kills = [each for each in changes if isinstance(each, Kill)]
        slabs = self._slabs(reaches[id(each)] for each in changes if id(each) in reaches)
        if not slabs or root in self._tangled or not all(id(each) in reaches for each in kills):
            return False
        if any(x.shadow != root for x in slabs) or not fill(
            [x.fixed for x in slabs], self._workspace.layout(root).shape
        ):
            return False
        is_large = slabs[0].is_mostly_reached(self._draft.nest.ranges)
        return (is_large and bool(kills)) or not self._shadows.is_own(root)

    # Launches over the nest's own points.

    def _with_seeds_apart(self, body: ir.Body) -> ir.Body:
        """An array statement may load what other points store. Their seeds must be read before
        anything is added to them, unless the shadow is made anew."""
        draft = self._draft
        if not (draft.nest.is_simultaneous and draft.conflicts.is_seen_elsewhere(draft.writes[0])):
            return body
        changes = self._changes(body).get(root := self._root(draft.writes[0]), [])
        only_kills = all(isinstance(each, Kill) for each in changes)
        if only_kills or self._is_renewable(root, changes, self._reaches(body)):
            return body
        draft.made += self._shadows.own([root])
        kept = {id(x): draft.scratch("seed", x.var.type) for x in ir.find(body, Seed)}
        first = ir.rewrite(body, Seed, lambda x: (x, ir.Store(kept[id(x)], x.var)))
        first = ir.rewrite(self._seeded(first, self._shadows), Share, lambda _: ())
        self._launch(first)
        body = ir.rewrite(body, Seed, lambda x: ir.Load(x.var, kept[id(x)]))
        return sliced(body, lambda x: isinstance(x, Share))

    def _at_each_point(self, body: ir.Body, slabs: Sequence[Slab]) -> None:
        """The slabs' shares go to memory, and are gathered from there. Those that are multiples of
        one value, as a stencil's are, need only that."""
        draft, new_var = self._draft, self._workspace.var
        certain, definitions = (
            {*map(id, body)},
            {x.var: x.value for x in body if isinstance(x, Partial)},
        )
        replaced: dict[int, ir.Body] = {}
        first, storing, loading = (list[ir.Statement]() for _ in range(3))
        kept: dict[ir.Var, ir.Element] = {}
        for slab in slabs:
            slab.shadow = self._shadows.at(slab.shadow)
            for place, reach in enumerate(slab.shares):
                old = reach.access
                assert isinstance(old, Share)
                value, replaced[id(old)] = _of_one_variable(old.value, definitions), ()
                if id(old) not in certain or value is None:
                    held, value = (new_var("share", slab.shadow.type) for _ in range(2))
                    replaced[id(old)] = (ir.Assign(held, cast(old.value, held.type)),)
                    first.append(ir.Declare(held))
                    storing.append(ir.Let(value, held))
                (var,) = _variables(value)
                if var not in kept:
                    kept[var] = draft.scratch("share", var.type)
                    storing.append(ir.Store(kept[var], var))
                    loading.append(ir.Load(var, kept[var]))
                loading.append(share := Share("add", old.element, value))
                slab.shares[place] = reach._replace(access=share)
        self._launch((*first, *ir.rewrite(body, Share, lambda x: replaced.get(id(x), x)), *storing))
        draft.made += gathers(draft.with_body(tuple(loading)), slabs, self._workspace)

    def _seeded(self, body: ir.Body, shadows: dict[ir.Array, ir.Array]) -> ir.Body:
        """Its seeds are loads from these."""

        def load(seed: Seed) -> ir.Body:
            shadow = shadows[root := self._root(seed)]
            is_whole = array_of(seed) == root
            element = (
                on(seed, shadow).element if is_whole else self._draft.moved(seed, Place(shadow))
            )
            given = self._workspace.var("g", shadow.type.computed)
            return ir.Load(given, element), ir.Let(seed.var, cast(given, seed.var.type))

        return ir.rewrite(body, Seed, load)

    def _launch(self, body: ir.Body) -> None:
        written = {self._root(each) for each in self._draft.writes}

        def plain(change: Kill | Share) -> ir.Statement:
            element = on(change, self._shadows.at(array_of(change))).element
            value = cast(change.value, element.memory.type)
            if isinstance(change, Kill):
                return ir.Store(element, value)
            return ir.Update("add", element, value, is_inferred=self._root(change) in written)

        if body := sliced(ir.rewrite(body, Kill | Share, plain), is_array_write):
            self._draft.made.append(self._draft.run(body))


def _variables(x: ir.Expr) -> list[ir.Var]:
    return [leaf for leaf in x.leaves if isinstance(leaf, ir.Var)]


def _of_one_variable(x: ir.Expr, definitions: dict[ir.Var, ir.Expr]) -> ir.Expr | None:
    """The same value, from the earliest variable that it alone follows from."""
    if len(found := _variables(x)) != 1:
        return None
    earlier = found[0] in definitions and _of_one_variable(definitions[found[0]], definitions)
    return with_value(x, found[0], earlier) if earlier else x
