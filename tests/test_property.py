"""Random kernels, dtypes, shapes, strides, overlaps and configurations, against py_func.

For a long run, set CHECKER_EXAMPLES, vary CHECKER_SEED, and give pytest --timeout=0.
"""

import os

import numpy as np
from hypothesis import HealthCheck, Phase, assume, given, note, seed, settings
from hypothesis import strategies as st
from oracle import load, memories, owner, ptx, same_bits, tile, twins
from random_problems import Problem, watch

import autotune as at

EXAMPLES = {"cpu": 40, "opencl": 8, "cuda": 30, "sm_90": 8}


def check_random_problems(target, check):
    @seed(f"{target} {os.environ.get('CHECKER_SEED', '')}")
    @settings(
        max_examples=int(os.environ.get("CHECKER_EXAMPLES", EXAMPLES[target])),
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))  # each example costs compiles, so none is to be plain
    def run(random):
        problem = Problem(random)
        note(problem)
        check(problem)

    run()


def fresh_arguments(problem):
    arguments = twins(problem.arguments)
    outputs = arguments[len(problem.inputs) : -3]
    return [*arguments, *(owner(outputs[end]).view("uint8") for end in (0, -1))]


def assert_matches(problem, got, expected, written):
    """`written` has the addresses of the bytes that py_func stored to, in `expected`."""
    arrays, totals = got[:-5], got[-3]
    for a, b in zip(memories(arrays), memories(expected[:-5]), strict=True):
        changed = np.flatnonzero(a.view("uint8") != b.view("uint8")) + b.ctypes.data
        assert written.issuperset(changed.tolist()), "a store went astray"
    for a, b in zip((*arrays, totals), (*expected[:-5], expected[-3]), strict=True):
        if problem.family == "integer":
            np.testing.assert_array_equal(a, b)
            continue
        epsilon = max(float(np.finfo(x.dtype).eps) for x in (*arrays, np.float32(0)))
        scale = float(np.abs(b[np.isfinite(b)]).max(initial=50 if a is totals else 4))
        np.testing.assert_allclose(a, b, rtol=0, atol=16 * epsilon * scale)


def check(folder, problem):
    kernel, expected = load(folder, problem.source), fresh_arguments(problem)
    written, is_racy = watch(problem.source, expected)
    results = []
    for config in (tile(), problem.configuration(), problem.configuration()):
        note(config)
        got = fresh_arguments(problem)
        try:
            kernel.with_options(config=config).explain(*got)
        except (ValueError, at.KernelError) as error:
            assert is_racy and ("race" in str(error) or "reduction" in str(error)), error
        assume(not is_racy)
        kernel.with_options(config=config)(*got)
        at.synchronize()
        assert_matches(problem, got, expected, written)
        results.append(got[:-3])
    assert all(same_bits(results[0], each) for each in results[1:])


def test_every_configuration_agrees_with_py_func(device, tmp_path):
    check_random_problems(device, lambda problem: check(tmp_path, problem))


def test_nvrtc_compiles_them(nvrtc, tmp_path):
    def compiles(problem):
        assume(not watch(problem.source, fresh_arguments(problem))[1])
        kernel, config = load(tmp_path, problem.source), problem.configuration()
        assert ".entry" in ptx(kernel, *fresh_arguments(problem), config=config)

    check_random_problems("sm_90", compiles)
