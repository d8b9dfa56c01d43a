"""Draws grid loops with serial loops inside, and checks every way to run those against py_func."""

from __future__ import annotations

import random
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytest
from oracle import load, memories, noise, ordered, same_bits, twins
from warp_emulator import place_of, watch

import autotune as at
from autotune.analysis import layout

HALO = 2
_PARAMETERS = "a, b, u, v, start, order, data, index, table, flat, first, second, bins, m"
SCHEDULES = (
    *({"window": each} for each in (2, 4, 8, 32)),
    *({"segment": each} for each in (32, 64, 256)),
    *({"lanes": each} for each in (2, 4, 8, 32)),
    *({"shared_locals": 1}, {"window": 4, "shared_locals": 1}, {"unroll": 1}),
    {"window": 16, "carveout": 55},
)


class SerialLoops:
    """Each point has a row of a, b, u and v, and a stretch of data, index and flat. Values stay
    small enough for floats to be compared."""

    def __init__(self, seed: int) -> None:
        self.random = draw = random.Random(seed)
        self.dtype = draw.choice(["int32", "int64", "int16", "float32", "float64", "float64"])
        self.grid = draw.choice([(1,), (5,), (33,), (70,), (3, 13), (9, 4), (2, 3, 2, 3)])
        self.length = draw.choice([0, 1, 3, 8, 13, 37, 70])
        self.may_fault = draw.random() < 0.2
        self._at = ", ".join(f"i{axis}" for axis in range(len(self.grid)))
        self._is_plain = draw.random() < 0.45
        """Whether its loops only reduce and map, so that their passes can be shared."""
        self._lines = [
            f"row = {self._row()}",
            "s, t = a.dtype.type(1), table[0]",
            "most, count = table[1], 0",
            f"c = at.local(m + {2 * HALO}, a.dtype)",
        ]
        for _ in range(draw.randint(1, 3)):
            self._lines += draw.choice([[]] * 4 + [[f"if {self._test('row')}: continue"]])
            self._lines += self._wrapped(self._loop())
            self._lines += [f"first[{self._at}] += s"] * (draw.random() < 0.3)
        self._lines.append(f"second[{self._at}] = s + t + most + count % 100 + c[{HALO}]")

    @property
    def source(self) -> str:
        body = "".join(f"\n        {line}" for line in self._lines)
        head = f"def kernel({_PARAMETERS}):\n    kind = a.dtype.type\n"
        return f"{head}    for {self._at} in at.grid(first):{body}\n"

    def _row(self) -> str:
        row = "i0"
        for axis, extent in enumerate(self.grid[1:], 1):
            row = f"({row}) * {extent} + i{axis}"
        return self.random.choice([row, row, f"order[{row}]"])

    def _test(self, x: str) -> str:
        modulus = self.random.choice([2, 3, 7, 40])
        return f"{x} % {modulus} == {self.random.randrange(modulus)}"

    def _wrapped(self, lines: list[str]) -> list[str]:
        draw, inner = self.random, [f"    {line}" for line in lines]
        return draw.choice(
            [lines] * 5
            + [[f"if {self._test('row')}:", *inner]]
            + [[f"if {self._test('row')}:", "    t = table[2]", "else:", *inner]]
            + [["for _ in range(m % 3):", *inner], ["for _ in range(row % 3):", *inner]]
        )

    def _loop(self) -> list[str]:
        draw = self.random
        if is_ragged := draw.random() < 0.45:
            low, high = "start[row]", "start[row + 1]"
        else:
            low = draw.choice([f"{HALO}"] * 3 + [f"{HALO} + row % 5"])
            high = draw.choice([f"m + {HALO}"] * 3 + [f"m + {HALO} - row % 7"])
        if self.may_fault and draw.random() < 0.6:
            high += draw.choice([" + 3", " + row % 4 * 2", " + (row == 2) * 10**6"])
        bounds = draw.choice([f"{low}, {high}"] * 4 + [f"{high} - 1, {low} - 1, -1"] * 2)
        bounds = f"{low}, {high}, 2" if draw.random() < 0.05 else bounds
        self._target = draw.choice("uv")
        body = [self._statement(is_ragged) for _ in range(draw.randint(1, 4))]
        return [f"for k in range({bounds}):", *(f"    {line}" for line in body)]

    def _value(self, is_ragged: bool) -> str:
        draw, at_point = self.random, self._at
        shift = draw.choice(["", "", "", " - 1", " + 1", " - 2"])
        if is_ragged:
            choices = ["data[k]", "data[k]", "table[index[k]]", "data[k] * table[index[k]]"]
            return draw.choice([*choices, "data[k + 1]", f"data[k] * b[{at_point}, 0]"])
        own = f"{self._target}[{at_point}, k{'' if self._is_plain else shift}]"
        mirrored = f"b[{at_point}, m + {2 * HALO - 1} - k]" if not self.may_fault else "table[3]"
        local = f"c[k{'' if self._is_plain else shift}]"
        return draw.choice([*(f"{x}[{at_point}, k{shift}]" for x in "aab"), own, mirrored, local])

    def _statement(self, is_ragged: bool) -> str:
        draw, x, y = self.random, self._value(is_ragged), self._value(is_ragged)
        half = "// 2" if self.dtype.startswith("int") else "* kind(0.375)"
        target = (
            "flat[k]"
            if is_ragged
            else draw.choice([f"{self._target}[{self._at}, k]"] * 2 + ["c[k]"])
        )
        choices = [
            f"most = max(most, {x})",
            f"if {x} > {y}: count += 1",
            f"{target} = ({x} + {y}) {half}",
            f"if {x} > 0: {target} = {y}",
            f"bins[k % 5] += {x} > 0",
            *[f"s += {x} - {y}"] * 2 * (self.dtype.startswith("int") or not self._is_plain),
        ]
        if not self._is_plain:
            choices += [
                f"t = (t + {x}) {half}",
                f"t = (t - {x}) {half}; {target} = t",
                f"{target} = ({target} + t) {half}",
                f"if {self._test('(k + row)')}: break",
                f"if {self._test('(k + row)')}: continue",
            ]
        return draw.choice(choices)

    def arguments(self) -> list[Any]:
        draw, dtype, rows = random.Random(self.length), self.dtype, int(np.prod(self.grid))
        generator = np.random.default_rng(rows + self.length)
        lengths = generator.integers(0, self.length + 1, rows) * (generator.random(rows) < 0.8)
        lengths[generator.integers(rows)] *= self.random.choice([1, 1, 9])
        if self._is_plain and draw.random() < 0.5:  # a block takes these, the second in batches
            lengths[generator.integers(rows, size=2)] = 1100, 4700
        start = np.cumsum([HALO, *lengths]).astype(self.random.choice(["int32", "int64"]))
        size, table = start[-1] + 1, noise(9, dtype, 5)
        index = generator.integers(0, len(table), size).astype("int32")
        if self.may_fault and self.random.random() < 0.3:
            index[generator.integers(size)] = self.random.choice([len(table), 2**31 - 1])
        matrices = [self._matrix(self.random, seed) for seed in range(4)]
        data, flat = (noise(size, dtype, seed) for seed in (6, 7))
        results = [noise(self.grid, dtype, seed) for seed in (8, 9)]
        order = generator.permutation(rows)
        bins = np.zeros(5, draw.choice(["int32", "int64"]))
        return [*matrices, start, order, data, index, table, flat, *results, bins, self.length]

    def _matrix(self, draw: random.Random, seed: int) -> Any:
        shape, pad = (*self.grid, self.length + 2 * HALO), draw.choice([0, 0, 3])
        axes = [*range(len(shape))][::-1]
        if self.grid[-1] <= 5 and self.length % 2:  # a few threads' rows are interleaved
            axes[:2] = axes[1::-1]
        axes = draw.sample(axes, len(axes)) if draw.random() < 0.15 else axes
        whole = ordered((*shape[:-1], shape[-1] + pad), axes, self.dtype, seed)
        return whole[..., pad:][..., :: draw.choice([1, 1, 1, -1])]


