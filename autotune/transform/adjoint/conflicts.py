"""How the accesses of one nest meet each other."""

from __future__ import annotations

from functools import cached_property

from autotune import ir
from autotune.analysis.facts import analyse
from autotune.analysis.footprints import Meeting
from autotune.analysis.sites import Site
from autotune.transform.adjoint.workspace import Workspace


class Conflicts:
    """Its questions take the very statements of the nest."""

    def __init__(self, nest: ir.Nest, workspace: Workspace) -> None:
        self.nest, self.facts = nest, analyse(nest, workspace.program)
        self._sites = self.facts.sites
        self._places = {site: place for place, site in enumerate(self._sites)}
        self._writes = [site for site in self._sites if site.writes]
        self._meeting = self.facts.footprints.meeting

    @cached_property
    def _loops(self) -> dict[int, ir.Statement]:
        """The outermost around each statement, by its id."""
        found: dict[int, ir.Statement] = {}
        for loop in reversed(ir.walk(self.nest.body)):
            if isinstance(loop, ir.For | ir.Forever):
                found |= dict.fromkeys(map(id, ir.walk(loop.body)), loop)
        return found

    def is_in_loop(self, statement: ir.Statement) -> bool:
        return id(statement) in self._loops

    def _site(self, access: ir.Statement) -> Site:
        return self.facts.site_of[id(access)]

    def rivals(self, access: ir.Statement) -> list[ir.Access]:
        """The other accesses that may touch one of its elements, in any iteration."""
        own = self._site(access)
        meeting = (x for x in self._sites if self._meeting(own, x) is not Meeting.NEVER)
        return [each.statement for each in meeting if each is not own]

    def earlier_writes(self, access: ir.Statement) -> list[ir.Access]:
        """Those that its own iteration may have made to its element."""
        own, loop = self._site(access), self._loops.get(id(access))
        if self.nest.is_simultaneous:
            return []
        return [
            write.statement
            for write in self._writes
            if (self._places[write] < self._places[own] and not write.excludes(own))
            or (loop is not None and self._loops.get(id(write.statement)) is loop)
            if self._meeting(write, own) is not Meeting.NEVER
        ]

    def is_shared(self, write: ir.Statement) -> bool:
        """Whether another iteration may write one of its elements."""
        own = self._site(write)
        return any(self._meeting(own, x) in (Meeting.MAYBE, Meeting.ACROSS) for x in self._writes)

    def is_seen_elsewhere(self, write: ir.Statement) -> bool:
        """Whether another iteration may touch one of its elements."""
        own = self._site(write)
        return any(self._meeting(own, x) in (Meeting.MAYBE, Meeting.ACROSS) for x in self._sites)
