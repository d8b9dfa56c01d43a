"""Makes `torch.compile` trace again when a kernel's code, or a value that it captures, changes."""

from __future__ import annotations

import operator
import weakref
from typing import Any

from autotune import _core
from autotune.functions import Guard
from autotune.kernels.base import Kernel


class Watch:
    """On all that a kernel's operators were made from."""

    def __init__(self) -> None:
        self._added: dict[int, tuple[Guard, ...]] = {}
        self.guards: tuple[Guard, ...] = ()
        self._changes = 0

    def add(self, guards: tuple[Guard, ...]) -> None:
        self()
        if id(guards) not in self._added:
            self._added[id(guards)] = guards
            self.guards += guards

    def __call__(self) -> str:
        """A text, never empty. Dynamo would make a symbol of a number that changes."""
        if not _core.guards_hold(self.guards):
            self._added, self.guards = {}, ()
            self._changes += 1
        return str(self._changes)

    # Dynamo traces a getter that is written in Python. What one in C gives, it guards.
    state: Any = property(operator.call)


_watches: weakref.WeakKeyDictionary[Kernel, Watch] = weakref.WeakKeyDictionary()


def of(kernel: Kernel) -> Watch:
    return _watches.setdefault(kernel, Watch())


def changed_since_forward(kernel: Kernel) -> str:
    return (
        f"the kernel {kernel.__name__.partition('.')[0]} has other code or captured values than "
        "in the forward pass, so its gradient would be wrong; pass what changes as an argument"
    )
