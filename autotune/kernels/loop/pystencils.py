"""A kernel that stands in for pystencils' own: for what `create_kernel` gives, and for what that
compiles to."""

from __future__ import annotations

import dataclasses
import inspect
from functools import cached_property
from typing import Any, Self

import pystencils as ps
from pystencils.codegen import Parameter
from pystencils.codegen.properties import FieldBasePtr
from pystencils.jit import KernelWrapper
from pystencils.types import PsPointerType

from autotune.frontend.pystencils import AssignmentsDefinition
from autotune.kernels.loop.kernel import LoopKernel
from autotune.runtime.options import check

_THEIRS = frozenset(inspect.signature(ps.CreateKernelConfig).parameters)


@KernelWrapper.register
class AssignmentsKernel(LoopKernel):
    _description: AssignmentsDefinition
    _ignores_keywords = True  # a data handling passes every array that it has to every kernel

    def compile(self) -> Self:
        return self

    @property
    def kernel(self) -> Self:
        return self

    ast = kernel

    @property
    def name(self) -> str:
        return self.__name__

    @property
    def target(self) -> Any:
        """Tells a data handling whether to pass its arrays on the host, or those on the GPU."""
        return self._description.written.target

    @property
    def parameters(self) -> tuple[Any, ...]:
        """A boundary handling reads them at each call, to find the fields that it must pass."""
        return self._parameters

    def get_fields(self) -> set[Any]:
        return {array.field for array in self._description.written.arrays}

    def get_c_code(self) -> str:
        """For `ps.inspect`. It is the loop in Python, since any C depends on a call's arrays."""
        return self._description.written.text

    get_ir_code = get_c_code

    @cached_property
    def _parameters(self) -> tuple[Any, ...]:
        written = self._description.written
        fields = {array.field: array.dtype for array in written.arrays}
        pointers = (_pointer(field, dtype) for field, dtype in fields.items())
        return *pointers, *(Parameter(*each) for each in written.symbols.items())


def _pointer(field: Any, dtype: str | None) -> Any:
    is_open = isinstance(field.dtype, ps.DynamicType)
    element = ps.create_type(dtype or ps.DEFAULTS.numeric_dtype) if is_open else field.dtype
    name = ps.DEFAULTS.field_pointer_name(field.name)
    return Parameter(name, PsPointerType(element), [FieldBasePtr(field)])


def create_kernel(assignments: Any, config: Any, keywords: dict[str, Any]) -> AssignmentsKernel:
    """`config` and each keyword are either pystencils' or an option of ours."""
    ours = {name: value for name, value in keywords.items() if name not in _THEIRS}
    if not isinstance(config, ps.CreateKernelConfig):
        ours["config"], config = config, ps.CreateKernelConfig()
    config = dataclasses.replace(config, **{x: keywords[x] for x in keywords.keys() & _THEIRS})
    settings, definition = check(ours), AssignmentsDefinition(assignments, config)
    return AssignmentsKernel(config.function_name or "assignments", definition, settings)
