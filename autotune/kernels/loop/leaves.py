"""What the front end is told of a call's arrays and numbers."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from autotune._core import View
from autotune.frontend import ArrayInfo
from autotune.ir import PACK_BYTES, SECTOR_BYTES


def described(name: str, value: Any) -> Any:
    if isinstance(value, View):
        phase = value.offset
        if value.place[0] == "cpu":  # staged, its span starts in an allocation's first pack
            phase -= value.span[0] - value.span[0] % PACK_BYTES
        address = (value.place, value.handle), value.offset
        return ArrayInfo(
            value.dtype, value.shape, value.strides, phase % SECTOR_BYTES, value.readonly, address
        )
    if isinstance(value, numbers.Number | np.bool_):
        return value
    raise TypeError(f"argument '{name}': expected an array or a number, got {type(value).__name__}")
