"""The outcome of tuning one call. Whatever shows or saves it is imported on first use."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from autotune.errors import TuningError
from autotune.report.trial import Trial

if TYPE_CHECKING:
    from collections.abc import Iterable
    from os import PathLike

    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """Every candidate that was tried for one call of a kernel, and which ones won."""

    kernel: str
    """Its name."""
    device: str
    """The device's name."""
    arguments: tuple[str, ...] = ()
    """One description each, such as "src: float32[512, 512, 512] C"."""
    trials: tuple[Trial, ...]
    """In the order tried."""
    winners: tuple[Trial, ...]
    """One for each loop. A tie goes to the default, so a winner need not have the least time."""
    peak_gbps: float | None = None
    """The device's memory bandwidth."""
    fits_cache: bool | None = None
    """Whether the data fitted in the device's last cache, which can beat the memory's bandwidth."""
    seconds: float | None = None
    """How long the search took."""
    default_first: bool = True
    """Whether each loop's first trial is its default; other tools' files do not say."""
    fused: tuple[str, ...] = ()
    """For each launch that several lines share, those lines."""
    bottlenecks: tuple[str, ...] = ()
    """For each launch on a GPU that stays far below its bandwidth, what the counts point to."""
    objective: str = "time"
    """What chose the winners: "time", "energy", or a function's name and "()"."""

    @property
    def best(self) -> Trial:
        """The winner of the loop that takes longest."""
        if not self.winners:
            raise TuningError(f"the report of {self.kernel} has no candidate that worked")
        return max(self.winners, key=lambda winner: winner.time_us or 0.0)

    @classmethod
    def merge(cls, reports: Iterable[Report]) -> Report:
        """Join the reports of one call's loops. The first names the kernel and the device."""
        parts = list(reports)
        if not parts:
            raise ValueError("expected at least one report to merge, got none")
        fits = [part.fits_cache for part in parts if part.fits_cache is not None]
        seconds = [part.seconds for part in parts if part.seconds is not None]
        return replace(
            parts[0],
            trials=tuple(trial for part in parts for trial in part.trials),
            winners=tuple(winner for part in parts for winner in part.winners),
            fused=tuple(launch for part in parts for launch in part.fused),
            bottlenecks=tuple(launch for part in parts for launch in part.bottlenecks),
            fits_cache=any(fits) if fits else None,
            seconds=sum(seconds) if seconds else None,
        )

    def to_pandas(self) -> DataFrame:
        """A row for each trial, in the order tried, with a column for each parameter."""
        _require("pandas")
        from autotune.report.frame import to_frame

        return to_frame(self)

    def plot(
        self, x: str | None = None, y: str | None = None, *, loop: int | None = None
    ) -> Figure:
        """Draw the ranked candidates, a heat map, and the best time as the search went on.

        If candidates were metered, a fourth panel has their time against their energy.
        `x` and `y` name the heat map's parameters: by default, those that matter most.
        `loop` defaults to the loop that takes longest.
        """
        _require("matplotlib")
        from autotune.report.plots import plot

        return plot(self, x, y, loop)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the report as T4 results 1.0.0, gzipped if the name ends in ".gz"."""
        from autotune.report import t4

        t4.save(self, path)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Report:
        """Read T4 results, ours or another tool's, or a Kernel Tuner cache; gzipped or not."""
        from autotune.report import files

        return files.load(path)

    def __repr__(self) -> str:
        from autotune.report.summary import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from autotune.report.summary import as_html

        return as_html(self)


def _require(package: str) -> None:
    from importlib.util import find_spec

    if find_spec(package) is None:
        raise ModuleNotFoundError(
            f"this needs {package}: pip install 'kernel-autotune[report]'", name=package
        )
