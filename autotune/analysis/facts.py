"""The analyses that every later step starts from."""

from __future__ import annotations

from typing import NamedTuple

from autotune import ir
from autotune.analysis.extents import Layouts, is_empty, may_overlap, settled_layout
from autotune.analysis.footprints import Footprints
from autotune.analysis.integers import Integers
from autotune.analysis.sites import Site, find_sites
from autotune.ir.symbolic import settled


class Facts(NamedTuple):
    nest: ir.Nest
    layouts: Layouts
    """Of its arrays and their roots."""
    integers: Integers
    footprints: Footprints
    site_of: dict[int, Site]
    """By the id of any access."""
    sites: list[Site]
    """Those of the arrays, in program order."""

    @property
    def reached_sites(self) -> list[Site]:
        return [] if any(map(is_empty, self.nest.ranges)) else self.sites

    def may_overlap(self, a: int, b: int) -> bool:
        return may_overlap(self.nest, self.layouts, self.layouts[a], self.layouts[b])


def analyse(nest: ir.Nest, program: ir.Program) -> Facts:
    """Raises IndexError or ValueError for an access that cannot be right."""
    nest = nest._replace(
        ranges=tuple(ir.Range(settled(a), settled(b), step) for a, b, step in nest.ranges),
        values={
            name: settled(x) if isinstance(x, ir.Sym) else x for name, x in nest.values.items()
        },
    )
    memories = (each.element.memory for each in ir.walk(nest.body) if isinstance(each, ir.Access))
    positions = {each.position for each in memories if isinstance(each, ir.Array)}
    positions |= {program.layouts[position].root for position in positions}
    layouts = {position: settled_layout(program.layouts[position]) for position in positions}

    integers = Integers(nest)
    program.assumptions.deciding.update(nest.scalars[name] for name in integers.deciding)
    site_of = {id(site.statement): site for site in find_sites(nest, integers, layouts)}
    sites = [site for site in site_of.values() if isinstance(site.element.memory, ir.Array)]
    for site in sites:
        if site.writes and layouts[site.array.position].readonly:
            raise ValueError(
                f"argument '{site.array.label}' is read-only, but the kernel writes to it"
                f"{ir.USE_PURE * site.array.is_argument}\n  {site.element.location}"
            )
    return Facts(nest, layouts, integers, Footprints(nest, integers, layouts), site_of, sites)
