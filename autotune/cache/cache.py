"""The cache as a kernel's call sees it: whatever is wrong on disk costs a warning, not the call."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from autotune.cache import formats
from autotune.cache.files import Files, make_folder, read_private, require_private, write
from autotune.cache.formats import Record

MAX_BYTES = 512 * 2**20
LOCK_PATIENCE_S = 600
"""How long to wait for another process's search, which may have been suspended."""
_ALIKE = 9 / 8  # the greatest ratio of two extents that are nearly equal

Sizes = tuple[int, ...]


class _Memory:
    """What this process remembers about one directory, however many Cache objects name it."""

    def __init__(self) -> None:
        self.unwritten: dict[tuple[str, Sizes], Record] = {}
        self.families: dict[str, str] = {}  # by key, which decides it
        self.warned = False
        self.headroom = 0  # bytes that may be written before the size is looked at again
        self.reset_locks()

    def reset_locks(self) -> None:
        self.mutex = threading.Lock()
        self.searches: dict[tuple[str, Sizes], threading.Lock] = {}


_memories: dict[Path, _Memory] = {}


def _after_fork() -> None:
    # The threads that held these locks do not exist in the child.
    for memory in _memories.values():
        memory.reset_locks()


os.register_at_fork(after_in_child=_after_fork)


