"""NVRTC: finding one that suits the GPU and the driver, and compiling with it."""

from __future__ import annotations

import functools
import os
import sys
from contextlib import suppress
from pathlib import Path

from autotune import _core
from autotune.cache import Cache
from autotune.cache.keys import digest
from autotune.errors import CompileError, DeviceError
from autotune.runtime import forks
from autotune.runtime.devices import Machine
from autotune.runtime.steps import Binary, Source
from autotune.targets.cuda import logs

_OLDEST_CAPABILITY = {12: 50, 13: 75}  # that each major release of NVRTC compiles for
_NVRTC_PACKAGES = {12: "nvidia-cuda-nvrtc-cu12", 13: "nvidia-cuda-nvrtc"}
_nvrtc_lock = forks.Lock()


@functools.cache
def load_nvrtc(capability: int = 0) -> tuple[tuple[int, int], str]:
    """The version and the path of this process's NVRTC. The capability only words the advice."""
    from cuda import pathfinder

    try:
        with _nvrtc_lock, forks.held_off():
            path = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except pathfinder.DynamicLibNotFoundError:
        raise CompileError(f"NVRTC was not found: install it with {_install(capability)}") from None
    return _core.load_nvrtc(path), path


def _driver_major() -> int:
    try:
        return _core.cuda_version()[0]
    except DeviceError:
        return 0


def _major_for(capability: int) -> int:
    """The newest CUDA that suits both the driver and the GPU, as far as they are known."""
    return 12 if 0 < _driver_major() < 13 or 0 < capability < _OLDEST_CAPABILITY[13] else 13


def _install(capability: int) -> str:
    return f'pip install "kernel-autotune[cu{_major_for(capability)}]"'


def _check_capability(capability: int) -> None:
    (major, minor), path = load_nvrtc(capability)
    if capability in (known := _core.nvrtc_capabilities()):
        return
    if capability < min(_OLDEST_CAPABILITY.values()):
        remedy = "no NVRTC from version 12 on does; use OpenCL for such a GPU"
    elif capability < min(known):
        remedy = f"remove that NVRTC, and install an older one with {_install(capability)}"
    elif _major_for(capability) > major:
        remedy = f"install a newer one with {_install(capability)}"
    else:
        package = _NVRTC_PACKAGES[_major_for(capability)]
        remedy = f"install a newer one with pip install --upgrade {package}"
    raise CompileError(
        f"NVRTC {major}.{minor} ({path}) does not compile for sm_{capability}: {remedy}. "
        f"It knows {', '.join(f'sm_{each}' for each in known)}"
    )


