"""The bytes of the cache's three formats: a winner's record, a binary, and an export."""

from __future__ import annotations

import hashlib
import math
import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from autotune.report import Report
from autotune.report.encoding import decode_report, encode_report
from autotune.report.schema import (
    AMOUNT,
    INTEGER,
    LIST,
    OBJECT,
    FormatError,
    Kind,
    check,
    check_version,
    dump,
    member,
    one_of,
    parse,
)

VERSION = 1
DIGEST = "[0-9a-f]{8,128}"
HEAD_BYTES = 384

_RECORD = "autotune-winner"
_EXPORT = "autotune-export"
_BINARY_MAGIC = b"autotune"
_BINARY_HEADER = struct.Struct("<8sI32s")  # magic, version, SHA-256

KEY = Kind(
    "a digest of 8 to 128 lower-case hex digits",
    lambda value: type(value) is str and re.fullmatch(DIGEST, value) is not None,
)
_BUCKET = Kind("an integer of at most 3 digits", lambda n: type(n) is int and abs(n) < 1000)
_SCALAR = Kind(
    "a finite number, a string, true, false or null",
    lambda value: math.isfinite(value) if type(value) is float else type(value) not in (list, dict),
)


class Starvation(NamedTuple):
    """Of a search whose budget ran out before it had compared even a few candidates."""

    budget: float
    ended: float
    """In seconds since the epoch."""


@dataclass(frozen=True)
class Record:
    """The search of one class of problem."""

    key: str
    """The hex digest of everything that makes the class, apart from its sizes."""
    sizes: tuple[int, ...]
    """The size buckets, as powers of two."""
    report: Report
    """The search of one loop. Its winner's configuration is the answer."""
    starved: Starvation | None = None
    family: str | None = None
    """Like the key, but without the device's model, the compiler and the objective."""
    extents: tuple[int, ...] | None = None
    """The sizes as they were, before rounding."""


def encode_record(record: Record) -> bytes:
    """The file of a record."""
    return _dump(_RECORD, _record_value(record))


def decode_record(data: bytes) -> Record:
    """The record in a file. Like the other readers, it raises FormatError."""
    return _record(_load(_RECORD, data), "record")


def family_in(head: bytes) -> str | None:
    """Of a record, from the first HEAD_BYTES of its file: far quicker than decoding it."""
    found = re.search(f'"family":"({DIGEST})"'.encode(), head)
    return found[1].decode() if found else None


def encode_export(records: Iterable[Record]) -> bytes:
    """The file that carries records to another machine, where they are final."""
    values = [_record_value(replace(record, starved=None)) for record in records]
    return _dump(_EXPORT, {"records": values})


def decode_export(data: bytes) -> list[Record]:
    """All the records of an export."""
    values = member(_load(_EXPORT, data), "records", LIST)
    return [_record(value, f"records[{index}]") for index, value in enumerate(values)]


def encode_binary(digest: str, code: bytes) -> bytes:
    """The file of a binary."""
    return _BINARY_HEADER.pack(_BINARY_MAGIC, VERSION, _checksum(digest, code)) + code


def decode_binary(digest: str, data: bytes) -> bytes:
    """The code in the file of the binary `digest`."""
    if len(data) < _BINARY_HEADER.size or not data.startswith(_BINARY_MAGIC):
        raise FormatError("its header is damaged")
    _, version, checksum = _BINARY_HEADER.unpack_from(data)
    check_version(version, VERSION)
    code = data[_BINARY_HEADER.size :]
    if checksum != _checksum(digest, code):
        raise FormatError("its checksum does not match")
    return code


def is_newer(data: bytes) -> bool:
    """Whether a later version of the package wrote this record or binary."""
    if data.startswith(_BINARY_MAGIC) and len(data) >= _BINARY_HEADER.size:
        return bool(_BINARY_HEADER.unpack_from(data)[1] > VERSION)
    try:
        return bool(member(parse(data), "version", INTEGER) > VERSION)
    except FormatError:
        return False


def _checksum(digest: str, code: bytes) -> bytes:
    # With the digest inside, a sound file under another binary's name does not pass.
    return hashlib.sha256(digest.encode() + code).digest()


def _dump(name: str, members: dict[str, Any]) -> bytes:
    return dump({"format": name, "version": VERSION, **members})


def _load(name: str, data: bytes) -> Any:
    document = parse(data)
    member(document, "format", one_of(name))
    check_version(member(document, "version", INTEGER), VERSION)
    return document


def _record_value(record: Record) -> dict[str, Any]:
    value = {
        "key": record.key,
        "family": record.family,  # within the file's head, for `family_in`
        "sizes": record.sizes,
        "extents": record.extents,
        "report": encode_report(record.report),
        "starved": record.starved and record.starved._asdict(),
    }
    return {name: each for name, each in value.items() if each is not None}


def _record(value: Any, where: str) -> Record:
    key = member(value, "key", KEY, where)
    sizes = member(value, "sizes", _BUCKET.listed(), where)
    report = decode_report(member(value, "report", OBJECT, where), f"{where}.report")
    if [winner.status for winner in report.winners] != ["ok"]:
        raise FormatError(f"{where}.report.winners: expected one winner, with the status 'ok'")
    for group, trials in (("winners", report.winners), ("trials", report.trials)):
        for index, trial in enumerate(trials):
            for name, setting in trial.config.items():
                if not _SCALAR.accepts(setting):
                    check(setting, _SCALAR, f"{where}.report.{group}[{index}].config[{name!r}]")
    starved = member(value, "starved", OBJECT.or_null(), where)
    if starved is not None:
        amounts = (member(starved, name, AMOUNT, f"{where}.starved") for name in Starvation._fields)
        starved = Starvation(*amounts)
    family = member(value, "family", KEY.or_null(), where)
    extents = member(value, "extents", INTEGER.listed().or_null(), where)
    return Record(key, tuple(sizes), report, starved, family, tuple(extents) if extents else None)
