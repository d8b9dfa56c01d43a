"""Draws solvers with time loops, and checks that every way to march one gives the same bits."""

from __future__ import annotations

import random
from pathlib import Path
from typing import Any

import numpy as np
from oracle import load, memories, noise, twins
from warp_emulator import place_of

import autotune as at

MOST_STEPS = 20
_DTYPES = (*["float32"] * 6, *["float64"] * 3, "float16", "complex64", "int32")
_WIDTHS = (9, 12, 16, 37, 70, 132, 200, 262)  # the last are several strips


class TimeLoop:
    """Its fields are f0, f1 and so on. Every statement keeps their values about as large."""

    def __init__(self, seed: int) -> None:
        self.random = draw = random.Random(seed)
        self.ndim = ndim = draw.choice((1, 2, 2, 2, 3, 3))
        self.order = draw.sample(range(ndim), ndim) if draw.random() < 0.5 else [*range(ndim)]
        """Slowest first."""
        sizes = [*[draw.randint(9, 40), draw.randint(9, 22)][: ndim - 1], draw.choice(_WIDTHS)]
        self.shape = tuple(sizes[self.order.index(axis)] for axis in range(ndim))
        self.dtype, self.is_odd = draw.choice(_DTYPES), draw.random() < 0.25
        self.fields = [f"f{n}" for n in range(draw.randint(1, 3))]
        self.ending = draw.choice(("none", "none", "rotate", "rotate", "anew"))
        self._readable = [*self.fields, "c"]
        self._body: list[str] = []
        self._stencil()
        for _ in range(draw.randint(0, 4)):
            kinds = [self._stencil, self._temporary, self._edge, self._edge, self._source]
            draw.choice(kinds + [self._spoiler] * (draw.random() < 0.1))()
        self._end()

    @property
    def source(self) -> str:
        names, draw = ", ".join(self.fields), random.Random(len(self._body))
        passes = draw.choice(("steps", "steps", "1, steps + 1", "2 * steps - 1, 0, -2"))
        lines = [f"{''.join(f'n{axis}, ' for axis in range(self.ndim))}= f0.shape", "clock = 0.0"]
        loop = [f"for t in range({passes}):", *(f"    {line}" for line in self._body)]
        if draw.random() < 0.2:  # the count then changes within a call
            outer = "for steps in range(steps // 2, steps + 1, max(steps - steps // 2, 1)):"
            loop = [outer, *(f"    {line}" for line in loop)]
        lines += [*loop, f"return {names}, clock"]
        body = "".join(f"\n    {line}" for line in lines)
        return f"def kernel({names}, c, wide, row, series, k, steps):{body}\n"

    def arguments(self, growth: int = 0) -> list[Any]:
        """All but the steps."""
        shape = tuple(n + growth * (1 + axis) for axis, n in enumerate(self.shape))
        draw, wide = random.Random(self.shape[0]), tuple(n + 2 for n in shape)
        is_rotated = self.ending == "rotate"
        oddity = draw.randrange(4) if self.is_odd else None
        arrays = [
            self._array(shape, n, oddity if is_rotated or draw.random() < 0.5 else None)
            for n in range(len(self.fields) + 1)
        ]
        others = (shape[-1:], (2 * MOST_STEPS + 2,))
        arrays += [self._array(wide, 7, None), *(noise(x, self.dtype, 9) for x in others)]
        return [*arrays, 3 if self.dtype == "int32" else 0.75]

    def _array(self, shape: tuple[int, ...], seed: int, oddity: int | None) -> Any:
        """Oddities: padded rows, a step along the fastest axis, and either end reversed."""
        stored = [shape[axis] for axis in self.order]
        more = {0: 5, 1: stored[-1]}.get(oddity or 0, 0) * (oddity is not None)
        array = noise((*stored[:-1], stored[-1] + more), self.dtype, seed)
        cuts = {0: np.s_[..., 1:-4], 1: np.s_[..., ::2], 2: np.s_[::-1], 3: np.s_[..., ::-1]}
        return array[cuts.get(oddity, ...)].transpose(np.argsort(self.order))

    # Expressions.

    def _shift(self, reach: list[tuple[int, int]]) -> list[int]:
        shift = [self.random.randint(-low, high) for low, high in reach]
        if self.random.random() < 0.5:  # along one axis, as in a star
            kept = self.random.randrange(self.ndim)
            return [x * (axis == kept) for axis, x in enumerate(shift)]
        return shift

    def _reach(self) -> list[tuple[int, int]]:
        radius = self.random.choice((1, 1, 1, 2, 3))
        sides = (0, *[radius] * 3)
        return [(self.random.choice(sides), self.random.choice(sides)) for _ in self.shape]

    def _mean(self, terms: list[str]) -> str:
        if self.dtype == "int32":
            return f"({' + '.join(terms)}) % 1009"
        form, count = self.random.randrange(4), len(terms)
        if form == 0:
            return f"({' + '.join(terms)}) / {count + 0.3}"
        if form == 1:
            return f"({' - '.join(terms)}) * k / {count}"
        return " + ".join(f"{self.random.uniform(0.5, 1) / count:.3f} * {x}" for x in terms)

    @staticmethod
    def _slices(reach: list[tuple[int, int]], shift: list[int], more: int = 0) -> str:
        ends = zip(reach, shift, strict=False)
        return ", ".join(
            f"{low + x + more or ''}:{x - high - more or ''}" for (low, high), x in ends
        )

    def _sliced(self, reach: list[tuple[int, int]]) -> str:
        draw, terms = self.random, []
        for _ in range(draw.randint(2, 5)):
            terms.append(
                f"{draw.choice(self._readable)}[{self._slices(reach, self._shift(reach))}]"
            )
        if draw.random() < 0.2:
            terms.append(f"wide[{self._slices(reach, self._shift(reach), 1)}]")
        if draw.random() < 0.2:
            terms.append(f"row[{self._slices(reach[-1:], [0])}]")
        return self._mean(terms)

    def _rolled(self) -> str:
        draw = self.random
        rolls = [(draw.choice(self._readable), draw.randint(-2, 2)) for _ in range(3)]
        return self._mean([f"np.roll({x}, {n}, {draw.randrange(self.ndim)})" for x, n in rolls])

    # Statements.

    def _stencil(self) -> None:
        draw, reach = self.random, self._reach()
        target, kind = draw.choice(self.fields), draw.randrange(5)
        if kind == 0:
            self._body.append(f"{target}[...] = {self._rolled()}")
        elif kind < 3:
            self._body.append(f"{target}[{self._slices(reach, [0] * 3)}] = {self._sliced(reach)}")
        else:
            self._grid(target, reach, wraps=kind == 3)

    def _grid(self, target: str, reach: list[tuple[int, int]], *, wraps: bool) -> None:
        draw, axes = self.random, range(self.ndim)
        rings = [wraps and draw.random() < 0.7 for _ in axes]
        forms = [draw.choice(("({0}) % n{1}",) * 2 + ("min(max({0}, 0), n{1} - 1)",)) for _ in axes]
        ranges = (
            f"n{n}" if rings[n] else f"range({reach[n][0]}, n{n} - {reach[n][1]})" for n in axes
        )
        point = ", ".join(f"i{n}" for n in axes)

        def element() -> str:
            name = draw.choice([each for each in self._readable if each != target])
            moved = (f"i{n} + {x}" for n, x in enumerate(self._shift(reach)))
            wrapped = (forms[n].format(x, n) if rings[n] else x for n, x in enumerate(moved))
            return f"{name}[{', '.join(wrapped)}]"

        own = f"{target}[{point}]"
        terms = [element() for _ in range(draw.randint(1, 4))] + [own] * (draw.random() < 0.3)
        lines = [f"{own} = {self._mean(terms)}"]
        if draw.random() < 0.2:
            lines = self._long_branch(own, terms)
        if draw.random() < 0.25:
            lines = [f"if (i0 + i{self.ndim - 1} + t) % 3:", *(f"    {x}" for x in lines)]
        if draw.random() < 0.25 and self.dtype not in ("int32", "float16"):
            lines += [f"{own} *= 0.5", f"{own} += 0.25 * {element()}"]
        self._body += [
            f"for {point} in at.grid({', '.join(ranges)}):",
            *(f"    {x}" for x in lines),
        ]

    def _long_branch(self, own: str, terms: list[str]) -> list[str]:
        """Unless its axis is the fastest, a row of a tile takes it as one."""
        draw, name = self.random, f"v{len(self._body)}"

        def side() -> list[str]:
            means = (self._mean([name, draw.choice(terms)]) for _ in range(draw.randint(8, 24)))
            return [f"    {name} = {x}" for x in means]

        test = f"if i{draw.randrange(self.ndim)} {draw.choice(('% 3', '> 4', '* k < 3'))}:"
        return [f"{name} = {terms[0]}", test, *side(), "else:", *side(), f"{own} = {name}"]

    def _temporary(self) -> None:
        draw, name = self.random, f"w{len(self._body)}"
        reach, kind = self._reach(), draw.randrange(4)
        if kind == 0:  # smaller than the fields, and used at once
            inner = [(draw.randint(0, 1), draw.randint(0, 1)) for _ in reach]
            whole = [(a + c, b + d) for (a, b), (c, d) in zip(reach, inner, strict=True)]
            terms = [f"{name}[{self._slices(inner, self._shift(inner))}]" for _ in range(3)]
            target = f"{draw.choice(self.fields)}[{self._slices(whole, [0] * 3)}]"
            self._body += [f"{name} = {self._sliced(reach)}", f"{target} = {self._mean(terms)}"]
            return
        if kind == 1:
            filled = f"{name}[{self._slices(reach, [0] * 3)}] = {self._sliced(reach)}"
            self._body += [f"{name} = np.zeros_like(f0)", filled]
        else:
            value = self._rolled() if kind == 2 else f"{draw.choice(self.fields)}.copy(order='K')"
            self._body.append(f"{name} = {value}")
        self._readable += [name] * 2
        self._stencil()

    def _edge(self) -> None:
        draw, axis = self.random, self.random.randrange(self.ndim)
        to, near, far = draw.choice(((0, 1, -2), (-1, -2, 1), (1, 2, -1)))

        def face(name: str, place: int) -> str:
            return (
                f"{name}[{', '.join(str(place) if n == axis else ':' for n in range(self.ndim))}]"
            )

        name = draw.choice(self.fields)
        values = (
            "0",
            "series[t]",
            face(name, near),
            face(name, far),
            face(draw.choice(self.fields), near),
        )
        self._body.append(f"{face(name, to)} = {draw.choice(values)}")

    def _source(self) -> None:
        draw = self.random
        place = [str(draw.randrange(n)) for n in self.shape]
        place[0] = draw.choice((place[0], "n0 // 2", "t % 7"))
        amounts = ["series[t]", "k"] + ["0.1 * np.sin(clock)"] * (self.dtype != "int32")
        line = f"{draw.choice(self.fields)}[{', '.join(place)}] += {draw.choice(amounts)}"
        guarded = ["if t % 4 < 3:", f"    {line}"] if draw.random() < 0.3 else [line]
        self._body += [*guarded, "clock += 0.25"]

    def _spoiler(self) -> None:
        """What no march can take."""
        name = self.random.choice(self.fields)
        self._body.append(self.random.choice((f"{name}[...] = {name}[::-1]", f"{name}[::2] = 0")))

    def _end(self) -> None:
        fields, names = self.fields, ", ".join(self.fields)
        if self.ending == "rotate" and len(fields) > 1:
            self._body.append(f"{names} = {', '.join(fields[1:] + fields[:1])}")
        elif self.ending == "anew":  # stores to the arrays from before the loop would rule it out
            self._body = [f"{name} = {name} + 0" for name in fields] + self._body
            self._body.append(f"{names} = {', '.join([*fields[1:], self._rolled()])}")

    # Ways to run it.

    def config(self, device: str, *, has_steps: bool) -> dict[str, int]:
        draw = self.random
        config = {"chunk": draw.choice((3, 7, 16, 64)), "ahead": draw.randint(0, 2)}
        config |= {"steps": draw.choice((1, 2, 3, 3, 4, 5))} if has_steps else {}
        if device == "cpu":
            return config | {"tile_x": draw.choice((8, 32, 512)), "tile_y": draw.choice((3, 8))}
        tile = {"tile_x": draw.choice((1, 2, 4, 4, 8)), "tile_y": draw.choice((1, 2, 3))}
        if self.ndim == 3:
            tile["tile_x"] = min(tile["tile_x"], 4)
        return (
            config | tile | {"block_x": draw.choice((32, 32, 64)), "block_y": draw.choice((4, 8))}
        )


