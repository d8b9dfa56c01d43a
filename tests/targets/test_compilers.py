"""C compilers that lack a flag, and the headers that come with NVRTC."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from plain_kernels import fresh, increment

import autotune as at
from autotune.runtime import devices
from autotune.runtime.steps import Source
from autotune.targets.cpu.compiler import SystemCompiler
from autotune.targets.cuda import compiler


@pytest.fixture
def refusing(tmp_path, monkeypatch):
    """Sets a compiler that refuses these flags, and gives the file that logs what it accepts."""

    def install(*flags):
        compiler, log = tmp_path / "cc", tmp_path / "log"
        tests = "".join(f'case " $* " in *" {each} "*) exit 1;; esac\n' for each in flags)
        compiler.write_text(f'#!/bin/sh\n{tests}echo "$@" >>"{log}"\nexec cc "$@"\n')
        compiler.chmod(0o700)
        monkeypatch.setenv("CC", str(compiler))
        return log

    return install


@pytest.mark.parametrize(
    ("refused", "kept"),
    [
        (["-march=native"], {"-fopenmp-simd", "-pipe"}),
        (["-march=native", "-mcpu=native", "-pipe"], {"-fopenmp-simd"}),
        (["-fopenmp-simd"], {"-march=native", "-pipe"}),
    ],
)
def test_a_compiler_gets_the_flags_that_it_takes(refusing, refused, kept):
    log, x = refusing(*refused), np.zeros(8)
    fresh(increment)(x)
    assert_array_equal(x, 1)
    assert kept <= set(log.read_text().splitlines()[-1].split())


def test_a_bad_source_is_blamed_and_costs_no_flag(refusing):
    log = refusing()
    with pytest.raises(at.CompileError, match="nonsense"):
        SystemCompiler(devices.choose({}, "cpu"), None).compile(Source("#error nonsense", "entry"))
    fresh(increment)(np.zeros(8))
    assert "-march=native -fopenmp-simd" in log.read_text().splitlines()[-1]


def test_the_extras_bring_what_tensor_cores_need(nvrtc):
    source = """
        #include <mma.h>
        extern "C" __global__ void clear(float* y) {
            nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> tile;
            nvcuda::wmma::fill_fragment(tile, 0);
            nvcuda::wmma::store_matrix_sync(y, tile, 16, nvcuda::wmma::mem_row_major);
        }"""

    @at.cuda(source, device="sm_80")
    def clear(y):
        return at.Launch(threads=32, block=(32,), args=(y,))

    assert "wmma.store" in clear.explain(np.zeros(256, "float32"))[0].ptx


def test_the_headers_beside_an_nvrtc_of_cuda_12_go_before_later_ones(nvrtc, tmp_path):
    usual = compiler._toolkit_folders(compiler.load_nvrtc()[1])
    own = tmp_path / "cuda_runtime/include"
    own.mkdir(parents=True)
    library = tmp_path / "cuda_nvrtc/lib/libnvrtc.so.12"
    first, *others = compiler._toolkit_folders(str(library))
    assert first == str(own) and others and set(others) <= set(usual)
