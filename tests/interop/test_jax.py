"""Kernels on JAX's arrays and tracers, through XLA's foreign function interface."""

import ctypes
import dataclasses
import os
import subprocess
import sys
import threading
import time
from typing import Any, NamedTuple

import fake_cuda
import numpy as np
import pytest
from dialects import floats
from jax_devices import xla  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

import autotune as at
from autotune import _core

# ruff: noqa: F811


@at.kernel
def scaled(x, factor):
    return factor * x


@at.kernel
def smooth(src, dst, steps):
    for _ in range(steps):
        dst[1:-1] = 0.5 * (src[2:] + src[:-2])
        src, dst = dst, src


@at.kernel
def gather(x, index):
    return x[index]


def eagerly_and_jitted(jax, function, *arguments):
    """Its results, which must be the same both ways and lie on the default device."""
    eager, jitted = function(*arguments), jax.jit(function)(*arguments)
    jax.tree.map(lambda a, b: assert_array_equal(a, b, strict=True), eager, jitted)
    assert all(x.devices() == {jax.config.jax_default_device} for x in jax.tree.leaves(eager))
    return eager


def failure(jax, function, *arguments):
    """JAX raises a ValueError for what fails at once in a function that has run before."""
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError)) as caught:
        jax.block_until_ready(function(*arguments))
    return str(caught.value)


def test_results_are_those_of_numpy(xla):
    @at.kernel
    def summary(x, factor):
        wide = np.zeros(x.shape[::-1])
        wide[...] = x.T
        turned = x.transpose(1, 2, 0) + 1
        return turned, (wide, None, turned), (x > 0.5).sum(), 2 * factor, factor > 1, x.shape[1]

    x = floats(2, 3, 4)
    got = eagerly_and_jitted(xla, summary, xla.numpy.asarray(x), 1.5)
    expected = xla.tree.map(xla.numpy.asarray, summary.py_func(x, 1.5))
    xla.tree.map(lambda a, b: assert_array_equal(a, b, strict=True), got, expected)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "complex128"])
def test_dtypes_and_empty_arrays_pass_through(xla, dtype):
    @at.kernel
    def flipped(x):
        return x[::-1].copy()

    with xla.enable_x64(True):
        for size in (5, 0):
            x = xla.numpy.arange(size).astype(dtype)
            assert_array_equal(xla.jit(flipped)(x), x[::-1], strict=True)


def test_pure_leaves_its_arguments_alone_though_they_are_one_array(xla):
    values = floats(50)
    u, expected = xla.numpy.asarray(values), (values.copy(), values.copy())
    smooth.py_func(*expected, 3)
    assert_array_equal(eagerly_and_jitted(xla, lambda u: smooth.pure(u, u, 3), u), expected)
    assert_array_equal(u, values)


def test_pure_does_not_write_to_what_it_also_reads(xla):
    @at.kernel
    def reverse(src, dst):
        for i in at.grid(dst):
            dst[i] = src[len(src) - 1 - i]

    twice = xla.jit(lambda x: reverse.pure(y := x + 1, y)[0], donate_argnums=0)
    assert_array_equal(twice(xla.numpy.arange(1000.0)), np.arange(1000, 0, -1))


def test_pure_works_in_place_on_what_is_donated(xla):
    @at.kernel
    def mark(x):
        x[0] = 7
        return x[:3].sum()

    x = xla.numpy.ones(1000)
    address = x.unsafe_buffer_pointer()
    x, total = xla.jit(mark.pure, donate_argnums=0)(x)
    assert (x[0], total, x.unsafe_buffer_pointer()) == (7, 9, address)


def test_a_kernel_that_writes_is_told_to_be_pure(xla):
    u = xla.numpy.ones(8)
    for call in (smooth, xla.jit(smooth)):
        with pytest.raises(ValueError, match=r"'src' is read-only.* smooth\.pure"):
            call(u, u, 2)


def test_traced_numbers_stay_python_numbers(xla):
    with xla.enable_x64(True):
        x = xla.numpy.asarray(floats(9))
        for factor in (0.1, 0, -3, 2j):
            expected = factor * np.asarray(x)
            assert_array_equal(eagerly_and_jitted(xla, scaled, x, factor), expected, strict=True)
    assert_array_equal(xla.jit(scaled)(x, 1 + 2j), (1 + 2j) * x, strict=True)


def test_a_traced_count_needs_no_new_trace_and_no_new_code(xla, spent):
    run, values = xla.jit(smooth.pure), floats(40)
    xla.block_until_ready(run(values, values, 2))
    for steps in (0, 1, 3):
        expected = values.copy(), values.copy()
        smooth.py_func(*expected, steps)
        spent()
        assert_array_equal(run(values, values, steps), expected)
        assert spent().compiles == 0


