"""Turns a kernel's Python source into typed loops. It knows no device and no cache.

`host` interprets the code around the grid loops, and `loops` translates each of them. Both are a
`Translator`: a partial evaluator whose parts are `statements`, `expressions`, `memory` and `calls`.
"""

from autotune.frontend.definition import Definition, Trace
from autotune.frontend.values import ArrayInfo

__all__ = ["ArrayInfo", "Definition", "Trace"]
