"""Loads binaries, and strings their launches into the recipes that the core replays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from autotune import _core
from autotune.runtime.scripts import in_sequence
from autotune.runtime.steps import Binary, Candidate

# Never unloaded: a captured graph may replay any launch, at any time.
_resident: dict[tuple[_core.Device, Binary], _core.Program] = {}


def load_program(device: _core.Device, binary: Binary) -> _core.Program:
    return _core.Program(device, binary.code, binary.entry, binary.carveout)


def resident_program(device: _core.Device, binary: Binary) -> _core.Program:
    if program := _resident.get((device, binary)):
        return program
    return _resident.setdefault((device, binary), load_program(device, binary))


def make_recipe(
    device: _core.Device,
    launches: Sequence[Candidate],
    programs: Iterable[_core.Program] | None = None,
    **settings: Any,
) -> _core.Recipe:
    """The launches in order. One that comes again as the same object is parsed once.

    `programs` gives one for each distinct launch, in place of the resident ones.
    """
    distinct = {id(launch): launch for launch in launches}
    numbers = {identity: number for number, identity in enumerate(distinct)}
    programs = programs or (resident_program(device, each.binary) for each in distinct.values())
    steps = tuple(zip(programs, (each.step for each in distinct.values()), strict=True))
    return _core.Recipe(
        device, steps, in_sequence(numbers[id(each)] for each in launches), **settings
    )
