"""Has a kernel work on copies of some arguments, as if it began with `u = u.copy()`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from autotune import ir
from autotune.frontend.arrays.tensors import View
from autotune.frontend.values import Refusal

if TYPE_CHECKING:
    from autotune.frontend.host.interpreter import Host


class Share(NamedTuple):
    """Where one of several overlapping arrays lies, in elements from the lowest of them."""

    leaf: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


Sharing = tuple[tuple[Share, ...], ...]
"""Groups of arrays that overlap."""


class Copies(NamedTuple):
    returned: tuple[int, ...] = ()
    """The leaves whose copies come before the kernel's own result."""
    private: frozenset[int] = frozenset()
    """Others that are copied."""
    sharing: Sharing = ()
    """The copies of these overlap."""


def make_copies(host: Host, paths: Sequence[str], copies: Copies) -> tuple[View, ...]:
    """Rebinds the leaves' names, and gives the copies that are to be returned."""
    arrays, names = host.arrays, host.frame.names
    made = {leaf: view for group in copies.sharing for leaf, view in _shared(host, paths, group)}
    for leaf in sorted({*copies.returned, *copies.private, *made}):
        given = names[paths[leaf]]
        assert isinstance(given, View)
        if leaf not in made:
            order = arrays.order_of(given)
            made[leaf] = arrays.temporary(paths[leaf], given.type, given.shape, order)
        arrays.fill(made[leaf], given, is_shown=False)
        names[paths[leaf]] = made[leaf]
    return tuple(made[leaf] for leaf in copies.returned)


def _shared(host: Host, paths: Sequence[str], group: Sequence[Share]) -> list[tuple[int, View]]:
    given = [host.frame.names[paths[each.leaf]] for each in group]
    views = [each for each in given if isinstance(each, View)]
    if [view.shape for view in views] != [each.shape for each in group]:
        raise Refusal("expected arrays of the shapes that overlapped", ValueError)
    size = 1 + max(
        x.offset + sum((n - 1) * max(s, 0) for n, s in zip(x.shape, x.strides, strict=True))
        for x in group
    )
    type = views[0].type
    root = host.arrays.temporary(paths[group[0].leaf], type, (size,), None).array.position
    layouts = (ir.Layout(x.shape, x.strides, type.size, root, x.offset * type.size) for x in group)
    return [(x.leaf, host.arrays.part(paths[x.leaf], type, next(layouts))) for x in group]
