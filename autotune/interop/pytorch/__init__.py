"""Kernels as PyTorch's operators."""

from __future__ import annotations

from typing import Any

from autotune.interop.invocation import Invocation


def take(call: Invocation) -> Any:
    return NotImplemented
