"""Where each root's cotangent is, as the program is taken backwards. That array is its *shadow*.

A cotangent that is zero has none, and the caller's own serves for as long as it is only read. So a
gradient is not first cleared or copied, if one nest can write all of it.
"""

from __future__ import annotations

from collections.abc import Iterable

from autotune import ir
from autotune.transform.adjoint.variables import rebinding
from autotune.transform.adjoint.workspace import Place, Workspace, no_derivative


class Shadows(dict[ir.Array, ir.Array]):
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def is_own(self, root: ir.Array) -> bool:
        """Whether it has one that may be written."""
        return root in self and self[root].position >= len(self._workspace.program.arguments)

    def at(self, array: ir.Array) -> ir.Array:
        """The shadow of a root, or of a part of one whose shadow is its own."""
        root = self._workspace.root(array)
        return self[root] if array == root else self._workspace.part(array, Place(self[root]))

    def renew(self, root: ir.Array) -> ir.Create:
        """Gives it one that holds nothing yet."""
        if root.type.kind == "c":
            raise no_derivative("complex numbers", self._workspace.location)
        self[root] = self._workspace.like(root, root.type.computed, f"grad {root.label}")
        return ir.Create(self[root])

    def own(self, roots: Iterable[ir.Array]) -> ir.Body:
        made: list[ir.Statement] = []
        for root in roots:
            if not self.is_own(root):
                old = self.get(root)
                made.append(self.renew(root))
                made.append(
                    self._workspace.copy(self[root], old)
                    if old
                    else self._workspace.fill(self[root])
                )
        return tuple(made)

    def reset(self, wanted: dict[ir.Array, ir.Array], before: dict[ir.Array, ir.Array]) -> ir.Body:
        """Ends a branch or a pass: some roots get the shadows back that they had when it began."""
        made = self.own(wanted)
        sources = {shadow: self[root] for root, shadow in wanted.items()}
        takers = {source: shadow for shadow, source in sources.items()}
        for source in [each for each in takers if each not in sources]:
            last = source
            while last in takers:
                last = takers[last]
            sources[source] = last
        self.clear()
        self.update(before)
        return *made, *rebinding(sources)
