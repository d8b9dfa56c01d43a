"""A progress bar for searches that turn out to be long."""

from __future__ import annotations

import importlib
import sys
import time
from typing import Any, Self

DELAY_S = 2.5


class Progress:
    """Shows a search's progress, once it has run for `DELAY_S` and if someone is watching.

    The search ends at `budget_s` seconds or `total` trials, whichever comes first; either may be
    None. The bar goes away when the `with` block ends.
    """

    def __init__(self, name: str, budget_s: float | None, total: int | None) -> None:
        self._name = name
        self._budget_s = budget_s
        self._total = total
        self._start = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        self._start = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def update(self, trials_done: int, best_us: float | None) -> None:
        """Say how many trials are done in all, and the best time so far."""
        elapsed_s = time.monotonic() - self._start
        if self._bar is None and (elapsed_s < DELAY_S or not (_in_notebook() or _in_terminal())):
            return
        from autotune.report.tables import number

        share = max(
            elapsed_s / self._budget_s if self._budget_s else 0.0,
            trials_done / self._total if self._total else 0.0,
        )
        share = min(share, 1.0)
        status = f"{trials_done:,} trials in {elapsed_s:.0f} s"
        if best_us is not None:
            status += f", best {number(best_us, 'us')}"
        if self._bar is None:
            self._bar = self._open(share, status)
        else:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(share - self._bar.n)

    def _open(self, share: float, status: str) -> Any:
        from tqdm import tqdm

        class Bar(tqdm):  # type: ignore[type-arg]
            monitor_interval = 0  # tqdm's thread would outlive the search, and make fork unsafe

        bounded = self._budget_s or self._total
        return Bar(
            desc=f"Tuning {self._name}",
            total=1.0,
            initial=share,
            postfix=status,
            bar_format="{desc}: |{bar:20}| {percentage:.0f}%{postfix}"
            if bounded
            else "{desc}{postfix}",
            file=_NotebookLine() if _in_notebook() else sys.stderr,
            position=0 if _in_notebook() else None,  # only a terminal shares lines with other bars
            miniters=0,
            leave=False,
        )


class _NotebookLine:
    """A file for tqdm whose last line is one output of the cell, replaced in place.

    A widget would need ipywidgets, and carriage returns pile up in an exported notebook.
    """

    encoding = "utf-8"

    def __init__(self) -> None:
        display = importlib.import_module("IPython.display").display
        self._output = display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, text: str) -> None:
        self._output.update({"text/plain": text.strip()}, raw=True)

    def flush(self) -> None:
        """Nothing is held back."""


def _in_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
