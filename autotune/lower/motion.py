"""Which loads a tile may make first, and which stores it may make last."""

from __future__ import annotations

from autotune import ir
from autotune.lower.addresses import Addresses
from autotune.lower.hazards import Hazards
from autotune.lower.sites import Site


class Motion:
    """`may_stop` says whether an iteration can end before its last statement."""

    def __init__(
        self, sites: list[Site], hazards: Hazards, addresses: Addresses, *, may_stop: bool
    ) -> None:
        self._hazards, self._addresses, self._may_stop = hazards, addresses, may_stop
        self.late_stores = self._late_stores(sites)
        """Those that a tile can make last, though not every point is sure to."""

    def can_hoist(self, site: Site) -> bool:
        return site.reads and self._is_plain(site) and site not in self._hazards.after_write

    def can_defer(self, site: Site) -> bool:
        is_last = site not in self._hazards.before_access and not self._may_stop
        return site.writes and self._is_plain(site) and is_last

    def _is_fixed(self, site: Site) -> bool:
        return site.passes is None and not self._addresses.computed_axes(site)

    def _is_plain(self, site: Site) -> bool:
        return site.is_certain and self._is_fixed(site) and site not in self._hazards.shared

    def _can_wait(self, site: Site) -> bool:
        assert not isinstance(site.statement, ir.Load)
        stored, value = site.array.type, site.statement.value.type
        shares_type = not stored.is_half or value.size == 4  # a half type takes either
        return shares_type and self._is_fixed(site) and site not in self._hazards.entangled

    def _late_stores(self, sites: list[Site]) -> dict[Site, None]:
        # The stores to one element go together, so that they keep their order.
        groups: dict[object, list[Site]] = {}
        for site in sites:
            if site.writes:
                place = self._addresses.track_of[site], self._addresses.offset(site)
                groups.setdefault(place, []).append(site)
        waiting = (group for group in groups.values() if all(map(self._can_wait, group)))
        return dict.fromkeys(
            site for group in waiting for site in group if not self.can_defer(site)
        )