class Cache:
    """Winners and binaries on disk, shared safely by threads and processes.

    `directory` defaults to the user's cache directory. Nothing is created until the first write.
    """

    def __init__(self, directory: str | Path | None = None, *, max_bytes: int = MAX_BYTES) -> None:
        self._given = directory
        self.max_bytes = max_bytes

    @cached_property
    def directory(self) -> Path:
        """Where the cache lies."""
        if self._given is not None:
            return Path(os.path.expanduser(self._given)).absolute()
        import platformdirs

        return platformdirs.user_cache_path("autotune")

    @cached_property
    def files(self) -> Files:
        """The files themselves, for commands that must fail rather than warn."""
        return Files(self.directory)

    @cached_property
    def _memory(self) -> _Memory:
        return _memories.setdefault(self.directory, _Memory())

    def winner(self, key: str, sizes: Sizes) -> Record | None:
        """The record of exactly this class of problem."""
        if record := self._memory.unwritten.get((key, sizes)):
            return record
        path = self.files.winner(key, sizes)
        with self._tolerating(f"read {path}"), suppress(FileNotFoundError):
            return self.files.read_record(key, sizes)
        return None

    def neighbour(self, key: str, sizes: Sizes, extents: Sizes) -> Record | None:
        """A record of nearly these extents, which a power of two has put in another class. The
        parts of a split array often lie on both sides of one."""
        for _, other in self._problems(key):
            if other != sizes and _are_close(sizes, other, lambda low, high: high <= low + 1):
                record = self.winner(key, other)
                theirs = (record and record.extents) or ()
                if _are_close(extents, theirs, lambda low, high: high <= _ALIKE * low):
                    return record
        return None

    def nearest(self, key: str, sizes: Sizes) -> Record | None:
        """The record with this key whose sizes are closest, of the same rank if there is one."""
        if record := self.winner(key, sizes):
            return record
        others = [found for _, found in self._problems(key)]
        for other in sorted(others, key=lambda other: _distance(sizes, other)):
            if record := self.winner(key, other):
                return record
        return None

    def relative(self, key: str, sizes: Sizes, family: str) -> Record | None:
        """The other record that says most about this problem: the nearest size with its key, or
        else the nearest of its family, which is from another device, compiler or objective."""
        others = [each for each in self._problems() if each != (key, sizes)]
        own = [each for each in others if each[0] == key]
        kin = own or [each for each in others if self._family_of(*each) == family]
        for other in sorted(kin, key=lambda other: _distance(sizes, other[1])):
            if record := self.winner(*other):
                return record
        return None

    def records(self) -> list[Record]:
        """Every record that can be read, ordered by key and sizes."""
        found = (self.winner(key, sizes) for key, sizes in self._problems())
        return [record for record in found if record]

    def store(self, record: Record) -> None:
        """Keep a record: on disk, or failing that in this process's memory."""
        path = self.files.winner(record.key, record.sizes)
        unwritten = self._memory.unwritten
        unwritten[record.key, record.sizes] = record
        with self._tolerating(f"write {path}"):
            self._write(path, formats.encode_record(record))
            unwritten.pop((record.key, record.sizes), None)

    def can_store(self) -> bool:
        """Whether a record could replace one that is on disk."""
        return os.access(self.files.winners, os.W_OK)

    @contextmanager
    def searching(self, key: str, sizes: Sizes) -> Iterator[None]:
        """Wait until no other thread or process searches this problem, and keep them waiting.

        This only saves work: the files are safe without it. Look for a winner again inside.
        """
        import fcntl

        import filelock

        path = self.files.lock(key, sizes)
        with self._memory.searches.setdefault((key, sizes), threading.Lock()), ExitStack() as held:
            with self._tolerating(f"lock {path}"):
                make_folder(path.parent)
                # This fails where flock is missing. There filelock would turn to a marker file,
                # which a killed holder leaves behind.
                with path.open("ab") as probe:
                    fcntl.flock(probe, fcntl.LOCK_UN)
                lock = filelock.FileLock(path, timeout=LOCK_PATIENCE_S)
                lock.acquire()
                held.callback(self._unlock, lock.release, path)
            yield

    def binary(self, digest: str) -> bytes | None:
        """The code stored under `digest`, if it is intact and no other user could write it."""
        path = self.files.binary(digest)
        with self._tolerating(f"read {path}"), suppress(FileNotFoundError):
            code = formats.decode_binary(digest, read_private(path))
            with suppress(OSError):  # a read-only cache still serves
                os.utime(path)
            return code
        return None

    def store_binary(self, digest: str, data: bytes) -> None:
        """Keep compiled code under `digest`."""
        path = self.files.binary(digest)
        with self._tolerating(f"write {path}"):
            make_folder(path.parent)
            require_private(path.parent, path.parent.stat())
            self._write(path, formats.encode_binary(digest, data))

    def _problems(self, key: str = "") -> list[tuple[str, Sizes]]:
        found = {problem for problem in self._memory.unwritten.copy() if key in ("", problem[0])}
        with self._tolerating(f"list {self.files.winners}"):
            found.update(self.files.problems(key))
        return sorted(found)

    def _family_of(self, key: str, sizes: Sizes) -> str | None:
        memory = self._memory
        if key not in memory.families:
            record = memory.unwritten.get((key, sizes))
            with suppress(OSError):  # a fault in another problem's record is not this call's
                if family := record.family if record else self.files.read_family(key, sizes):
                    memory.families[key] = family
        return memory.families.get(key)

    def _write(self, path: Path, data: bytes) -> None:
        # A scan leaves an eighth of the cap free, and the next is due when that has been written.
        memory, slack = self._memory, self.max_bytes // 8
        write([(path, data)])
        with memory.mutex:
            memory.headroom -= len(data)
            if scan := memory.headroom < 0:
                memory.headroom = slack
        if scan:
            with self._tolerating(f"trim {self.directory}"):
                self.files.trim(self.max_bytes - slack)

    def _unlock(self, release: Callable[[], None], path: Path) -> None:
        with self._tolerating(f"unlock {path}"):
            release()

    @contextmanager
    def _tolerating(self, action: str) -> Iterator[None]:
        """Leave the block on a fault of the cache, and warn if it is the directory's first."""
        try:
            yield
        except (OSError, ValueError) as error:
            memory = self._memory
            with memory.mutex:
                warned, memory.warned = memory.warned, True
            if not warned:
                cause = getattr(error, "strerror", None) or error
                warnings.warn(
                    f"autotune's cache could not {action}: {cause}. Results are not affected, but "
                    "kernels may be compiled and tuned again. If this goes on, set "
                    "AUTOTUNE_CACHE_DIR to a directory that you, and only you, can write to.",
                    stacklevel=1,
                )


def _are_close(one: Sizes, other: Sizes, is_close: Callable[[int, int], bool]) -> bool:
    pairs = map(sorted, zip(one, other, strict=False))
    return len(one) == len(other) and all(is_close(*pair) for pair in pairs)


def _distance(wanted: Sizes, other: Sizes) -> tuple[bool, int, int]:
    """Doublings axis by axis, or between ranks in the total. A tie goes to the larger problem."""
    if len(wanted) != len(other):
        return True, abs(sum(wanted) - sum(other)), -sum(other)
    return False, sum(abs(a - b) for a, b in zip(wanted, other, strict=True)), -sum(other)