def test_values_without_axes_become_what_the_kernel_needs(xla):
    @at.kernel
    def count(total, n):
        for _ in at.grid(n):
            total[()] += 1

    @at.kernel
    def add_up(x, total):
        total[()] += x.sum()

    jnp = xla.numpy
    assert eagerly_and_jitted(xla, count.pure, jnp.zeros((), "int32"), 5) == (5,)
    assert eagerly_and_jitted(xla, add_up.pure, jnp.ones(3), jnp.asarray(1.0)) == (4,)

    @at.kernel
    def head(x, n):
        return x[:n].sum()

    assert eagerly_and_jitted(xla, head, jnp.ones(9), jnp.int32(4)) == 4


def test_a_shape_cannot_follow_from_a_traced_number(xla):
    @at.kernel
    def head(x, n):
        return x[:n].copy()

    x = xla.numpy.arange(9.0)
    for n in (3, 5):
        assert_array_equal(head(x, n), np.arange(n))
        assert_array_equal(xla.jit(head, static_argnums=1)(x, n), np.arange(n))
    with pytest.raises(TypeError, match=r"'n': JAX traces it.*static_argnums"):
        xla.jit(head)(x, 3)


def test_a_shape_that_only_some_traced_numbers_give_is_checked_at_each_call(xla):
    @at.kernel
    def window(x, start):
        return x[start : start + 3].copy()

    x, run = xla.numpy.arange(9.0), xla.jit(window)
    assert_array_equal([run(x, 0), run(x, 6)], [x[:3], x[6:]])
    assert "TypeError: the shapes of window's results" in failure(xla, run, x, 7)


def test_eager_calls_do_not_compile_for_each_number(xla, caplog):
    @at.kernel
    def line(x, slope, shift):
        return slope * x + shift

    x = xla.numpy.arange(4.0)
    line(x, 0.0, 0), line(x, 1.0, 0)
    with xla.log_compiles():
        results = [line(x, n / 2, -n) for n in range(5)]
        assert "jit(line)" not in caplog.text
        line(x, 1, 1)
        assert "jit(line)" in caplog.text
    assert_array_equal(results, [n / 2 * np.arange(4) - n for n in range(5)])


def test_inside_scan_vmap_and_control_flow(xla):
    @at.kernel
    def inject(u, source, t):
        u[3] += source[t]

    def solve(u, source):
        def step(u, t):
            (u,) = inject.pure(u, source, t)
            return smooth.pure(u, u, 1)[1], u[3]

        return xla.lax.scan(step, u, xla.numpy.arange(4))[0]

    starts, source = floats(3, 10), floats(4, seed=1)
    expected = starts.copy()
    for u in expected:
        for t in range(4):
            inject.py_func(u, source, t)
            smooth.py_func(u.copy(), u, 1)
    batched = xla.vmap(solve, (1, None))
    assert_array_equal(eagerly_and_jitted(xla, batched, starts.T, source), expected)
    looped = xla.lax.fori_loop(0, 4, lambda t, u: inject.pure(u, source, t)[0], np.zeros(5, "f"))
    assert_allclose(looped[3], source.sum(), rtol=1e-6)
    assert_array_equal(xla.vmap(scaled, (None, 0))(source, source), np.outer(source, source))


class Fields(NamedTuple):
    u: Any
    v: Any


def test_pytrees_are_structured_arguments(xla):
    @xla.tree_util.register_dataclass
    @dataclasses.dataclass
    class State:
        fields: Fields
        settings: dict

    @at.kernel
    def advance(state, force, *, rate=2):
        state.fields.v[:] += rate * state.settings["dt"] * force(state.fields.u)

    state = State(Fields(xla.numpy.arange(4.0), xla.numpy.ones(4)), {"dt": 0.5, "none": None})
    (v,) = eagerly_and_jitted(xla, lambda s: advance.pure(s, np.square, rate=4), state)
    assert_array_equal(v, 1 + 2 * np.arange(4) ** 2)


def test_faults_and_exceptions_arrive_as_errors_of_jax(xla):
    @at.kernel
    def checked(x, limit):
        if x.sum() > limit:
            raise ArithmeticError(f"above {limit}")
        out = np.empty_like(x)
        for i in at.grid(x):
            assert x[i] >= 0, "negative"
            out[i] = x[i]
        return out

    x, index = xla.numpy.arange(4.0), xla.numpy.array([1, 2])
    for run in (gather, xla.jit(gather)):
        assert "IndexError: argument 'x'" in failure(xla, run, x, 9 * index)
        assert_array_equal(run(x, index), [1, 2])
    run = xla.jit(checked)
    assert "ArithmeticError: above 5" in failure(xla, run, x, 5)
    assert "AssertionError: negative" in failure(xla, run, -x, 5)
    assert_array_equal(run(x, 6), x)
    at.synchronize()


