"""What this process has spent on compiling, tuning and launching."""

from __future__ import annotations

from typing import NamedTuple

from autotune import _core
from autotune.runtime import forks


class _Counts(NamedTuple):
    compiles: int
    """Runs of a compiler."""
    searches: int
    """Searches for the fastest candidate."""
    trials: int
    """Candidates tried, failures included."""
    cache_hits: int
    """Winners that came from the cache."""


class Stats(_Counts):
    """Counts since the process started. A warm call changes none of the tuple's four."""

    launches: int = 0
    """The launches of calls, in graphs too, but not those of trials. No item of the tuple."""


_counts = dict.fromkeys(Stats._fields, 0)
_lock = forks.Lock()


def count(name: str) -> None:
    with _lock:
        _counts[name] += 1


def stats() -> Stats:
    """This process's counts of compiles, searches, trials, cache hits and launches."""
    counts = Stats(**_counts)
    counts.launches = _core.count_launches() + _core.count_xla_launches()
    return counts
