"""Raw kernels: files, headers and macros; and what NVRTC tells of a kernel."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from conftest import require
from dialects import PRELUDES, floats

import autotune as at
from autotune.targets.opencl.compiler import _heeding_lines

PUT = "KERNEL put(GLOBAL float* x) { *x = VALUE; }\n"


def put(x):
    return at.Launch(grid=1, block=1, args=(x,))


def result_of(kernel):
    x = floats(1)
    kernel(x)
    return x[0]


@pytest.fixture(params=["opencl", "cuda"])
def compile_only(request):
    """Compiles a kernel for an array. That needs no GPU."""
    platform = request.param
    require("nvrtc" if platform == "cuda" else platform)

    def explain(source, **keywords):
        device = "sm_90" if platform == "cuda" else platform
        decorate = getattr(at, platform)([PRELUDES[platform], source], device=device, **keywords)
        return decorate(put).explain(floats(1))[0]

    return explain


def test_files_as_editors_save_them(raw, tmp_path):
    folder = tmp_path / "my kernels"
    (folder / "parts").mkdir(parents=True)
    text = '// größe → π\n#include "parts/outer.h"\n' + PUT
    (folder / "put.src").write_text(text, "utf-8-sig", newline="\r\n")
    (folder / "parts/outer.h").write_text('// é\n#include "inner.h"\n', "utf-8-sig", newline="\r\n")
    for value in (3, 4):
        (folder / "parts/inner.h").write_text(f"// größe\n#define VALUE {value}\n", "latin-1")
        assert result_of(raw(folder / "put.src")(put)) == value


def test_a_warm_kernel_notices_an_edit(raw, tmp_path):
    source, header = tmp_path / "put.src", tmp_path / "value.h"
    source.write_text('#include "value.h"\n' + PUT)
    header.write_text("#define VALUE 3\n")
    kernel = raw(source)(put)
    assert result_of(kernel) == 3
    header.write_text("#define VALUE 4\n")
    assert result_of(kernel) == 4
    source.write_text("#define VALUE 5\n" + PUT)
    assert result_of(kernel) == 5
    source.unlink()
    assert result_of(kernel) == 5


def test_a_nul_byte_is_named_with_its_line(compile_only, tmp_path):
    (wide := tmp_path / "wide.h").write_text("int unused;\n", "utf-16")
    with pytest.raises(at.CompileError, match=r"wide\.h, line 1: .* NUL .* UTF-8"):
        compile_only(wide)
    with pytest.raises(at.CompileError, match=r"line 2: .* NUL"):
        compile_only(PUT + "char end = '\0';")
    on_windows = f'#ifdef _WIN32\n#include "{wide}"\n#endif\n'
    host_code = "#ifdef __CUDACC__\n#include <vector>\n#endif\n"
    assert "put" in compile_only(on_windows + host_code + PUT, params={"VALUE": [1]}).source


def test_headers_are_found_and_watched(compile_only, tmp_path, spent):
    for value, compiles in ((1, 1), (1, 0), (2, 1)):
        (tmp_path / "outer.h").write_text('#include "marked.h"\n')
        (tmp_path / "marked.h").write_text('#pragma once\n#include "value.h"\n', "utf-8-sig")
        (tmp_path / "value.h").write_text(f"// größe\n#define VALUE {value}\n", "latin-1")
        compile_only("#include <outer.h>\n" + PUT, include_dirs=tmp_path)
        assert spent().compiles == compiles


def test_errors_point_at_the_users_line(compile_only, tmp_path):
    path = tmp_path / "broken.src"
    path.write_text("\n\n" + PUT, "utf-8-sig", newline="\r\n")
    with pytest.raises(at.CompileError, match=rf"{path}\D3\D[^\n]*VALUE"):
        compile_only(path, params={"A": [1], "B": [2]})
    line = Path(__file__).read_text().splitlines().index("        oops; }") + 1
    with pytest.raises(at.CompileError, match=rf"test_raw_source\.py\D{line}\D[^\n]*oops"):
        compile_only("""KERNEL put(GLOBAL float* x) {
        oops; }
        """)
    with pytest.raises(at.CompileError, match=r"name.*missing.{0,20}$"):
        compile_only(PUT, name="missing", options="-DVALUE=1")


@pytest.mark.parametrize("value", ["1\n#error injected", "1 \\", "1 /*"])
def test_macros_stay_on_their_line(compile_only, value):
    with pytest.raises(ValueError, match="macro VALUE: expected one line"):
        compile_only(PUT, params={"VALUE": [value]})


# It compiles only if the parameter holds, so CUDA needs no GPU to show it.
HOLDS = "\n#if VALUE != 32\n#error overridden\n#endif\n"
OVERRIDES = [
    "#define VALUE 16",
    "  #  define\tVALUE (4 * \\\n 4) /* two\n lines */",
    "/* a\n b */ # /* c */ define \\\n VALUE 16",
    "#ifndef VALUE\n#define VALUE 16\n#endif",
    "#ifndef kernel_tuner\n#define VALUE 16\n#endif",
    "#if VALUE > 64\n#undef VALUE\n#define VALUE 64\n#endif",
    "#define VALUES 2\n#if VALUES != 2\n#error renamed\n#endif",
]


def test_a_parameter_beats_the_source(compile_only):
    source = HOLDS.join([*OVERRIDES, PUT])
    compile_only(source + "#undef VALUE" + HOLDS, params={"VALUE": [32]}, options="-DVALUE=8")


@pytest.mark.parametrize("way", ["quoted", "absolute", "macro", "parameter"])
def test_a_parameter_beats_a_header(compile_only, tmp_path, way):
    (parts := tmp_path / "my parts").mkdir()
    (tmp_path / "inner.h").write_text("#error the neighbour comes first\n")
    (parts / "outer.h").write_text('#pragma once\n#include "inner.h"\n#include "plain.h"\n')
    (parts / "inner.h").write_text(f'#include "outer.h"\n#define VALUE 16{HOLDS}struct Once {{}};')
    (parts / "plain.h").write_text("#define PLAIN 1\n")
    directive = {
        "quoted": '#include "my parts/outer.h"\n',
        "absolute": f'#include "{parts}/outer.h"\n',
        "macro": "#define NAME <my parts/outer.h>\n#include NAME\n",
        "parameter": "#include HEADER\n",
    }[way]
    params = {"VALUE": [32], "HEADER": ['"my parts/outer.h"']}
    source = 2 * directive + PUT.replace("VALUE", "PLAIN") + HOLDS
    compile_only(source, params=params, include_dirs=tmp_path)


def test_a_header_in_the_working_directory_counts(compile_only, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = '#include "here.h"\n' + PUT + HOLDS
    (tmp_path / "here.h").write_text("#define VALUE 16\n")
    compile_only(source, params={"VALUE": [32]})
    (tmp_path / "here.h").write_text("#error edited\n")
    with pytest.raises(at.CompileError, match="edited"):
        compile_only(source, params={"VALUE": [32]})


def test_a_parameter_that_is_undefined_to_be_redefined_is_an_error(compile_only, tmp_path):
    (path := tmp_path / "clamp.h").write_text(
        "#if VALUE > 8\n#undef VALUE\n#define VALUE 8\n#endif\n"
    )
    for source in ('#include "clamp.h"\n' + PUT, path):
        with pytest.raises(at.CompileError, match=rf"{path}\D2\D.*cannot be redefined: VALUE"):
            compile_only(source, params={"VALUE": [32]}, include_dirs=tmp_path)


def test_launch_defines_and_parameters_reach_the_results(raw, tmp_path):
    (tmp_path / "sizes.h").write_text("#define TILE 16\n#define AREA (TILE * ROWS)\n")
    source = '#include "sizes.h"\n#define ROWS 1\n' + PUT.replace("VALUE", "AREA")

    @raw(source, params={"TILE": [8, 32]}, include_dirs=tmp_path)
    def put(x):
        return at.Launch(grid=1, block=1, args=(x,), defines={"ROWS": 3})

    assert [result_of(put.with_options(config={"TILE": each})) for each in (8, 32)] == [24, 96]


TEMPLATES = """
#include <cuda_fp16.h> // it has a `width`
/*
#include <cuda_bf16.h>
*/
template <class T, unsigned int BLOCK = 2> struct Half { // }
    T a, b;
    __device__ Half() : a{BLOCK}, b{1} { static_assert(BLOCK == 64, "}"); }
};
template <int BLOCK> __global__ void put(float* x);
static_assert(BLOCK == 128, "the macro is back");
template <int BLOCK, int OTHER = width> __global__ void put2(float* x) {
#ifndef __CUDACC_RTC__
#include <stdio.h>
#endif
    *x = Half<float, BLOCK / 2>().a + OTHER * width; MORE
}
"""


def test_a_parameter_may_share_its_name_with_a_templates_or_the_toolkits(nvrtc, tmp_path):
    def explain(more):
        (path := tmp_path / "put.cu").write_text(TEMPLATES.replace("MORE", more))
        params = {"BLOCK": [128], "width": [3]}
        kernel = at.cuda(path, name="put2<BLOCK>", params=params, device="sm_90")(put)
        return kernel.explain(floats(1))[0]

    assert str(np.float32(64 + 9).view("i")) in explain("").ptx
    with pytest.raises(at.CompileError, match=r"put\.cu\(16\).*oops"):
        explain("oops;")
    with pytest.raises(at.CompileError, match=r"put\.cu\(12\)"):
        explain("\n#if BLOCK > 4\n#endif")


def test_a_toolkit_header_gets_its_own_settings(nvrtc):
    source = "#include <cuda_fp16.h>\n__global__ void put(float* x) { *x = __half(*x); }"
    kernel = at.cuda(source, params={"__CUDA_NO_HALF_CONVERSIONS__": [1]}, device="sm_90")(put)
    with pytest.raises(at.CompileError, match="constructor"):
        kernel.explain(floats(1))


def test_defines_follow_the_arguments(raw):
    @raw("KERNEL count(GLOBAL T* x) { *x = N * SIGN; }", options=["-DSIGN=-1"])
    def count(x):
        return at.Launch(grid=1, block=1, args=(x,), defines={"T": x.dtype, "N": x.size})

    for x in (np.zeros(3, np.int16), np.zeros(5), np.zeros(6)):
        count(x)
        assert x[0] == -x.size


def test_bad_declarations():
    with pytest.raises(ValueError, match=r"Path\('put.cu'\)"):
        at.cuda("put.cu")(put)
    with pytest.raises(TypeError, match="SOURCE"):
        at.cuda(put)
    with pytest.raises(TypeError, match="no option 'parms'"):
        at.cuda(PUT, parms={})


SCRIPT = """
from pathlib import Path
import numpy as np
import autotune as at


