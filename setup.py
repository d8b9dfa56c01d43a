"""Builds the C core. Everything else about the package is in pyproject.toml."""

from glob import glob

import numpy
from setuptools import Extension, setup

core = Extension(
    "autotune._core",
    sources=sorted(glob("csrc/**/*.c", recursive=True)),
    depends=sorted(glob("csrc/**/*.h", recursive=True)),
    include_dirs=["csrc", numpy.get_include()],
    define_macros=[("_GNU_SOURCE", None)],
    libraries=["dl", "m", "pthread"],
    extra_compile_args=["-std=c11", "-O3", "-Wall", "-Wextra", "-fvisibility=hidden"],
)

setup(ext_modules=[core])
