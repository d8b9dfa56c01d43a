"""CUDA with host code and standard headers: NVRTC first, and then nvcc."""

import re
import warnings

import numpy as np
import pytest
from dialects import floats
from fake_cuda import with_fake_driver

import autotune as at
from autotune.targets.cuda.whole import nvcc

PUT = "__global__ void put(float* x) { *x = VALUE; }\n"
ONLY_NVCC = "#include <linux/limits.h>\n"


def put(x):
    return at.Launch(grid=1, block=1, args=(x,))


def ptx_of(source, function=put, **keywords):
    return at.cuda(source, device="sm_90", **keywords)(function).explain(floats(1))[0].ptx


def stores(ptx, value):
    bits = int(np.float32(value).view("i"))
    return bool(re.search(rf"\b({bits}|0f{bits:08X})\b", ptx))


@pytest.fixture
def no_nvcc(nvrtc, monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)


@pytest.fixture(params=["no_nvcc", "has_nvcc"])
def head(request):
    """A first line that leads to NVRTC without the host code, or to nvcc."""
    request.getfixturevalue(request.param)
    return ONLY_NVCC if request.param == "has_nvcc" else "#include <stdio.h>\n"


LIBRARY = """
#include <algorithm>
#include <array>
#include <cfloat>
#include <climits>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
using namespace std;
#ifndef M_PI
#define M_PI 3
#endif
#if !defined(__linux__) || !defined(__NVCC__) || __GNUC__ < 5 || INT_MAX < 1 << 30
#error another branch than under nvcc
#elif __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ || !(defined(__x86_64__) || defined(__aarch64__))
#error another machine
#endif
#define HAS_TYPE(e, T) static_assert(is_same<decltype(e), T>::value, #e)
__global__ void put(float* x) {
    HAS_TYPE(std::sqrt(*x), float); HAS_TYPE(sqrt(*x), float); HAS_TYPE(std::sqrt(2), double);
    HAS_TYPE(atan2(*x, 1), double); HAS_TYPE(std::fmax(*x, 0.0), double);
    HAS_TYPE(std::abs(*x), float); HAS_TYPE(std::abs(1), int); HAS_TYPE(pow(*x, *x), float);
    HAS_TYPE(pow(*x, 2.0), double); HAS_TYPE(std::pow(2, 2), double);
    HAS_TYPE(INFINITY, float); HAS_TYPE(std::abs(std::complex<float>()), float);
    static_assert(M_PI == 3.14159265358979323846 && offsetof(int2, y) == 4 && sizeof(uint) == 4);
    static_assert(numeric_limits<std::uint16_t>::max() == UINT16_MAX && FLT_MAX < INFINITY);
    static_assert(FLT_MAX == numeric_limits<float>::max() && DBL_EPSILON == 0x1p-52);
    static_assert(FLT_MIN == 0x1p-126 && FLT_MIN_EXP == -125 && DBL_MANT_DIG == 53);
    std::array<float, 2> pair = {std::min(3.f, 4.f), std::clamp(9.f, 0.f, 2.f)};
    *x = pair[0] * 100 + pair[1];
}
"""


def test_the_standard_library_means_what_it_does_under_nvcc(head):
    assert stores(ptx_of(head + LIBRARY), 302)


TELLING_HOST_CODE = """
#include <vector>
__device__ float table[3];
namespace inner { float table[4]; __device__ int length() { return sizeof table / 4; } }

struct Sized { int size() const { return 1; } };
template <class T, class = void> struct has_size { enum { value = 0 }; };
template <class T> struct has_size<T, decltype((void)&T::size)> { enum { value = 10 }; };

#define GCC_VERSION (__GNUC__ * 100)
#if GCC_VERSION > 400 && __SIZEOF_POINTER__ == 8 && defined(__SIZEOF_INT128__)
#define VALUE (inner::length() + has_size<Sized>::value + 100)
#endif
"""


def test_host_code_counts_where_its_absence_would_be_no_error(head):
    assert stores(ptx_of(head + TELLING_HOST_CODE + PUT), 114)


def test_a_programs_data_file_is_no_header(no_nvcc, tmp_path, spent):
    source = f'#include <vector>\n#define INPUT "{tmp_path}/input"\n#define VALUE 3\n{PUT}'
    for data in (b"\0\1", b"\2\0"):
        (tmp_path / "input").write_bytes(data)
        assert stores(ptx_of(source), 3)
    assert spent().compiles == 1


def test_errors_keep_the_file_and_the_line(head, tmp_path):
    (tmp_path / "part.cuh").write_text("void host() {\n}\n__device__ int f() { return oops; }\n")
    (path := tmp_path / "put.cu").write_text(f'{head}int main() {{\n}}\n#include "part.cuh"\n{PUT}')
    with pytest.raises(at.CompileError) as caught:
        ptx_of(path, params={"A": [1]})
    assert f'{tmp_path}/part.cuh(3): error: identifier "oops"' in str(caught.value)
    assert f'{path}(5): error: identifier "VALUE"' in str(caught.value)
    with pytest.raises(at.CompileError, match=r"does not suit the source.*missing"):
        ptx_of(head, name="missing")