@at.opencl(Path(__file__).with_name("put.cl"), params={"A": [1, 2, 3]}, where=lambda A: A < 3)
def put(x):
    return at.Launch(grid=1, block=1, args=(x,))

x = np.zeros(1, "f")
put(x)
print(x[0], *at.stats())
"""


def test_a_moved_script_needs_no_main_guard_and_hits_the_cache(opencl, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(at.__file__).parents[1]))
    outputs = []
    for number, name in enumerate(("here", "there")):
        folder = tmp_path / name
        folder.mkdir()
        (folder / "value.h").write_text("#define VALUE 7\n")
        (folder / "put.cl").write_text(PRELUDES["opencl"] + '#include "value.h"\n' + PUT)
        (script := folder / f"{name}.py").write_text("\n" * number + SCRIPT)
        outputs.append(subprocess.check_output([sys.executable, script], text=True).strip())
    assert outputs == ["7.0 2 1 2 0", "7.0 0 0 0 1"]


SCALE = """
#include <cuda_fp16.h>
namespace maths {
template <class Item> __global__ void __launch_bounds__(64)
scale(const Item* __restrict__ x, Item* y, Item factor, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * factor;
}
}
"""


def scale(x, y, factor):
    return at.Launch(threads=x.size, args=(x, y, factor, x.size))


def test_signatures_need_no_gpu(nvrtc):
    kernel = at.cuda(SCALE, name="maths::scale<__half>", device="sm_90")(scale)
    x = floats(1000).astype(np.float16)
    (plan,) = kernel.explain(x, x, 2)
    assert (plan.block, plan.grid) == ((64, 1, 1), (16, 1, 1))
    assert "mul.f16" in plan.ptx
    with pytest.raises(TypeError, match=r"argument 'y'.*__half\*.*float16, got one of float32"):
        kernel.explain(x, floats(1000), 2)
    with pytest.raises(OverflowError, match="argument 'factor'"):
        kernel.explain(x, x, 1e6)


@pytest.mark.parametrize(("name", "dtype"), [("float", "f4"), ("__half", "f2")])
def test_templates_halves_and_launch_bounds(cuda, name, dtype):
    kernel = at.cuda(SCALE, name=f"maths::scale<{name}>")(scale)
    x, y = floats(1 << 17).astype(dtype), np.zeros(1 << 17, dtype)
    for factor in (2.0, 4.0):
        kernel(x, y, factor)
        assert np.array_equal(y, x * factor)
    assert {trial.status for trial in kernel.reports[0].trials} == {"ok"}


WEIGH = """
struct Range { int first; float shift; };
__constant__ float weights[2][2];
__constant__ int known[2] = {1, 2};
__constant__ float for_another;
namespace settings { __constant__ double gain; }
__global__ void another(float* x) { *x = for_another; }
__global__ void weigh(float* x, Range range) {
    int i = range.first + threadIdx.x;
    x[i] = weights[i / 2][i % 2] * settings::gain * known[i % 2] + range.shift;
}
"""
RANGE = np.array((1, 0.5), "i4,f4")[()]


def weigh(x, w, gain=None, span=RANGE):
    constants = {"weights": w} | ({"settings::gain": gain} if gain else {})
    return at.Launch(grid=1, block=3, args=(x, span), constants=constants)


def test_constants_are_checked(nvrtc):
    kernel, x = at.cuda(WEIGH, device="sm_90")(weigh), floats(4)
    with warnings.catch_warnings(action="error"):
        kernel.explain(x, x, 2)
    with pytest.warns(UserWarning, match="gain.* has no value") as caught:
        kernel.explain(x, x)
    assert [each.filename for each in caught] == [__file__]
    with pytest.raises(TypeError, match=r"argument 'w'.*float32, got one of float64"):
        kernel.explain(x, np.zeros(2), 2)
    with pytest.raises(ValueError, match=r"argument 'w'.*at most 16 bytes, got 20"):
        kernel.explain(x, floats(5), 2)
    with pytest.raises(TypeError, match="expected 8 bytes, got 4"):
        kernel.explain(x, x, 2, np.int32(1))


def test_constants_are_filled_at_each_call(cupy):
    kernel = at.cuda(WEIGH)(weigh)
    for outer, inner in ((np, np), (cupy, np), (cupy, cupy)):
        for level in (1, 2):
            x = outer.zeros(4, "f")
            kernel(x, inner.full((2, 2), level, "f"), 3)
            assert x.tolist() == [0, 6 * level + 0.5, 3 * level + 0.5, 6 * level + 0.5]


def test_a_log_that_ignores_line_directives_is_put_right():
    text = '#define A 1\n#line 1 "first"\nok\n#line 7 "second"\nok\nbad\n'
    log = "<kernel>:6:2: error; <kernel>:3:1: note; <kernel>:1:9: macro"
    expected = "second:8:2: error; first:1:1: note; <kernel>:1:9: macro"
    assert _heeding_lines(log, text) == expected