class Nvrtc:
    """Finding and loading NVRTC takes longer than all else in a first call on a warm cache. So the
    cache notes which one this environment has, and it is loaded only to compile."""

    def __init__(self, machine: Machine, cache: Cache | None) -> None:
        self._machine, self._cache = machine, cache if machine.opened else None
        self.flavour = f"--gpu-architecture=sm_{machine.capability}"
        places = (sys.prefix, *map(os.environ.get, ("CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH")))
        self._note_key = digest("NVRTC", machine.capability, places)
        self._note = self._cache and self._cache.binary(self._note_key)
        self.version = self._noted_version() or "NVRTC {}.{}".format(*self._release)

    def _noted_version(self) -> str | None:
        with suppress(OSError, ValueError):
            version, path, stamp = os.fsdecode(self._note or b"").split("\0")
            if stamp == _stamp(path):
                return version
        return None

    @functools.cached_property
    def _release(self) -> tuple[int, int]:
        capability = self._machine.capability
        release, path = load_nvrtc(capability)
        version = "NVRTC {}.{}".format(*release)
        if self._machine.opened and release[0] > (driver := _core.cuda_version())[0]:
            raise DeviceError(
                f"{version} ({path}) is too new for this driver, which runs CUDA "
                f"{driver[0]}.{driver[1]}: update the driver, or remove that NVRTC and "
                f"install another with {_install(capability)}"
            )
        if self._machine.opened:  # for a mere architecture, a plan can do without code
            _check_capability(capability)
        if self._cache:
            note = os.fsencode("\0".join((version, path, _stamp(path))))
            if note != self._note:
                self._cache.store_binary(self._note_key, note)
        return release

    @staticmethod
    def options(*, fastmath: bool, divides_exactly: bool) -> tuple[str, ...]:
        return ("--minimal", *["--use_fast_math"] * fastmath, "--fmad=false")

    def compile(self, source: Source) -> Binary:
        """A user's source is tried as it stands, then without its host code, then with nvcc."""
        _check_capability(self._machine.capability)
        if not source.site.copies:
            return self._with_nvrtc(source)
        from autotune.targets.cuda.whole.for_nvrtc import launches_kernels, without_host_code

        _, library = load_nvrtc(self._machine.capability)
        try:
            if not ("<<<" in source.text and launches_kernels(source.text)):
                toolkit = _toolkit_folders(library) if "include" in source.text else ()
                site = source.site._replace(folders=(*source.site.folders, *toolkit))
                return self._with_nvrtc(source._replace(site=site))
        except CompileError as error:
            if logs.is_final(str(error)):
                raise
        try:
            with without_host_code(source, _toolkit_folders(library)) as device_code:
                return self._with_nvrtc(device_code)
        except CompileError as error:
            if logs.is_final(log := str(error)):
                raise
        return self._with_nvcc(source, log)

    def _with_nvrtc(self, source: Source) -> Binary:
        lacks = () if self._release >= (12, 4) else ("--minimal",)
        options = [self.flavour, *(option for option in source.options if option not in lacks)]
        if self._release >= (12, 9):  # its own cache would start the driver
            options.append("--no-cache")
        options += (f"--include-path={folder}" for folder in source.site.folders)
        names, headers = (source.entry, *source.questions), dict(source.site.headers)
        with forks.held_off():
            code, log, assembly, lowered = _core.compile(
                None,
                source.text,
                "kernel.cu",
                tuple(options),
                names,
                tuple(headers),
                tuple(headers.values()),
            )
        if not code:
            raise CompileError(source.site.locate(logs.without_echoes(log.strip())))
        entry, *answers = lowered.splitlines()
        return Binary(code, entry, tuple(answers), assembly)

    def _with_nvcc(self, source: Source, nvrtc_log: str) -> Binary:
        from autotune.targets.cuda.whole import nvcc

        if (program := nvcc.find()) is None:
            raise CompileError(logs.without_nvcc(nvrtc_log))
        try:
            binary = nvcc.compile_whole(program, source, self.flavour)
        except CompileError as error:
            log = source.site.locate(logs.without_echoes(str(error)))
            raise CompileError(logs.of_both(nvrtc_log, log)) from None
        if self._machine.opened and (major := nvcc.release(binary)) > _driver_major():
            raise CompileError(
                f"{nvrtc_log}\n\nnvcc takes this source, but {program} is of CUDA {major}, and "
                f"this driver runs CUDA {_driver_major()}: update it, or put an older nvcc on PATH"
            )
        return binary


def _toolkit_folders(library: str) -> tuple[str, ...]:
    """For the NVRTC at this path, whose own release's go first. PyTorch may have loaded that of
    CUDA 12's wheels, which refuses the headers of a later CUDA."""
    from cuda import pathfinder

    wheel = Path(library).parent.parent
    beside = ("cuda_runtime", "cuda_cccl", "cuda_nvcc") * (wheel.name == "cuda_nvrtc")
    own = filter(Path.is_dir, (wheel.parent / name / "include" for name in beside))
    found = map(pathfinder.find_nvidia_header_directory, ("cudart", "cccl", "nvcc", "curand"))
    folders = *map(str, own), *found
    return tuple(dict.fromkeys(filter(None, folders)))


def _stamp(path: str) -> str:
    """Changes with the library, and with a driver that might be too old for it."""
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns} {_driver_major()}"
