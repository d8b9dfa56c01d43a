"""The adjoint of one nest: the launches that turn the cotangents after it into those before.

They are, in order and where needed: those that tell which of several stores to an element came last;
one that moves the seeds out of the way; gathers; one over the nest's own points for all that cannot
be gathered; and gathers of what that one has computed.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from autotune import ir
from autotune.analysis.regions import Overlaps, Subscripts
from autotune.analysis.writes import fill, overwritten
from autotune.ir import symbolic
from autotune.ir.build import cast
from autotune.ir.symbolic import Integer
from autotune.transform.adjoint import rules
from autotune.transform.adjoint.conflicts import Conflicts
from autotune.transform.adjoint.control import plain_blocks
from autotune.transform.adjoint.editing import (
    array_of,
    is_array_write,
    map_operations,
    on,
    sliced,
    with_body,
)
from autotune.transform.adjoint.elements import prepared
from autotune.transform.adjoint.gathers import (
    Reach,
    Slab,
    cost,
    gathers,
    instances,
    points_of,
    reach_of,
)
from autotune.transform.adjoint.iteration import Kill, Reverser, Seed, Share
from autotune.transform.adjoint.logs import Logs, point_offsets
from autotune.transform.adjoint.shadows import Shadows
from autotune.transform.adjoint.workspace import Place, Workspace

_MOST_REPEATED, _FREE_COST = 3, 512  # a gather may do a point's work so often, and this much more
_SMALL_PART = 4  # a nest that loads under 1/4 of an array keeps those values, and not the array
_Marks = Seed | Kill | Share


class Past(Protocol):
    """Keeps what a nest saw, for its adjoint."""

    def is_lost(self, root: ir.Array) -> bool:
        """Whether it is overwritten, and not kept so far."""

    def place(self, root: ir.Array) -> Place:
        """Where its contents will be."""

    def record(self, like: ir.Array, fill: Callable[[ir.Array], ir.Run]) -> ir.Array:
        """An array like this one, which a nest fills on the way forwards."""


class Context(NamedTuple):
    workspace: Workspace
    active: Container[ir.Array]
    shadows: Shadows
    is_wary: bool
    """As for `rules.pulled`."""


def reversed_nest(nest: ir.Nest, context: Context, past: Past) -> ir.Body:
    return _Adjoint(nest, context, past).statements()


class _Adjoint:
    def __init__(self, nest: ir.Nest, context: Context, past: Past) -> None:
        self._workspace, self._active, self._shadows, self._is_wary = context
        self._past, self._made = past, list[ir.Statement]()
        self._nest = prepared(nest, self._workspace)
        self._conflicts = Conflicts(self._nest, self._workspace)
        self._values = dict(self._nest.values)
        self._accesses = [each.statement for each in self._conflicts.facts.sites]
        self._writes = [each for each in self._accesses if is_array_write(each)]
        self._tangled: set[ir.Array] = set()
        """The roots of which an iteration may load or overwrite what it has written."""
        for access in self._accesses:
            earlier = self._conflicts.earlier_writes(access)
            if any(isinstance(x, ir.Store) or not isinstance(access, ir.Update) for x in earlier):
                self._tangled.add(self._root(access))

    def _root(self, access: ir.Access) -> ir.Array:
        return self._workspace.root(array_of(access))

    def _run(self, body: ir.Body, *, is_simultaneous: bool = False) -> ir.Run:
        fields = {"values": self._values, "is_simultaneous": is_simultaneous}
        return ir.Run(with_body(self._nest, plain_blocks(body), **fields))

    def statements(self) -> ir.Body:
        shadows, conflicts = self._shadows, self._conflicts
        written = dict.fromkeys(map(self._root, self._writes))
        seeded = [x for x in written if x in shadows or (x in self._tangled and x in self._active)]
        reverser = Reverser(
            self._workspace,
            self._active,
            seeded,
            lambda load: bool(conflicts.earlier_writes(load)),
            is_wary=self._is_wary,
        )
        body = sliced(reverser.reversed(self._nest), lambda x: isinstance(x, Kill | Share))
        parts = (self._root(x) for x in self._writes if array_of(x) != self._root(x))
        self._made += shadows.own(x for x in seeded if x in self._tangled.union(parts))
        body = self._with_past(self._with_logs(self._with_owners(body, seeded)))
        body = self._with_seeds_apart(body)
        self._distribute(body)
        return tuple(self._made)

    # What the reversed iteration reads.

    def _per_point(self, label: str, type: ir.Type) -> ir.Array | None:
        """A temporary with an element for each point, laid out like the largest array."""
        shape = [symbolic.extreme(axis.count, 1) for axis in self._nest.ranges]
        if any(each is None for each in shape):
            return None
        return self._workspace.temporary(label, type, [x for x in shape if x is not None])

    def _scratch(self, label: str, type: ir.Type) -> ir.Element:
        if (array := self._per_point(label, type)) is None:
            raise symbolic.Undecided(symbolic.loop_of(*(x.count for x in self._nest.ranges)))
        self._made.append(ir.Create(array))
        return self._own_element(array)

    def _own_element(self, array: ir.Array) -> ir.Element:
        return ir.Element(array, point_offsets(self._nest, self._values), self._nest.location, True)

    def _with_logs(self, body: ir.Body) -> ir.Body:
        """The iteration runs again on copies of the arrays that it writes and loads again."""
        workspace, conflicts = self._workspace, self._conflicts
        reading = [x for x in self._accesses if x.results]
        seeing = {id(x) for x in reading if is_array_write(x) or conflicts.earlier_writes(x)}
        roots = dict.fromkeys(self._root(x) for x in reading if id(x) in seeing)
        copies = {root: workspace.like(root) for root in roots}

        def moved(access: ir.Access) -> ir.Access:
            if is_array_write(access) or id(access) in seeing:
                if (root := self._root(access)) in copies:
                    return on(access, workspace.part(array_of(access), Place(copies[root])))  # type: ignore[no-any-return]
            return access

        def memory(array: ir.Array) -> object:
            return root if (root := workspace.root(array)) in copies.values() else None

        replay = map_operations(ir.rewrite(self._nest.body, ir.Access, moved), rules.value_of)
        logs = Logs(self._nest, replay, memory, workspace)
        body = logs.completed(body)
        self._values |= logs.values
        self._made += map(ir.Create, logs.arrays)
        used = workspace.roots_in((self._run(body),))
        for root, copy in ((x, y) for x, y in copies.items() if y in used):
            source = workspace.part(root, self._past.place(root))
            self._made += ir.Create(copy), workspace.copy(copy, source)
        return body

    def _with_past(self, body: ir.Body) -> ir.Body:
        """Loads of the nest's own arrays go to where those are kept."""
        workspace, past = self._workspace, self._past
        own = set(map(self._root, self._accesses))
        loads = [
            x
            for x in ir.find(body, ir.Load)
            if isinstance(x.element.memory, ir.Array) and not isinstance(x, Seed)
            if self._root(x) in own
        ]
        has_effects = any(is_array_write(x) and not isinstance(x, _Marks) for x in ir.walk(body))
        looping, new = _in_loops(body), dict[int, ir.Load]()
        for root in dict.fromkeys(map(self._root, loads)):
            its = [x for x in loads if self._root(x) == root]
            loaded = points_of(self._nest.ranges) * len(its) * root.type.size
            is_few = past.is_lost(root) and _SMALL_PART * loaded < workspace.size(root)
            is_few &= not has_effects and looping.isdisjoint(map(id, its))
            for load in its:
                if is_few and (like := self._per_point(root.label, load.var.type)):
                    kept = past.record(like, lambda array: self._recording(body, load, array))  # noqa: B023
                    new[id(load)] = ir.Load(load.var, self._own_element(kept))
                else:
                    new[id(load)] = on(load, workspace.part(array_of(load), past.place(root)))
        return ir.rewrite(body, ir.Load, lambda x: new.get(id(x), x))

    def _recording(self, body: ir.Body, load: ir.Load, array: ir.Array) -> ir.Run:
        store = ir.Store(self._own_element(array), load.var)
        body = ir.rewrite(body, ir.Load, lambda x: (x, store) if x is load else x)
        return self._run(sliced(body, lambda x: x is store))

    # Seeds.

    def _with_owners(self, body: ir.Body, seeded: Sequence[ir.Array]) -> ir.Body:
        """Of several points that store to one element, the last counts, as in NumPy."""
        workspace, conflicts = self._workspace, self._conflicts
        stores = [x for x in self._writes if isinstance(x, ir.Store) and conflicts.is_shared(x)]
        rank: ir.Expr = ir.Const(0, ir.INT)
        for offset, axis in zip(
            point_offsets(self._nest, self._values), self._nest.ranges, strict=True
        ):
            count = ir.Param(workspace.name("count"), ir.INT)
            self._values[count.name], rank = axis.count, rank * count + offset
        rank = ir.Op("cast", (rank,), ir.INT64)
        self._contested = set[ir.Array]()
        for root in (x for x in seeded if x in map(self._root, stores)):
            owners = workspace.like(root, ir.INT64, "owner")

            def there(access: ir.Access, owners: ir.Array = owners) -> ir.Element:
                return on(access, workspace.part(array_of(access), Place(owners))).element  # type: ignore[no-any-return]

            def of_stores(make: Callable[[ir.Element], ir.Statement]) -> ir.Body:
                own = {
                    id(x) for x in self._writes if isinstance(x, ir.Store) and self._root(x) == root
                }  # noqa: B023
                new = ir.rewrite(
                    self._nest.body, ir.Store, lambda x: make(there(x)) if id(x) in own else x
                )
                return sliced(new, lambda x: is_array_write(x) and self._root(x) == owners)  # type: ignore[arg-type] # noqa: B023

            clearing = of_stores(
                lambda element: ir.Update("bitwise_and", element, ir.Const(0, ir.INT64))
            )
            claiming = of_stores(lambda element: ir.Update("maximum", element, rank))
            reading = (
                x for x in ir.walk(claiming) if id(x) in conflicts.facts.site_of and x.results
            )
            if any(x in self._accesses and conflicts.earlier_writes(x) for x in reading):
                continue
            self._contested.add(root)
            self._made.append(ir.Create(owners))
            for each in (clearing, claiming):
                self._made.append(self._run(self._with_past(map_operations(each, rules.value_of))))
            body = self._if_owner(body, root, there, rank)
        return body

    def _if_owner(
        self,
        body: ir.Body,
        root: ir.Array,
        there: Callable[[ir.Access], ir.Element],
        rank: ir.Expr,
    ) -> ir.Body:
        new_var, done = self._workspace.var, list[ir.Statement]()
        for statement in body:
            if not (isinstance(statement, Kill) and self._root(statement) == root):
                done.append(statement.map_bodies(lambda x: self._if_owner(x, root, there, rank)))
                continue
            owner, taken = ir.Load(new_var("owner", ir.INT64), there(statement)), (statement,)
            seed = done[-1] if done else None
            if not (isinstance(seed, Seed) and seed.element == statement.element):
                done += owner, ir.If(owner.var.equals(rank), taken)
                continue
            held, loaded = (new_var("g", seed.var.type) for _ in range(2))
            reading = replace(seed, var=loaded), ir.Assign(held, loaded)
            done[-1:] = owner, ir.Declare(held), ir.If(owner.var.equals(rank), (*reading, *taken))
            done.append(ir.Let(seed.var, held))
        return tuple(done)

    def _is_renewable(
        self, root: ir.Array, marks: Sequence[ir.Access], reaches: dict[int, Reach]
    ) -> bool:
        """Whether gathers can write a new shadow, all of it."""
        kills = [x for x in marks if isinstance(x, Kill)]
        found = [reaches[id(x)] for x in marks if id(x) in reaches]
        if not found or root in self._tangled or not all(id(x) in reaches for x in kills):
            return False
        if any(array_of(each.access) != root for each in found):
            return False
        if len({tuple(x is None for x in each.fixed) for each in found}) > 1:
            return False
        if not all(isinstance(x, int | None) for each in found for x in each.fixed):
            return False
        if not fill({each.fixed for each in found}, self._workspace.layout(root).shape):  # type: ignore[arg-type,misc]
            return False
        is_large = self._slab(root, found[0]).is_mostly_reached(self._nest.ranges)
        return (is_large and bool(kills)) or not self._shadows.is_own(root)

    def _with_seeds_apart(self, body: ir.Body) -> ir.Body:
        """An array statement may load what other points store. Their seeds must be read before
        anything is added to them, unless the shadow is made anew."""
        conflicts = self._conflicts
        if not self._nest.is_simultaneous or not any(
            map(conflicts.is_seen_elsewhere, self._writes)
        ):
            return body
        root = self._root(self._writes[0])
        marks = [x for x in _marks(body) if self._root(x) == root and not isinstance(x, Seed)]
        if not any(isinstance(x, Share) for x in marks):
            return body
        if self._is_renewable(root, marks, self._reaches(body)):
            return body
        self._made += self._shadows.own([root] * (root in self._shadows))
        kept = {id(x): self._scratch("seed", x.var.type) for x in ir.find(body, Seed)}
        first = ir.rewrite(body, Seed, lambda x: (x, ir.Store(kept[id(x)], x.var)))
        first = sliced(first, lambda x: is_array_write(x) and not isinstance(x, Share))
        self._made += [self._run(self._on_shadows(first))] * bool(first)
        body = ir.rewrite(
            body, Seed | Kill, lambda x: ir.Load(x.var, kept[id(x)]) if x.results else ()
        )
        return sliced(body, is_array_write)

    def _on_shadows(self, body: ir.Body, seeds: dict[ir.Array, ir.Array] | None = None) -> ir.Body:
        """With `seeds`, it changes only those, and takes them from these shadows."""
        workspace = self._workspace

        def plain(mark: ir.Access) -> ir.Body | ir.Statement:
            array = array_of(mark)
            if isinstance(mark, Seed):
                shadow = (seeds or self._shadows)[root := workspace.root(array)]
                shadow = shadow if array == root else workspace.part(array, Place(shadow))
                given = workspace.var("g", shadow.type.computed)
                load = ir.Load(given, on(mark, shadow).element)
                return load, ir.Let(mark.var, cast(given, mark.var.type))
            if seeds is not None:
                return mark
            element = on(mark, self._shadows.at(array)).element
            if isinstance(mark, Kill):
                return ir.Store(element, mark.value)
            assert isinstance(mark, Share)
            is_written = self._root(mark) in map(self._root, self._writes)
            return ir.Update("add", element, cast(mark.value, array.type.computed), is_written)

        return ir.rewrite(body, _Marks, plain)

    # Shares.

    def _reaches(self, body: ir.Body) -> dict[int, Reach]:
        """Of the shares and kills that a gather could make, by their ids."""
        subscripts = Subscripts(self._run(body).nest, self._workspace.assumptions)
        overlaps, looping = Overlaps(self._workspace.layouts, frozenset()), _in_loops(body)
        found = {}
        for mark in _marks(body):
            is_sure = isinstance(mark, Kill) and any(mark is each for each in body)
            if is_sure or (isinstance(mark, Share) and id(mark) not in looping):
                array = array_of(mark)
                if array == self._root(mark) or overlaps.is_injective(array):
                    reach = reach_of(mark, subscripts)
                    shape = self._workspace.layout(array).shape
                    if reach and (
                        mark.element.is_in_bounds and is_sure or _is_inside(reach, shape)
                    ):
                        found[id(mark)] = reach
        return found

    def _slab(self, array: ir.Array, reach: Reach) -> Slab:
        axes = zip(self._workspace.layout(array).shape, reach.fixed, strict=True)
        return Slab(array, reach.fixed, tuple(extent for extent, x in axes if x is None))

    def _slabs(self, reaches: Sequence[Reach]) -> list[Slab]:
        """Their `shadow` is still the nest's own array."""
        slabs: dict[object, Slab] = {}
        for reach in reaches:
            array = array_of(reach.access)
            key = array, *(x if x is None else symbolic.key(x) for x in reach.fixed)
            slab = slabs.setdefault(key, self._slab(array, reach))
            (slab.kills if isinstance(reach.access, Kill) else slab.shares).append(reach)
        return list(slabs.values())

    def _is_worth_gathering(self, slab: Slab) -> bool:
        """Where few of the elements have a share, each point had better add its own."""
        reached = points_of(self._nest.ranges) * len(slab.shares)
        if slab.is_mostly_reached(self._nest.ranges):
            return True
        return len(slab.shares) > 1 and points_of(slab.ranges()) <= 2 * reached

    def _distribute(self, body: ir.Body) -> None:
        workspace, shadows = self._workspace, self._shadows
        marks, reaches = _marks(body), self._reaches(body)
        later: list[Reach] = []
        if not self._can_repeat(body, reaches):
            shares = [x for x in reaches.values() if isinstance(x.access, Share)]
            later = [x for slab in self._slabs(shares) if len(slab.shares) > 1 for x in slab.shares]
            reaches = {key: x for key, x in reaches.items() if isinstance(x.access, Kill)}
        seeds, slabs = dict(shadows), list[Slab]()
        whole = overwritten(self._nest, workspace.program)
        done: set[int] = set()
        for root in dict.fromkeys(self._root(x) for x in marks if not isinstance(x, Seed)):
            own = [x for x in marks if self._root(x) == root and not isinstance(x, Seed)]
            found = self._slabs([reaches[id(x)] for x in own if id(x) in reaches])
            is_seeded = any(isinstance(x, Seed) and self._root(x) == root for x in marks)
            if (
                root.position in whole
                and root not in self._tangled
                and not any(isinstance(x, Share) for x in own)
            ):
                del shadows[root]
                done.update(map(id, own))
                continue
            if self._is_renewable(root, own, reaches):
                self._made.append(shadows.renew(root))
                found = [replace(x, is_new=True, old=seeds.get(root)) for x in found]
            else:
                self._made += shadows.own([root])
                seeds[root] = shadows[root]
                is_in_order = is_seeded or any(isinstance(x, Kill) for x in own)
                found = [] if is_in_order else [*filter(self._is_worth_gathering, found)]
                later = [x for x in later if not (is_in_order and self._root(x.access) == root)]
            slabs += (replace(x, shadow=shadows.at(x.shadow)) for x in found)
            done.update(id(x.access) for slab in found for x in (*slab.shares, *slab.kills))
        body = self._on_shadows(body, seeds)
        self._made += gathers(self._run(body).nest._replace(body=body), slabs, workspace)
        body = ir.rewrite(body, Kill | Share, lambda x: () if id(x) in done else x)
        self._at_each_point(body, later)

    def _can_repeat(self, body: ir.Body, reaches: dict[int, Reach]) -> bool:
        """Whether a gather may compute each share by itself."""
        if any(is_array_write(x) and not isinstance(x, _Marks) for x in ir.walk(body)):
            return False
        if any(self._root(x) in self._tangled for x in ir.find(body, Seed)):
            return False
        shares = (each for each in reaches.values() if isinstance(each.access, Share))
        repeated = sum(map(cost, instances(self._nest._replace(body=body), shares)))
        return repeated <= _MOST_REPEATED * cost(body) + _FREE_COST

    def _at_each_point(self, body: ir.Body, later: Sequence[Reach]) -> None:
        """The shares that are for `later` go to memory, and are gathered from there."""
        workspace = self._workspace
        slabs = [each for each in self._slabs(later) if self._is_worth_gathering(each)]
        held = {
            id(x.access): workspace.var("share", slab.shadow.type.computed)
            for slab in slabs
            for x in slab.shares
        }
        kept = {key: self._scratch("share", var.type) for key, var in held.items()}
        body = ir.rewrite(
            body,
            Share,
            lambda x: ir.Assign(var, cast(x.value, var.type)) if (var := held.get(id(x))) else x,
        )
        reading: list[ir.Statement] = []
        for slab in slabs:
            for place, reach in enumerate(slab.shares):
                var, element = held[id(reach.access)], kept[id(reach.access)]
                value = workspace.var("share", var.type)
                body = (ir.Declare(var), *body, ir.Let(value, var), ir.Store(element, value))
                share = Share("add", reach.access.element, value)
                reading += ir.Load(value, element), share
                slab.shares[place] = reach._replace(access=share)
            slab.shadow = self._shadows.at(slab.shadow)
        if body := sliced(self._on_shadows(body), is_array_write):
            self._made.append(self._run(body))
        source = self._nest._replace(body=tuple(reading), values=self._values)
        self._made += gathers(source, slabs, workspace)


def _marks(body: ir.Body) -> list[ir.Access]:
    return [each for each in ir.walk(body) if isinstance(each, _Marks)]


def _in_loops(body: ir.Body) -> set[int]:
    loops = (each for each in ir.walk(body) if isinstance(each, ir.For | ir.Forever))
    return {id(each) for loop in loops for each in ir.walk(loop.body)}


def _is_inside(reach: Reach, shape: Sequence[Integer]) -> bool:
    """Whether its slab is sure to exist, even if no point makes the access."""
    fixed = ((x, extent) for x, extent in zip(reach.fixed, shape, strict=True) if x is not None)
    return all(symbolic.proves(x) and symbolic.proves(extent - 1 - x) for x, extent in fixed)