def test_parameters_are_kept_from_the_toolkits_headers_everywhere(head, tmp_path):
    (tmp_path / "own.h").write_text("#include <cuda_fp16.h>\n#include <math_constants.h>\n")
    source = f'{head}#include "own.h"\n#define VALUE (width * CUDART_PI_F * T)\n{PUT}'
    params = {"width": [3], "CUDART_PI_F": [5], "T": [7]}
    assert stores(ptx_of(source, params=params, include_dirs=tmp_path), 105)


def test_flags_for_either_compiler(head, tmp_path):
    (folder := tmp_path / "a $(touch b) `c`").mkdir()
    (folder / "own.h").write_text("#define OWN 2\n")
    text = '-DTEXT="$(touch b), `c`"'
    options = ["-O3", "-Xcompiler", "-Wall", "--std=c++17", text, "-D", "is=10", f"-I{folder}"]
    source = f"{head}#include <own.h>\n#define VALUE OWN * is * sizeof(TEXT)\n{PUT}"
    assert stores(ptx_of(source, options=options), 2 * 10 * 16)


def test_types_and_constants_are_known(head):
    source = f"""{head}namespace {{ struct Pair {{ int i; float f; }}; }}
        static __constant__ double gain[2];
        template <class T> static __global__ void put(T* x, Pair p) {{ *x = p.f * gain[1]; }}"""

    def ptx(pair, gain):
        def put(x):
            return at.Launch(grid=1, block=1, args=(x, pair), constants={"gain": gain})

        return ptx_of(source, put, name="put<float>")

    pair = np.zeros(1, "i4,f4")[0]
    assert "autotune_answer" not in ptx(pair, (1, 2))
    with pytest.raises(TypeError, match=r"expected the fields \{int32, float32"):
        ptx(np.zeros(1, "f4,f4")[0], (1, 2))
    with pytest.raises(ValueError, match="at most 16 bytes"):
        ptx(pair, (1, 2, 3))


def test_a_symbol_that_the_host_code_fills_warns(head):
    source = f"""{head}namespace own {{ __device__ float gain = 1, other; }}
        #define VALUE own::gain
        {PUT} void set(float x) {{
            cudaMemcpyToSymbol(own::gain, &x, 4); cudaMemcpyToSymbol(own::other, &x, 4); }}"""
    with pytest.warns(UserWarning, match="host code fills 'own::gain'") as caught:
        ptx_of(source)
    assert len(caught) == 1

    def put(x):
        return at.Launch(grid=1, block=1, args=(x,), constants={"own::gain": 2})

    with warnings.catch_warnings(action="error"):
        ptx_of(source, put)


@with_fake_driver
def test_both_compilers_binaries_are_launched(driver):
    for head in ["#include <stdio.h>\n", *[ONLY_NVCC] * bool(nvcc.find())]:
        kernel = at.cuda(head + PUT, options="-DVALUE=1")(put)
        kernel(x := driver.array(1))
        assert driver.log()[-1].subject == x.address


def test_without_nvcc_the_error_says_so(no_nvcc):
    with pytest.raises(at.CompileError, match=r"(?s)linux/limits\.h.*nvcc, but there is none"):
        ptx_of(ONLY_NVCC + PUT)


@pytest.mark.parametrize("host", ["float VALUE = 1;", "float f();\n#define VALUE f()\n"])
def test_a_kernel_cannot_use_the_hosts_names(no_nvcc, host):
    with pytest.raises(at.CompileError, match="is undefined"):
        ptx_of(host + PUT)


def test_a_flag_may_make_all_code_the_devices(no_nvcc):
    source = "#include <stdio.h>\nint f(int) { return 7; } __device__ int f(double) { return 8; }\n"
    assert stores(ptx_of(source + PUT, options=["-default-device", "-DVALUE=f(1)"]), 7)


def test_a_bad_value_costs_no_run_of_nvcc(nvrtc, monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: pytest.fail("nvcc was looked for"))
    with pytest.raises(at.CompileError, match="static assertion"):
        ptx_of(f"int main() {{}} static_assert(VALUE > 1); {PUT}", params={"VALUE": [1]})


def test_nvcc_gets_no_flag_that_its_shell_would_run(has_nvcc, tmp_path):
    with pytest.raises(at.CompileError, match="no flag that a shell might act on"):
        ptx_of(ONLY_NVCC + PUT, options=["-DVALUE=1", f"-Xcompiler=$(touch {tmp_path}/ran)"])
    assert not (tmp_path / "ran").exists()
