"""The types of an OpenCL kernel's parameters.

The runtime tells only their names. For a name that is not built in, the source is compiled again
with a small kernel after it, which writes out what the compiler makes of that type.
"""

from __future__ import annotations

import json
import re
from contextlib import closing

import numpy as np

from autotune._core import Mirror
from autotune.cache.keys import canonical, digest
from autotune.errors import CompileError
from autotune.kernels.raw.signature import (
    LANES,
    MOST_MEMBERS,
    SCALARS,
    Compound,
    Parameter,
    itemsize,
)
from autotune.runtime import counters
from autotune.runtime.arrays import describe
from autotune.runtime.recipes import load_program, make_recipe
from autotune.runtime.steps import Binary, Candidate, Slot, Source, Step
from autotune.targets.builder import Builder

_BUILT_IN = {name: (dtype, 1) for name, dtype in SCALARS.items()} | {
    f"{name}{lanes if lanes > 1 else ''}": (dtype, lanes)
    for name, dtype in (LANES | {"half": "float16"}).items()
    for lanes in (1, 2, 3, 4, 8, 16)
}
_EXTENSIONS = {"float16": "cl_khr_fp16", "float64": "cl_khr_fp64"}
_OPAQUE = re.compile(r"void|sampler_t|image\w+_t")
_SPACE = re.compile(r"\b__(global|constant|local) ")

# Each member of a sample is set to -3, and the padding is zero. So its bytes show the members.
_MARKS = {
    dtype: np.array(-3, dtype).tobytes()
    for dtype in ("int64", "int32", "int16", "int8", "float64", "float32", "float16")
}
_MARK = re.compile(b"|".join(map(re.escape, _MARKS.values())))
_SAMPLE_BYTES = 32 * MOST_MEMBERS
_ANSWER = np.dtype([("numbers", "i4", 4), ("sample", "u1", _SAMPLE_BYTES)])


def declared(binary: Binary) -> list[Parameter]:
    """With no dtype for a name that is not built in."""
    parameters = []
    for line in binary.facts:
        space, qualifier, spelling, name = line.split("\t")
        is_pointer = spelling.endswith("*")
        is_const = is_pointer and (bool(qualifier) or space == "constant")
        spelling = "const " * is_const + spelling
        parameter = Parameter(spelling, None, 1, is_pointer, is_const, 0, space, name)
        parameters.append(_as_built_in(parameter, _base_of(parameter)))
    return parameters


def resolved(
    parameters: list[Parameter], source: Source, builder: Builder, *, has_unions: bool
) -> list[Parameter]:
    """A sample sets only the first member of a union, so members count only if there is none."""
    bases = (_base_of(each) for each in parameters if not each.dtype and each.space != "local")
    names = [name for name in dict.fromkeys(bases) if not _OPAQUE.fullmatch(name)]
    if not names:
        return parameters
    key = digest(canonical("types", builder.key(_with_probe(source, names))))
    if (stored := builder.cache.binary(key)) is None:
        stored = json.dumps(_ask(source, names, builder)).encode()
        builder.cache.store_binary(key, stored)
    answers = json.loads(stored)

    def resolve(parameter: Parameter) -> Parameter:
        if (base := _base_of(parameter)) not in answers:
            return parameter
        built_in, size, alignment, members = answers[base]
        if built_in:
            return _as_built_in(parameter, built_in)
        compound = Compound(size, () if has_unions else tuple(members))
        return parameter._replace(
            size=alignment if parameter.is_pointer else size, compound=compound
        )

    return list(map(resolve, parameters))


def _base_of(parameter: Parameter) -> str:
    return _SPACE.sub("", parameter.spelling.removeprefix("const ").removesuffix("*")).strip()


def _as_built_in(parameter: Parameter, name: str) -> Parameter:
    if name not in _BUILT_IN:
        return parameter
    dtype, lanes = _BUILT_IN[name]
    size = itemsize(dtype) * (4 if lanes == 3 else lanes)
    return parameter._replace(dtype=dtype, lanes=lanes, size=size)