def test_a_kernel_without_results_still_runs(xla):
    @at.kernel
    def require_positive(x):
        for i in at.grid(x):
            assert x[i] > 0

    def total(x):
        require_positive(x)
        return x.sum()

    x = xla.numpy.ones(3)
    assert_array_equal(xla.jit(xla.grad(total))(x), x)
    assert "AssertionError" in failure(xla, xla.jit(total), -x)


def test_it_tunes_once_and_only_when_it_runs(xla, spent):
    @at.kernel(tune=True, budget=0.2)
    def double(x):
        for i in at.grid(x):
            x[i] *= 2

    def twice(x):
        return xla.lax.scan(lambda x, _: (*double.pure(x), None), x, length=2)[0]

    x = xla.numpy.ones(1 << 22)
    compiled = xla.jit(twice).lower(x).compile()
    assert spent() == (0, 0, 0, 0)
    assert (compiled(x) == 4).all()
    assert spent().searches == len(double.pure.reports) == 1
    before = at.stats().launches
    assert (compiled(x) == 4).all()
    assert spent() == (0, 0, 0, 0) and at.stats().launches == before + 2
    assert (double.pure(x)[0] == 2).all() and spent().searches == 0


def test_compiled_code_keeps_the_captured_values_and_options_of_its_trace(xla, capfd):
    @at.kernel
    def shifted(x):
        return x + shift

    x, compiled, eager = xla.numpy.zeros(2), [], []
    for shift in (1.0, 2.0, 1.0):
        with at.configure(verbose=shift == 2):
            compiled.append(xla.jit(lambda x: shifted(x)).lower(x).compile())
    for shift in (3.0, 4.0):  # noqa: B007
        eager.append(shifted(x))
    assert [each[0] for each in (*eager, *(run(x) for run in compiled))] == [3, 4, 1, 2, 1]
    assert capfd.readouterr().out.count("shifted: grid") == 1


def test_subnormal_numbers_are_kept(xla):
    x = np.full(1 << 18, 1e-40, "float32")
    assert_array_equal(xla.jit(lambda x: scaled(x, 2.0))(x).view("int32"), (2 * x).view("int32"))


def test_threads_call_at_once_cold_and_warm(xla):
    @at.kernel
    def picked(x, index):
        return x[index] + 1

    x, outcomes = xla.numpy.arange(4.0), []
    indices, run = [xla.numpy.array([n]) for n in (0, 9, 2)], xla.jit(picked)

    def work(index):
        for _ in range(30):
            try:
                outcomes.append((int(index[0]), float(run(x, index)[0])))
            except (xla.errors.JaxRuntimeError, ValueError) as error:
                outcomes.append((int(index[0]), "IndexError" in str(error)))

    threads = [threading.Thread(target=work, args=(each,)) for each in indices]
    for step in (threading.Thread.start, threading.Thread.join):
        for each in threads:
            step(each)
    assert sorted(outcomes) == sorted(30 * [(0, 1.0), (9, True), (2, 3.0)])


def test_a_warm_execution_goes_on_while_another_thread_holds_the_gil(jax):
    @at.kernel(tune=False)
    def step(x):
        x[0] += 1

    run = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: step.pure(x)[0], x))
    x = jax.device_put(np.zeros(8, "float32"), jax.devices("cpu")[0])
    run(x, 1).block_until_ready()
    start, passes = _core.count_xla_launches(), 300_000
    worker = threading.Thread(target=lambda: run(x, passes).block_until_ready())
    worker.start()
    while worker.is_alive() and _core.count_xla_launches() == start:
        time.sleep(0.001)
    interval, sleep = sys.getswitchinterval(), ctypes.PyDLL(None).usleep  # which keeps the GIL
    sys.setswitchinterval(1000)
    try:
        naps = (sleep(10_000) for _ in range(3000))
        assert any(_core.count_xla_launches() == start + passes for _ in naps)
    finally:
        sys.setswitchinterval(interval)
        worker.join()


def test_numpys_arrays_are_constants_beside_arrays_on_a_gpu(xla, monkeypatch):
    @at.kernel
    def scaled(weights, x):
        return weights * x

    x = xla.numpy.arange(4.0)
    if x.device.platform == "cpu":
        monkeypatch.setattr("autotune.interop.jax._is_on_gpu", lambda leaf, _: leaf is x)
    for run in (scaled, lambda weights, x: xla.jit(lambda x: scaled(weights, x))(x)):
        result = run(np.full(4, 0.5), x)
        assert isinstance(result, xla.Array) and result.dtype == "float32"
        assert result.tolist() == [0, 0.5, 1, 1.5]