class SerialLoopCheck:
    is_racy = is_refused = False

    def __init__(self, seed: int) -> None:
        self.loops = SerialLoops(seed)
        self.cases: list[object] = []
        self._is_wide = seed % 5 == 4

    def __str__(self) -> str:
        loops = self.loops
        return f"{loops.source}\n{loops.dtype}{loops.grid}, m={loops.length}\n{self.cases}"

    def configs(self, kernel: at.Kernel, arguments: list[Any]) -> list[Any]:
        """One of each kind that the loop can take."""
        found = {}
        for config in self.loops.random.sample(SCHEDULES, len(SCHEDULES)):
            if (kind := tuple(config)) not in found:
                taken = kernel.with_options(config=config).explain(*arguments)[0].config
                found |= {kind: config} if taken.keys() >= config.keys() else {}
        return [{"tile_x": 1}, *found.values()][:4]

    def run(self, device: str, folder: Path) -> None:
        """Some get the 64-bit indices of huge arrays."""
        with mock.patch.object(layout, "_FARTHEST", 0 if self._is_wide else layout._FARTHEST):
            self._run(device, folder)

    def _run(self, device: str, folder: Path) -> None:
        kernel = load(folder, self.loops.source).with_options(device=place_of(device), tune=False)
        arguments = self.loops.arguments()
        expected, first = twins(arguments), None
        try:
            with np.errstate(all="ignore"):
                kernel.py_func(*expected)
        except IndexError:
            return self._assert_faults(kernel, arguments)
        for config in self.configs(kernel, arguments):
            self.cases.append(config)
            got = watch(twins(arguments))
            kernel.with_options(config=config)(*got)
            at.synchronize()
            for a, b in zip(memories(got), memories(expected), strict=True):
                tolerance = 4096 * np.finfo(a.dtype).eps if a.dtype.kind == "f" else 0
                np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)
            assert same_bits(first := first or got, got), "two configurations give other bits"

    def _assert_faults(self, kernel: at.Kernel, arguments: list[Any]) -> None:
        try:
            configs = self.configs(kernel, arguments)
        except IndexError:  # the host has proved it
            return
        for config in configs:
            self.cases.append(config)
            with pytest.raises(IndexError):
                kernel.with_options(config=config)(*watch(twins(arguments)))
                at.synchronize()
