"""The compiler in an OpenCL driver."""

from __future__ import annotations

import os
import re
from contextlib import ExitStack

from autotune import _core
from autotune.cache import Cache
from autotune.errors import CompileError
from autotune.runtime.devices import Machine
from autotune.runtime.forks import temporary_folder
from autotune.runtime.steps import Binary, Source


class OpenCLCompiler:
    def __init__(self, machine: Machine, cache: Cache | None) -> None:
        self._device = machine.device
        self.version = f"OpenCL {self._device.driver}"
        self.flavour = machine.model

    @staticmethod
    def options(*, fastmath: bool, divides_exactly: bool) -> tuple[str, ...]:
        return ("-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * divides_exactly)

    def compile(self, source: Source) -> Binary:
        with ExitStack() as opened:
            folders = list(source.site.folders)
            if source.site.headers:  # clBuildProgram takes none from memory
                folders.append(opened.enter_context(temporary_folder()))
                for name, text in source.site.headers:
                    with open(os.path.join(folders[-1], name), "w", encoding="utf-8") as header:
                        header.write(text)
            aliases = {_alias(each, opened): each for each in folders}
            includes = (f"-I {alias}" for alias in aliases)
            options = " ".join(("-cl-kernel-arg-info", *source.options, *includes))
            code, log, _, parameters = _core.compile(
                self._device, source.text, "", (options,), (source.entry,), (), ()
            )
        if not code:
            for name, text in source.site.headers:
                log = _heeding_lines(log, text, f"{[*aliases][-1]}/{name}")
            for alias, folder in aliases.items():
                log = log.replace(f"{alias}/", f"{folder}/")
            raise CompileError(source.site.locate(_heeding_lines(log.strip(), source.text)))
        return Binary(code, source.entry, tuple(parameters.splitlines()))


def _heeding_lines(log: str, text: str, file: str = "<kernel>") -> str:
    """NVIDIA's OpenCL ignores #line, and counts through the whole text."""
    lines = text.split("\n")

    def place(found: re.Match[str]) -> str:
        for distance, line in enumerate(reversed(lines[: int(found[1]) - 1])):
            if mark := re.fullmatch(r'#line (\d+) "(.*)"', line):
                return f"{mark[2]}:{int(mark[1]) + distance}"
        return found[0]

    return re.sub(rf"{re.escape(file)}:(\d+)", place, log)


def _alias(folder: str, opened: ExitStack) -> str:
    """OpenCL takes its options as one string, and drivers disagree on how to quote a path in it."""
    if re.fullmatch(r"[\w/.+-]+", folder):
        return folder
    descriptor = os.open(folder, os.O_PATH)
    opened.callback(os.close, descriptor)
    return f"/proc/self/fd/{descriptor}"
