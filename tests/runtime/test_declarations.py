"""What we declare of CUDA, NVRTC, OpenCL and XLA, held against their own headers."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import IN_CI

CSRC = Path(__file__).parents[2] / "csrc"
APIS = {
    "CUDA": ("cuda.h", "backend/cuda_api.h"),
    "NVRTC": ("nvrtc.h", "compile/nvrtc_api.h"),
    "OPENCL": ("CL/cl_ext.h", "backend/opencl_api.h"),
}
MACROS = """
#define SAME_TYPE(result, name, parameters) \\
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result parameters), #name);
#define SAME_VALUE(name, value) _Static_assert(name == (value), #name);
#define SAME_SIZE(name) _Static_assert(sizeof(name) == sizeof(our_##name), #name);
"""


def folder_of(header):
    wheels = [each for path in sys.path for each in Path(path).glob("nvidia/*/include")]
    for folder in (*wheels, Path("/usr/local/cuda/include"), Path("/usr/include")):
        if (folder / header).exists():
            return folder
    return (pytest.fail if IN_CI else pytest.skip)(f"{header} is not installed")


def complaints(api, ours):
    """After the real header, ours uses its types; our own stand-ins must have their sizes."""
    header = APIS[api][0]
    lines = [f"#include <{header}>", ours, MACROS, f"AT_{api}_FUNCTIONS(SAME_TYPE)"]
    lines += [f"AT_{api}_CONSTANTS(SAME_VALUE)"] * (f"AT_{api}_CONSTANTS" in ours)
    name = r"\b(?:CU|cl_|nvrtc)\w+"
    for typedef in re.findall(r"^typedef [^(\n]*;", ours, re.MULTILINE):
        lines.append(re.sub(name, r"our_\g<0>", typedef))
        lines += [f"SAME_SIZE({each})" for each in re.findall(name, typedef)]
    options = ["-fsyntax-only", "-DCL_TARGET_OPENCL_VERSION=120", f"-I{folder_of(header)}"]
    command = ["cc", *options, "-x", "c", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    return done.stderr if done.returncode else ""


def declarations(api):
    return (CSRC / APIS[api][1]).read_text()


@pytest.mark.parametrize("api", APIS)
def test_our_declarations_agree_with_the_header(api):
    assert complaints(api, declarations(api)) == ""


@pytest.mark.parametrize(
    ("api", "right", "wrong", "named"),
    [
        ("CUDA", "NOT_FOUND, 500", "NOT_FOUND, 501", "CUDA_ERROR_NOT_FOUND"),
        ("CUDA", "unsigned long long CUdeviceptr", "unsigned CUdeviceptr", "CUdeviceptr"),
        ("NVRTC", "(int *, int *)", "(int *, long *)", "nvrtcVersion"),
        ("OPENCL", "(cl_kernel, cl_uint, size_t, const void *)", "(cl_kernel)", "clSetKernelArg"),
    ],
)
def test_a_wrong_declaration_would_be_noticed(api, right, wrong, named):
    assert f'"{named}"' in complaints(api, declarations(api).replace(right, wrong))


def test_we_load_the_symbols_that_the_header_would_link_to():
    """cuda.h renames functions whose ABI changed; the old symbol still loads, and misbehaves."""
    command = ["cc", "-E", "-dM", folder_of("cuda.h") / "cuda.h"]
    macros = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    renamed = set(re.findall(r"^#define (cu\w+) ", macros, re.MULTILINE))
    ours = set(re.findall(r"X\(CUresult, (\w+)", declarations("CUDA")))
    assert "cuMemAlloc" in renamed
    # Its second version has the same parameters, and needs a driver for CUDA 12.8.
    assert ours & renamed <= {"cuEventElapsedTime"}


def xla_complaints(jax, ours):
    """Ours has names of its own. Each member must lie where its namesake does, and be as large."""
    lines = ['#include "xla/ffi/api/c_api.h"', ours]
    same = '_Static_assert(({0}) == ({1}), "{2}");'
    for body, name in re.findall(r"typedef struct \{(.*?)\} xla_(\w+);", ours, re.DOTALL):
        theirs = "__typeof__(*((XLA_FFI_CallFrame *)0)->extension_start)"
        theirs = theirs if name == "Extension" else f"XLA_FFI_{name}"
        for member in re.findall(r"(\w+)(?:\)\(.*\)|\[\d+\])?;", body):
            for fact in ("offsetof({}, {})", "sizeof((({} *)0)->{})") * ("unused" not in member):
                both = (fact.format(each, member) for each in (f"xla_{name}", theirs))
                lines.append(same.format(*both, f"{name}.{member}"))
    lines += ["#define SAME(name, value) _Static_assert(XLA_FFI_##name == (value), #name);"]
    lines += ["AT_XLA_CONSTANTS(SAME) AT_XLA_DTYPES(SAME)"]
    lines += [same.format("AT_XLA_MAJOR", "XLA_FFI_API_MAJOR", "major")]
    lines += [same.format("AT_XLA_MINOR <= XLA_FFI_API_MINOR", 1, "minor")]
    command = ["cc", "-fsyntax-only", f"-I{jax.ffi.include_dir()}", "-x", "c", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    return done.stderr if done.returncode else ""


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("", "", ""),
        ("unused_2[4]", "unused_2[3]", "Api.XLA_FFI_DeviceMemory_Allocate"),
        ("int64_t rank", "int rank", "Buffer.rank"),
        ("BF16, 16", "BF16, 17", "DataType_BF16"),
    ],
)
def test_only_our_declarations_of_xla_agree_with_its_header(jax, right, wrong, named):
    ours = (CSRC / "xla/ffi_api.h").read_text()
    found = xla_complaints(jax, ours.replace(right, wrong))
    assert f'failed: "{named}"' in found if named else found == ""