def _ask(
    source: Source, names: list[str], builder: Builder
) -> dict[str, tuple[str, int, int, list[str]]]:
    """For each complete type: the built-in one that it is, its size, alignment and members."""
    counters.count("compiles")
    try:
        binary = builder.compiler.compile(_with_probe(source, names))
    except CompileError:
        alone = (_ask(source, [name], builder) for name in names if len(names) > 1)
        return {name: answer for each in alone for name, answer in each.items()}
    device, answers = builder.machine.device, np.zeros(len(names), _ANSWER)
    launch = Candidate(binary, Step((1, 1, 1), None, (Slot.pointer(0),), 1, in_place=False))
    recipe = make_recipe(device, [launch], [load_program(device, binary)])
    output = answers.view(np.uint8)
    with closing(Mirror(device, (describe(output, "types"),), 1)) as mirror:
        mirror.run(recipe, None, 0)
        mirror.download(0, 0, output)
    found = {}
    for name, numbers, sample in zip(names, answers["numbers"], answers["sample"], strict=True):
        number, size, alignment, is_whole = numbers.tolist()
        members = _members(sample[:size].tobytes()) if is_whole else []
        found[name] = ["", *_BUILT_IN][number], size, alignment, members
    return found


def _members(sample: bytes) -> list[str]:
    dtypes = {mark: dtype for dtype, mark in _MARKS.items()}
    return [] if any(_MARK.sub(b"", sample)) else [dtypes[each] for each in _MARK.findall(sample)]


def _declaration(type: str, name: str) -> str:
    """Not by `__typeof__`, which NVIDIA's compiler gives an address space."""
    element, bracket, extents = type.partition("[")
    return f"{element} {name}{bracket}{extents}"


def _with_probe(source: Source, names: list[str]) -> Source:
    matches = "".join(
        f"#ifdef {_EXTENSIONS.get(dtype, '__OPENCL_VERSION__')}\n"
        f"__builtin_types_compatible_p($type, {name}) ? {number} :\n#endif\n"
        for number, (name, (dtype, _)) in enumerate(_BUILT_IN.items(), 1)
        if "long long" not in name
    )
    # Initialisers that the type leaves over go to `$rest`. An enum is compatible with its
    # integer type, but not with another enum.
    samples = "".join(
        f"""typedef {_declaration(name, f"$type{at}")};
        __constant struct {{ $type{at} $value; char $rest[{MOST_MEMBERS + 1}]; }}
            $sample{at} = {{{"-3," * (MOST_MEMBERS + 1)}}};\n"""
        for at, name in enumerate(names)
    )
    answers = "".join(
        f"""{{
        typedef $type{at} $type;
        __global int* $numbers = (__global int*)($out + {at * _ANSWER.itemsize});
        $numbers[0] = __builtin_types_compatible_p($type, uint)
            && !__builtin_types_compatible_p($type, enum $enum) ? 0 :\n{matches}0;
        $numbers[1] = sizeof($type);
        $numbers[2] = __alignof__($type);
        $numbers[3] = $sample{at}.$rest[0] && sizeof($type) <= {_SAMPLE_BYTES};
        for (int $byte = 0; $byte < sizeof($type) && $byte < {_SAMPLE_BYTES}; $byte++)
            ((__global uchar*)($numbers + 4))[$byte] = ((__constant uchar*)&$sample{at})[$byte];
        }}\n"""
        for at in range(len(names))
    )
    enabled = "".join(
        f"#ifdef {each}\n#pragma OPENCL EXTENSION {each} : enable\n#endif\n"
        for each in _EXTENSIONS.values()
    )
    kernel = f"__kernel void $probe(__global uchar* $out) {{\n{answers}}}\n"
    probe = f"{enabled}enum $enum {{ $none }};\n{samples}{kernel}"
    return source._replace(
        text=source.text + probe.replace("$", "autotune_"),
        entry="autotune_probe",
        options=(*source.options, "-w"),
    )
