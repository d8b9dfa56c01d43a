"""Gives a program value semantics: no two roots share memory, and a `Rebind` only permutes the
contents of some.

A variable gets memory of its own, if no write could tell. So do those that a loop only swaps, for
the time of that loop. Any other becomes a *tag*, a number of the host's that says which memory it
names, and each nest that uses it becomes a branch for each value of the tag.

rebind a <- u, b <- v             create a', b'; a' = u; b' = v
repeat n                          repeat n
  nest: b = f(a)                    nest: b' = f(a')
  rebind a <- b, b <- a             rebind a' <- b', b' <- a'
return sum(a)                     if n % 2: rebind a' <- b', b' <- a'; swap the tags of a and b
                                  u = a'; v = b'
                                  return sum(u) if the tag of a is 0 else sum(v)
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from autotune import ir
from autotune.analysis.aliases import with_aliases
from autotune.analysis.regions import Overlaps
from autotune.ir import symbolic
from autotune.ir.build import all_of, apply
from autotune.ir.symbolic import Stage, as_expr, proves
from autotune.transform.adjoint.workspace import Place, Workspace, no_derivative

_MOST_HOMES = 16
_WRITING = ir.Store | ir.Update


def without_variables(program: ir.Program, workspace: Workspace) -> ir.Body:
    if not ir.find(program.body, ir.Rebind):
        return program.body
    program = with_aliases(program._replace(layouts=workspace.layouts))
    liveness = _Liveness(program, workspace)
    tagged = _tagged(program.body, liveness, workspace)
    rebinds = ir.find(program.body, ir.Rebind)
    plain = dict.fromkeys(x for each in rebinds for x in each.variables if x not in tagged)
    for position, layout in workspace.layouts.items():
        if workspace.roots.get(layout.root) in plain:
            workspace.layouts[position] = layout._replace(phase=0, loop=None, readonly=False)

    def moved(rebind: ir.Rebind) -> ir.Body:
        pairs = dict(zip(rebind.variables, rebind.sources, strict=True))
        others = {x: source for x, source in pairs.items() if x in tagged}
        own = {x: source for x, source in pairs.items() if x in plain}
        return *_moves(own, liveness.after[id(rebind)], workspace), *rebinding(others)

    body = _with_private_swaps(ir.rewrite(program.body, ir.Rebind, moved), tagged, workspace)
    body = _Tags(body, tagged, workspace).body()
    body = ir.rewrite(body, ir.Run, lambda run: ir.Run(run.nest._replace(aliases=frozenset())))
    return *map(ir.Create, plain), *body


def with_variables(body: ir.Body, workspace: Workspace) -> ir.Body:
    """The way back: each root whose contents move becomes a variable. Each `Create` of another
    starts a new root, since a program may have but one."""
    moving = dict.fromkeys(x for each in ir.find(body, ir.Rebind) for x in each.variables)
    memories = {each: workspace.like(each) for each in moving}
    places: dict[ir.Array, Place] = {}
    seen: set[ir.Array] = set()

    def change(statement: ir.Statement) -> ir.Body:
        if not isinstance(statement, ir.Create):
            return workspace.moved((statement,), places)
        if (array := statement.array) in moving:
            return ()
        if array in seen:
            places[array] = Place(workspace.like(array))
        seen.add(array)
        return (ir.Create(places.get(array, Place(array)).root),)

    body = ir.rewrite(body, ir.Create | ir.Run | ir.Fetch, change)
    return *map(ir.Create, memories.values()), *rebinding(memories), *body


def rebinding(sources: Mapping[ir.Array, ir.Array]) -> ir.Body:
    sources = {variable: source for variable, source in sources.items() if variable != source}
    return (ir.Rebind((*sources,), (*sources.values(),)),) if sources else ()


class _Liveness:
    """The names that may be read, after each nest and `Rebind`, before they name other memory."""

    def __init__(self, program: ir.Program, workspace: Workspace) -> None:
        self.after: dict[int, frozenset[ir.Array]] = {}
        self._workspace = workspace
        self._exits: dict[str, frozenset[ir.Array]] = {}
        self._before(program.body, frozenset(each.array for each in ir.returned(program.result)))

    def _before(self, body: ir.Body, live: frozenset[ir.Array]) -> frozenset[ir.Array]:
        for statement in reversed(body):
            self.after[id(statement)] = self.after.get(id(statement), live) | live
            match statement:
                case ir.Create(array):
                    live -= {array}
                case ir.Rebind(variables, sources):
                    live = live.difference(variables).union(map(self._workspace.root, sources))
                case ir.If(_, then, orelse):
                    live = self._before(then, live) | self._before(orelse, live)
                case ir.For(body=inner) | ir.Forever(inner):
                    while not (at_head := self._before(inner, live)) <= live:
                        live |= at_head
                case ir.Block(label, inner):
                    self._exits[label] = live
                    live = self._before(inner, live)
                case ir.Exit(label):
                    live = self._exits[label]
                case _:
                    live = live.union(self._workspace.roots_in((statement,), ir.Load | ir.Update))
        return live


def _tagged(body: ir.Body, liveness: _Liveness, workspace: Workspace) -> set[ir.Array]:
    """The variables that cannot have memory of their own, and all that they exchange any with."""
    found: set[ir.Array] = set()
    for run in ir.find(body, ir.Run):
        seen = liveness.after[id(run)].union(workspace.roots_in((run,)))
        for written in workspace.roots_in((run,), _WRITING):
            shared = (x for x in seen if {written.position, x.position} in run.nest.aliases)
            found.update(*({written, each} for each in shared))
    pairs = [
        (variable, workspace.root(source))
        for each in ir.find(body, ir.Rebind)
        for variable, source in zip(each.variables, each.sources, strict=True)
    ]
    variables = {variable for variable, _ in pairs}
    found |= {each for each in variables if not _can_be_made(each, workspace)}
    while more := {x for pair in pairs if not found.isdisjoint(pair) for x in pair} - found:
        found |= more
    return found & variables


def _can_be_made(variable: ir.Array, workspace: Workspace) -> bool:
    """Whether a temporary can have its strides."""
    is_injective = Overlaps(workspace.layouts, frozenset()).is_injective(variable)
    return is_injective and all(map(proves, workspace.layout(variable).strides))


def _moves(
    sources: dict[ir.Array, ir.Array], live: frozenset[ir.Array], workspace: Workspace
) -> ir.Body:
    """A source that nothing needs any more gives up its memory. Any other is copied."""
    copies: list[ir.Statement] = []
    taken: dict[ir.Array, ir.Array] = {}
    for variable, source in sources.items():
        is_own = source == workspace.root(source) and source.position >= len(
            workspace.program.arguments
        )
        is_free = (source in sources or source not in live) and source not in taken.values()
        if is_own and is_free and workspace.are_alike(variable, source):
            taken[variable] = source
        elif variable not in map(workspace.root, sources.values()):
            copies.append(workspace.copy(variable, source))
        else:
            taken[variable] = spare = workspace.like(variable)
            copies += ir.Create(spare), workspace.copy(spare, source)
    givers = {source: variable for variable, source in taken.items()}
    spent = [source for source in givers if source not in taken]
    for source in spent:  # it takes what is left over at the other end of its chain
        last = source
        while last in givers:
            last = givers[last]
        taken[source] = last
    return *copies, *rebinding(taken)


def _with_private_swaps(body: ir.Body, tagged: set[ir.Array], workspace: Workspace) -> ir.Body:
    done: list[ir.Statement] = []
    for statement in body:
        statement = statement.map_bodies(lambda x: _with_private_swaps(x, tagged, workspace))
        swap = _swap_of(statement, tagged, workspace) if isinstance(statement, ir.Repeat) else None
        if not (swap and isinstance(statement, ir.Repeat)):
            done.append(statement)
            continue
        earlier = itertools.takewhile(lambda x: isinstance(x, ir.Declare | ir.Rebind), done[::-1])
        first = next((x for x in earlier if isinstance(x, ir.Rebind)), ir.Rebind((), ()))
        known = zip(first.variables, first.sources, strict=True)
        homes = {x: x for x in swap} | {
            x: home
            for x, home in known
            if x in swap and workspace.root(home) not in first.variables
        }
        own = {each: workspace.like(each) for each in swap}
        turn = {own[variable]: own[source] for variable, source in swap.items()}
        inner = workspace.moved(statement.body[:-1], {x: Place(own[x]) for x in swap})
        done += (
            x
            for each in swap
            for x in (ir.Create(own[each]), workspace.copy(own[each], homes[each]))
        )
        done.append(statement.map_bodies(lambda _: (*inner, *rebinding(turn))))  # noqa: B023
        rest = apply("remainder", as_expr(statement.passes), ir.Const(_period(swap), ir.INT))
        tests = [rest > count for count in range(_period(swap) - 1)]
        back = rebinding({source: variable for variable, source in turn.items()})
        done += (ir.If(test, back) for test in tests)
        done += (workspace.copy(homes[each], own[each]) for each in swap)
        done += (ir.If(test, rebinding(swap)) for test in tests)
    return tuple(done)


def _swap_of(
    loop: ir.Repeat, tagged: set[ir.Array], workspace: Workspace
) -> dict[ir.Array, ir.Array]:
    """The variables that each pass ends by permuting, if the loop has no other name for them."""
    *rest, last = loop.body or (None,)
    if not isinstance(last, ir.Rebind) or ir.escapes(loop.body):
        return {}
    swap = dict(zip(last.variables, last.sources, strict=True))
    if swap.keys() != {*swap.values()} or not swap.keys() <= tagged:
        return {}
    inner = ir.walk(tuple(rest))  # type: ignore[arg-type]
    rebound = workspace.roots_in(tuple(x for x in inner if isinstance(x, ir.Rebind)))
    used = {each.position for each in workspace.roots_in(loop.body)}
    own = {each.position for each in swap}
    pairs = (pair for run in ir.find(loop.body, ir.Run) for pair in run.nest.aliases)
    is_alone = swap.keys().isdisjoint(rebound) and not any(x & own and x <= used for x in pairs)
    is_written = not swap.keys().isdisjoint(workspace.roots_in(tuple(rest), _WRITING))  # type: ignore[arg-type]
    can_be_made = all(_can_be_made(each, workspace) for each in swap)
    return swap if is_alone and is_written and can_be_made else {}


def _period(swap: Mapping[ir.Array, ir.Array]) -> int:
    def length(start: ir.Array) -> int:
        count, at = 1, swap[start]
        while at != start:
            count, at = count + 1, swap[at]
        return count

    return math.lcm(*map(length, swap))


class _Tags:
    """A temporary that a loop makes anew is tagged too. It has a home for each variable that may
    keep an earlier one, and one more."""

    def __init__(self, body: ir.Body, tagged: set[ir.Array], workspace: Workspace) -> None:
        self._body, self._workspace = body, workspace
        self._rebinds = [x for x in ir.find(body, ir.Rebind) if x.variables[0] in tagged]
        pairs = [pair for x in self._rebinds for pair in zip(x.variables, x.sources, strict=True)]
        loops = [x for x in ir.walk(body) if isinstance(x, ir.For | ir.Forever)]
        renewed = {x.array for loop in loops for x in ir.find(loop.body, ir.Create)}
        self._holders: dict[ir.Array, list[ir.Array]] = {}
        self._homes: dict[ir.Array, dict[object, Place]] = {variable: {} for variable, _ in pairs}
        for root in dict.fromkeys(workspace.root(source) for _, source in pairs):
            if root in renewed:
                holders = [root]
                for held in holders:
                    takers = (x for x, source in pairs if workspace.root(source) == held)
                    holders += (x for x in dict.fromkeys(takers) if x not in holders)
                self._holders[root] = holders[1:]
                ring = (Place(workspace.like(root)) for _ in holders)
                self._homes[root] = {_key(place): place for place in ring}
        self._numbers: dict[object, int] = {}
        self._tags = {each: workspace.var("tag") for each in self._homes}
        self._find_homes(pairs)

    def _find_homes(self, pairs: Sequence[tuple[ir.Array, ir.Array]]) -> None:
        count = -1
        while count < (count := sum(map(len, self._homes.values()))):
            for variable, source in pairs:
                self._homes[variable] |= {_key(x): x for _, x in self._places(source)}
                offsets = [each.offset for each in self._homes[variable].values()]
                if (
                    len(offsets) > _MOST_HOMES
                    or max(map(symbolic.stage, offsets), default=0) > Stage.SCALAR
                ):
                    symbolic.prefer_exact(*offsets)
                    raise no_derivative(
                        f"a loop that writes through '{variable.label}' while it moves that name "
                        "along an array",
                        self._workspace.location,
                        "subscript the array in each pass",
                    )

    def _places(self, source: ir.Array) -> list[tuple[Place, Place]]:
        """For each home of its root: that, and where the source then lies."""
        root, offset = self._workspace.root(source), self._workspace.layout(source).offset
        homes = self._homes[root].values() if root in self._homes else [Place(root)]
        return [(home, Place(home.root, home.offset + offset)) for home in homes]

    def _number(self, place: Place) -> ir.Const:
        return ir.Const(self._numbers.setdefault(_key(place), len(self._numbers)), ir.INT)

    def body(self) -> ir.Body:
        rings = (x.root for root in self._holders for x in self._homes[root].values())
        body = ir.rewrite(self._body, ir.Run | ir.Fetch | ir.Create | ir.Rebind, self._change)
        return *map(ir.Declare, self._tags.values()), *map(ir.Create, rings), *body

    def _read(self, roots: Sequence[ir.Array]) -> tuple[ir.Body, dict[ir.Array, ir.Var]]:
        tags = {each: self._workspace.var("tag") for each in roots if each in self._tags}
        return tuple(ir.Let(var, self._tags[root]) for root, var in tags.items()), tags

    def _change(self, statement: ir.Statement) -> ir.Body | ir.Statement:
        if isinstance(statement, ir.Create):
            return self._create(statement.array) if statement.array in self._holders else statement
        reading, tags = self._read(self._workspace.roots_in((statement,)))
        if not tags:
            return statement
        if isinstance(statement, ir.Rebind):
            pairs = zip(statement.variables, statement.sources, strict=True)
            return *reading, *(ir.Assign(self._tags[x], self._tag_of(y, tags)) for x, y in pairs)
        if isinstance(statement, ir.Fetch):
            number = self._workspace.temporary("number", statement.array.type, ())
            copy = self._change(self._workspace.copy(number, statement.array))
            return ir.Create(number), *copy, ir.Fetch(statement.var, number)  # type: ignore[misc]
        assert isinstance(statement, ir.Run)
        chain: ir.Body = ()
        for places in self._bindings(statement, list(tags)):
            test = all_of(tags[root].equals(self._number(x)) for root, x in places.items())
            run = self._workspace.moved((statement,), places)
            chain = (ir.If(test, run, chain),) if chain else run
        return *reading, *chain

    def _bindings(self, run: ir.Run, roots: list[ir.Array]) -> Iterator[dict[ir.Array, Place]]:
        """Two names can have one home only where they may share memory."""
        fixed = {x: Place(x) for x in self._workspace.roots_in((run,)) if x not in roots}
        for homes in itertools.product(*(self._homes[each].values() for each in roots)):
            places = dict(zip(roots, homes, strict=True))
            if all(
                x.root != y.root or {a.position, b.position} in run.nest.aliases
                for (a, x), (b, y) in itertools.combinations((places | fixed).items(), 2)
            ):
                yield places

    def _tag_of(self, source: ir.Array, tags: Mapping[ir.Array, ir.Var]) -> ir.Expr:
        (_, first), *others = self._places(source)
        root = self._workspace.root(source)
        if root in tags and symbolic.key(self._workspace.layout(source).offset) == 0:
            return tags[root]
        tag: ir.Expr = self._number(first)
        for home, place in others:
            tag = apply("select", tags[root].equals(self._number(home)), self._number(place), tag)
        return tag

    def _create(self, root: ir.Array) -> ir.Body:
        reading, tags = self._read(self._holders[root])
        first, *others = self._homes[root].values()
        tag: ir.Expr = self._number(first)
        for home in others:
            held = (
                var.differs(self._number(place))
                for holder, var in tags.items()
                for place in self._homes[holder].values()
                if place.root == home.root
            )
            tag = apply("select", all_of(held), self._number(home), tag)
        return *reading, ir.Assign(self._tags[root], tag)


def _key(place: Place) -> object:
    return place.root, symbolic.key(place.offset)
