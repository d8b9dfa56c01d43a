"""The searches that the cache remembers."""

from __future__ import annotations

from pathlib import Path

from autotune.cache import Cache
from autotune.options import resolve
from autotune.report import Report


def reports() -> list[Report]:
    """The report of every search in the cache, one for each loop and size, by kernel name."""
    directory = resolve({}).cache_dir
    records = Cache(None if directory is None else Path(directory)).records()
    return sorted((record.report for record in records), key=lambda report: report.kernel)
