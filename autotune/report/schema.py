"""JSON to and from files. What is read is checked, and errors say where it is wrong."""

from __future__ import annotations

import json
import reprlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class FormatError(ValueError):
    """A file is damaged, or is not of the format expected."""


class NewerFormatError(FormatError):
    """A file was written by a later version of this package."""


class Kind(NamedTuple):
    """A set of JSON values, and what an error calls it."""

    name: str
    accepts: Callable[[Any], bool]

    def or_null(self) -> Kind:
        """This kind, or null, which a missing member also counts as."""
        return Kind(self.name, lambda value: value is None or self.accepts(value))

    def listed(self) -> Kind:
        """A list of this kind."""
        return Kind(
            f"a list, each item {self.name}",
            lambda value: type(value) is list and all(map(self.accepts, value)),
        )


TEXT = Kind("a string", lambda value: type(value) is str)
FLAG = Kind("true or false", lambda value: type(value) is bool)
INTEGER = Kind("an integer", lambda value: type(value) is int)
AMOUNT = Kind(
    "a finite number, not negative",
    lambda value: type(value) in (float, int) and 0 <= value <= sys.float_info.max,
)
LIST = Kind("a list", lambda value: type(value) is list)
OBJECT = Kind("an object", lambda value: type(value) is dict)


def one_of(*choices: str) -> Kind:
    """The kind that holds just these strings."""
    return Kind(" or ".join(map(repr, choices)), choices.__contains__)


def parse(data: bytes) -> Any:
    """The JSON document in `data`."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"expected JSON: {error}") from None


def dump(document: Any, indent: int | None = None) -> bytes:
    """A document as strict JSON. Raises ValueError for what JSON cannot hold."""
    separators = (",", ": " if indent else ":")
    text = json.dumps(
        document, indent=indent, separators=separators, allow_nan=False, default=_python_scalar
    )
    return text.encode() + b"\n"


def _python_scalar(value: Any) -> Any:
    import numpy as np

    if not isinstance(value, np.bool_ | np.integer | np.float16 | np.float32):
        raise ValueError(f"expected a value that JSON can hold, got {reprlib.repr(value)}")
    return value.item()


def check(value: Any, kind: Kind, where: str) -> Any:
    """`value`, if it is of that kind."""
    if not kind.accepts(value):
        came = "nothing" if value is None else reprlib.repr(value)
        raise FormatError(f"{where or 'the document'}: expected {kind.name}, got {came}")
    return value


def member(owner: Any, name: str, kind: Kind, where: str = "") -> Any:
    """The member `name` of the object `owner`, which lies at `where`, if it is of that kind."""
    value = check(owner, OBJECT, where).get(name)
    return value if kind.accepts(value) else check(value, kind, f"{where}.{name}".lstrip("."))


def check_version(found: int, known: int) -> None:
    """Refuse a format version other than the known one."""
    if found > known:
        raise NewerFormatError(
            f"format version {found} is newer than version {known}, which this autotune reads; "
            "upgrade kernel-autotune"
        )
    if found != known:
        raise FormatError(f"expected format version {known}, got {found}")
