"""Runs one random program at several sizes: against NumPy, and fused against unfused."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import interpreter
import numpy as np
from oracle import load, same_bits
from random_programs import Program
from warp_emulator import place_of

import autotune as at

INTERPRETER = "interpreter"
"""In place of a device. It needs no compiler."""


class ProgramCheck:
    """The seed decides the program and its calls."""

    is_racy = is_refused = False

    def __init__(self, seed: int) -> None:
        self.program = Program(Random(seed))
        self.cases: list[tuple[dict[str, int], bool]] = []
        """Those begun so far: the sizes and scalars, and whether the data are whole numbers."""

    def __str__(self) -> str:
        return "\n".join((str(self.program), *(f"{x}, {is_whole=}" for x, is_whole in self.cases)))

    def run(self, device: str, folder: Path) -> None:
        program, kernel = self.program, load(folder, self.program.source)
        ways: list[Callable[..., Any]] = [
            Interpreted(kernel, "fused" if fuse else "alone")
            if device == INTERPRETER
            else kernel.with_options(device=place_of(device), fuse=fuse, tune=False)
            for fuse in (False, True)
        ]
        first, second = program.first_sizes, program.sizes(least=5)
        other_scalars = first | {"k": second["k"], "steps": second["steps"]}
        for sizes in (first, other_scalars, second, program.sizes(least=5), program.sizes()):
            self._against_numpy(ways, sizes)
        if not program.sums:
            self._against_each_other(ways, first)

    def _against_numpy(self, ways: list[Callable[..., Any]], sizes: dict[str, int]) -> None:
        self.cases.append((sizes, True))
        wanted, memories = self._outcome(self.program.in_numpy, sizes, is_whole=True)
        for way in ways:
            got, changed = self._outcome(way, sizes, is_whole=True)
            if isinstance(got, Exception) and not isinstance(wanted, Exception):
                # An array that is too short is refused at once, even on a path that is not taken.
                is_short = min(sizes[axis.size] for axis in self.program.full) < 5
                has_paths = " if " in self.program.source or " range(" in self.program.source
                if not (
                    is_short and has_paths and same_bits(changed, self.program.inputs(sizes)[1])
                ):
                    raise got
            elif isinstance(wanted, Exception):
                assert isinstance(got, Exception), f"NumPy raises {wanted!r}"
            else:
                interpreter.assert_same((got, changed), (wanted, memories))

    def _against_each_other(self, ways: list[Callable[..., Any]], sizes: dict[str, int]) -> None:
        self.cases.append((sizes, False))
        outcomes = [self._outcome(way, sizes, is_whole=False) for way in ways]
        if not all(isinstance(got, Exception) for got, _ in outcomes):
            alone, fused = ([*map(np.array, got), *memories] for got, memories in outcomes)
            assert same_bits(alone, fused), "fusion changes a bit"

    def _outcome(
        self, way: Callable[..., Any], sizes: dict[str, int], *, is_whole: bool
    ) -> tuple[Any, list[Any]]:
        arguments, memories = self.program.inputs(sizes, is_whole=is_whole)
        try:
            got = way(*arguments)
            at.synchronize()
        except (ValueError, IndexError) as error:
            got = error
        return got, memories


class Interpreted:
    """Reuses its plans as the launcher does, so that their guards are checked too."""

    def __init__(self, kernel: at.Kernel, way: str) -> None:
        self._kernel, self._way = kernel, way
        self._plans: list[tuple[Any, Any, list[Any]]] = []

    def __call__(self, *arguments: Any) -> Any:
        form, leaves = self._kernel._take_apart(arguments)
        paths, is_placed = form and form.paths, self._way != interpreter.WAYS[0]
        for program, its_paths, planned in self._plans:
            if paths == its_paths and _key(program, planned) == _key(program, leaves):
                machine = interpreter.Machine(program, leaves, is_placed=is_placed)
                if machine.guards_hold():
                    return machine.run()
        is_generic = any(np.shape(old[0]) != np.shape(leaves[0]) for *_, old in self._plans)
        _, program = interpreter.plan(
            self._kernel._description, leaves, self._way, is_generic=is_generic, form=form
        )
        self._plans.append((program, paths, list(leaves)))
        return interpreter.Machine(program, leaves, is_placed=is_placed).run()


def _key(program: Any, arguments: Any) -> object:
    arrays = [each for each in arguments if isinstance(each, np.ndarray)]
    layouts = [] if program.assumptions.is_generic else [(x.shape, x.strides) for x in arrays]
    overlaps = [np.may_share_memory(a, b) for a in arrays for b in arrays]
    return layouts, overlaps, [arguments[n] for n in sorted(program.assumptions.deciding)]