def test_arrays_on_the_host_can_be_sent_to_a_device(jax, device):
    @at.kernel(tune=False)
    def shift(x, index):
        x[1:] = x[:-1]
        return x[index]

    with jax.default_device(jax.devices("cpu")[0]):
        x, index = jax.numpy.arange(4.0), jax.numpy.array([3])
        assert [each.tolist() for each in jax.jit(shift.pure)(x, index)] == [[0, 0, 1, 2], [2]]
        assert "IndexError" in failure(jax, shift.pure, x, index + 1)


def test_raw_kernels_take_part_through_pure(jax, raw):
    saxpy = raw.saxpy(tune=False)
    with jax.default_device(jax.devices("cuda" if raw.platform == "cuda" else "cpu")[0]):
        x, y = jax.numpy.arange(70.0), jax.numpy.ones(70)
        for a in (2.0, 3.0, jax.numpy.float32(4)):
            assert_array_equal(eagerly_and_jitted(jax, saxpy.pure, a, x, y), [a * x + y])
        with pytest.raises(ValueError, match=r"'y' is read-only.* saxpy\.pure"):
            saxpy(2.0, x, y)

        def loss(x, is_cut):
            (out,) = saxpy.pure(2.0, x, y)
            return (x * (jax.lax.stop_gradient(out) if is_cut else out)).sum()

        assert_array_equal(jax.grad(loss)(x, True), 2 * x + y)
        with pytest.raises(at.KernelError, match="raw"):
            jax.grad(loss)(x, False)


def test_an_edit_to_the_file_of_a_raw_kernel_is_noticed(jax, opencl, tmp_path):
    def write(value):
        path.write_text(f"__kernel void fill(__global float* x) {{ x[0] = {value}; }}")
        os.utime(path, (value, value))

    path = tmp_path / "fill.cl"
    write(1)
    fill = at.opencl(path, name="fill", tune=False)(lambda x: at.Launch(threads=1, args=(x,)))
    with jax.default_device(jax.devices("cpu")[0]):
        x = jax.numpy.zeros(1)
        first, compiled = fill.pure(x)[0].item(), jax.jit(fill.pure).lower(x).compile()
        write(2)
        assert (first, fill.pure(x)[0].item(), compiled(x)[0].item()) == (1, 2, 1)
        unused = jax.jit(fill.pure).lower(longer := jax.numpy.zeros(2)).compile()
        write(3)
        assert "changed since JAX traced" in failure(jax, unused, longer)


# In processes of their own.

SCRIPT = """
import sys, numpy as np, autotune as at
assert "jax" not in sys.modules
import jax

SHIFT, cache = float(sys.argv[1]), sys.argv[2]
jax.config.update("jax_compilation_cache_dir", cache)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda name, **_: name.endswith("hits") and print("hit"))

@at.kernel(tune=False)
def shifted(x):
    return x + SHIFT

print(np.asarray(jax.jit(shifted)(np.zeros(2, "float32")))[0])
jax.jit(shifted)(np.zeros(3_000_000, "float32")) if SHIFT == 2 else None  # cold, as Python exits
"""


def test_the_persistent_cache_of_jax_serves_the_same_kernel_and_no_other(jax, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)

    def output(shift):
        command = [sys.executable, script, str(shift), tmp_path / "jax"]
        environment = fake_cuda.environment(JAX_PLATFORMS="cpu")
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=99)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    assert [output(1), output(2), output(1)] == [["1.0"], ["2.0"], ["hit", "1.0"]]


def on_two_devices():
    import jax
    from jax.sharding import NamedSharding, PartitionSpec

    assert os.environ["JAX_NUM_CPU_DEVICES"] == "2"
    at.configure(tune=False)
    first, second = jax.devices()
    values = floats(8)
    assert scaled(jax.device_put(values, second), 2.0).devices() == {second}
    mesh = jax.sharding.Mesh([first, second], ["rows"])
    rows, whole = PartitionSpec("rows"), PartitionSpec()
    x = jax.device_put(values, NamedSharding(mesh, rows))
    assert_array_equal(smooth.pure(x, x, 1)[1], smooth.pure(values, values, 1)[1])
    split = jax.shard_map(scaled, mesh=mesh, in_specs=(rows, whole), out_specs=rows)
    weights = floats(4, seed=1)
    assert_array_equal(jax.jit(split)(x, weights), values * np.tile(weights, 2))
    of_x, of_weights = jax.jit(jax.grad(lambda *xs: split(*xs).sum(), (0, 1)))(x, weights)
    assert_array_equal(of_x, np.tile(weights, 2))
    assert_allclose(of_weights, values[:4] + values[4:], rtol=1e-6)


def test_several_devices(jax):
    fake_cuda.run_apart(on_two_devices, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=2)
