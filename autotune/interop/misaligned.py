"""NumPy arrays whose elements are misaligned, as those are that Dask cuts out of a message."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.interop.invocation import Invocation
from autotune.runtime.arrays import is_misaligned


def take(call: Invocation) -> Any:
    """The kernel reads aligned copies, so it may write to nothing that shares their originals."""
    misaligned = [each for each in call.leaves if is_misaligned(each)]

    def readable(leaf: Any) -> Any:
        if is_misaligned(leaf):
            leaf = leaf.copy("K")
        elif isinstance(leaf, np.ndarray) and any(np.shares_memory(leaf, x) for x in misaligned):
            leaf = leaf.view()
        else:
            return leaf
        leaf.flags.writeable = False
        return leaf

    stand_ins = {id(leaf): leaf for leaf in call.leaves}  # an array's fields are leaves of one
    stand_ins = {key: readable(leaf) for key, leaf in stand_ins.items()}
    try:
        return call.with_leaves(stand_ins[id(leaf)] for leaf in call.leaves).run()
    except ValueError as error:
        if "read-only" in str(error):
            error.add_note("a misaligned array, and any that overlaps it, counts as read-only")
        raise