class TimeLoopCheck:
    is_racy = False

    def __init__(self, seed: int) -> None:
        self.loop = TimeLoop(seed)
        self.cases: list[object] = []
        self.is_refused = False
        """Whether its passes cannot be fused."""

    def __str__(self) -> str:
        loop = self.loop
        return f"{loop.source}\n{loop.dtype}{loop.shape}, order {loop.order}\n{self.cases}"

    def run(self, device: str, folder: Path) -> None:
        loop, draw = self.loop, self.loop.random
        kernel = load(folder, loop.source).with_options(device=place_of(device), tune=False)
        alone, arguments = kernel.with_options(fuse=False), loop.arguments()
        with np.errstate(all="ignore"):
            wanted = kernel.py_func(*twins(arguments), 2)
        tolerance = 0.05 if loop.dtype == "float16" else 1e-4
        for got, expected in zip(alone(*twins(arguments), 2), wanted, strict=True):
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
        for has_steps in (True, True, False)[: 2 if device == "cpu" else 3]:
            marching = kernel.with_options(config=loop.config(device, has_steps=has_steps))
            try:
                plans = marching.explain(*arguments, MOST_STEPS)
            except ValueError as error:
                assert "halo of a strip" in str(error) or "shared memory" in str(error)
                continue
            if not any("chunk" in each.config for each in plans):
                self.is_refused |= has_steps
                continue
            for steps in (draw.randint(2, 6), draw.randint(7, MOST_STEPS)):
                self.cases.append((marching._settings["config"], steps))
                assert_same_bits(marching, alone, *arguments, steps)
            # From the second shape on, a plan is made to serve others too.
            for growth in (16, 4, 32, 5)[: 4 * (draw.random() < 0.2)]:
                self.cases.append((marching._settings["config"], steps, growth))
                assert_same_bits(marching, alone, *loop.arguments(growth), steps)


def assert_same_bits(kernel: at.Kernel, reference: at.Kernel, *arguments: Any) -> None:
    """In the results, and in all the memory of the arguments."""
    ours, theirs = twins(arguments), twins(arguments)
    results = [kernel(*ours), reference(*theirs)]
    got, wanted = (
        [*memories(given), *(made if isinstance(made, tuple) else [0 if made is None else made])]
        for given, made in zip((ours, theirs), results, strict=True)
    )
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(
            *(np.frombuffer(np.asarray(x).tobytes(), "u1") for x in (a, b))
        )
