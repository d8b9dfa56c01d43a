"""A call that a framework has taken over. It swaps the leaves for others, and calls again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from autotune import _core
from autotune.frontend.forms import Form, Kind, Part
from autotune.kernels.base import Kernel


class Invocation(NamedTuple):
    kernel: Kernel
    form: Form | None
    leaves: tuple[Any, ...]

    @classmethod
    def of(cls, kernel: Kernel, arguments: tuple[Any, ...]) -> Invocation:
        """With a value for each parameter."""
        return cls(kernel, *kernel._take_apart(arguments))

    @property
    def paths(self) -> tuple[str, ...]:
        """Of the leaves, for messages."""
        return self.form.paths if self.form else tuple(self.kernel.__signature__.parameters)

    @property
    def arguments(self) -> tuple[Any, ...]:
        """One for each parameter."""
        if self.form is None:
            return self.leaves
        leaves = iter(self.leaves)
        return tuple(rebuilt(part, leaves) for part in self.form.parts)

    def with_leaves(self, leaves: Iterable[Any]) -> Invocation:
        return Invocation(self.kernel, self.form, tuple(leaves))

    def run(self) -> Any:
        return call(self.kernel, self.arguments)


def call(kernel: Kernel, arguments: tuple[Any, ...]) -> Any:
    """With a value for each parameter. A wrapper around the kernel has run already."""
    parameters = kernel.__signature__.parameters.values()
    named = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    count = len(arguments) - len(named)
    keywords = dict(zip(named, arguments[count:], strict=True))
    return _core.Launcher.__call__(kernel, *arguments[:count], **keywords)


def rebuilt(part: Part, leaves: Iterator[Any]) -> Any:
    """No constructor runs, since it might check or convert what it is given."""
    if part.kind is Kind.LEAF:
        return next(leaves)
    if part.kind is Kind.CONSTANT:
        return part.of
    readable = [each for each in part.members if each.kind is not Kind.UNREADABLE]
    members = [rebuilt(each, leaves) for each in readable]
    if part.kind is Kind.RECORDS:  # each field's leaf is the whole array
        return members[0]
    if part.kind is Kind.TUPLE:
        return tuple.__new__(part.of, members)
    named = {each.key: member for each, member in zip(readable, members, strict=True)}
    if part.kind is Kind.DICT:
        return named
    instance = object.__new__(part.of)
    for name, member in named.items():
        object.__setattr__(instance, name, member)
    if part.absent is not None:  # what hid an attribute of the class must go on hiding it
        hidden = (x for x in dir(part.of) if not (x.startswith("__") or x in part.absent))
        vars(instance).update(dict.fromkeys(set(hidden) - named.keys()))
    return instance
