"""Structured arrays, which a kernel reads and writes by field."""

import sys

import numpy as np
import pytest
from conftest import import_framework
from libraries import PyOpenCL
from plain_kernels import fresh

import autotune as at
from autotune.runtime.options import Options

CORNER = np.dtype([("x", "f4"), ("tag", "i2")], align=True)
PARTICLE = np.dtype(
    [
        ("alive", "?"),
        ("mass", "f8"),
        ("pos", "f4", 3),
        ("name", "S3"),
        ("cell", [("id", "i4"), ("corners", CORNER, 2)]),
    ],
    align=True,
)


def particles(shape=7):
    """Every byte differs from its neighbours, in the padding too."""
    count = int(np.prod(shape))
    p = (np.arange(count * PARTICLE.itemsize) % 61).astype("u1").view(PARTICLE).reshape(shape)
    p["alive"], p["mass"] = np.arange(count).reshape(shape) % 3 > 0, 2.0
    p["pos"] = np.arange(3.0 * count).reshape(p["pos"].shape)
    p["cell"]["corners"]["x"] = p["pos"][..., :2] / 4
    return p


def agree(kernel, make, *more):
    got, expected = make(), make()
    np.testing.assert_equal(kernel(got, *more), kernel.py_func(expected, *more))
    assert bytes(whole(got).data) == bytes(whole(expected).data)


def whole(array):
    return array if array.base is None else array.base


@at.kernel
def push(p, dt):
    for i in at.grid(p):
        if p[i]["alive"]:
            for k in range(3):
                p["pos"][i, k] += np.float32(dt * p["mass"][i])
            p[i]["mass"] += p[i]["cell"]["corners"][-1]["x"]
        one = p[i]
        one["cell"]["id"] = len(p) + p["cell"]["corners"]["tag"][i, 0]
        one["cell"]["corners"][0]["x"] = p[-1]["cell"]["corners"][1]["x"]


@pytest.mark.parametrize("part", [slice(None), slice(None, None, -2), slice(0)])
def test_fields_in_a_loop(device, part):
    agree(push, lambda: particles()[part], 0.5)


def test_fields_in_statements(device):
    @at.kernel
    def spread(p, k):
        p["mass"] = p["pos"][..., 0]
        p["mass"] *= 2
        p[1:, 0]["pos"] += p[:-1, 1]["pos"]
        p[..., k]["cell"]["id"] = p.ndim
        last = p[-1, k]
        last["mass"] += 1
        last["pos"][1] = p[0][1]["mass"]
        for i in at.grid(p.shape[0]):
            p[i, 0]["cell"]["corners"][1]["tag"] = last["cell"]["id"] + i
        return p["pos"].sum(axis=-1), last["mass"]

    agree(spread, lambda: particles((4, 3)), 2)
    agree(spread, lambda: particles((3, 4)).T, -1)


def test_records_within_structures_and_helpers(device):
    def weight(record):
        return record["mass"] * record["alive"]

    @at.kernel
    def weigh(p, both):
        for i in at.grid(p):
            p[i]["mass"] = weight(both["q"][i]) + both["shift"]

    agree(weigh, particles, {"q": particles()[::-1], "shift": 0.5})


def test_a_warm_call_runs_no_python():
    p, q, calls = particles(), particles(), []
    push(p, 0.5)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    push(q, 0.5)
    sys.setprofile(None)
    assert (calls, q.tobytes()) == ([], p.tobytes())


def test_another_dtype_is_another_plan():
    @at.kernel
    def first(p):
        return p["a"][0] if p is not None else 0

    def records(*names):
        return np.arange(4.0).view([(name, "f8") for name in names])

    for _ in range(2):
        assert (first(records("a", "b")), first(records("b", "a")), first(None)) == (0, 1, 0)
    renamed = records("a", "b")
    renamed.dtype.names = "b", "a"
    assert first(renamed) == 1
    with pytest.raises(at.KernelError):
        first(np.arange(4.0))


def test_fields_that_share_bytes(device):
    union = np.dtype({"names": ["a", "b"], "formats": ["i4", "i4"], "offsets": [0, 0]})

    @at.kernel
    def shift(p):
        p["a"][1:] = p["b"][:-1]

    @at.kernel
    def racing(p):
        for i in at.grid(p, halo=1):
            p[i]["a"] = p[i + 1]["b"]

    agree(shift, lambda: np.arange(40, dtype="i4").view(union))
    agree(racing, lambda: np.arange(40, dtype="i4").view([("a", "i4"), ("b", "i4")]))
    with pytest.raises(ValueError, match=r"p\['a'\].*p\['b'\]|p\['b'\].*p\['a'\]"):
        racing(np.zeros(40, union))


def test_a_field_that_is_passed_beside_its_records():
    @at.kernel
    def reverse(p, mass):
        p["mass"] = mass[::-1]

    p = particles()
    p["mass"] = range(7)
    reverse(p, p["mass"])
    assert p["mass"].tolist() == [6, 5, 4, 3, 2, 1, 0]


def test_packed_records(device):
    @at.kernel
    def count(p, is_wide):
        p["flag"] += 1
        if is_wide:
            p["value"] += 1

    def packed():
        return np.ones(5, [("flag", "u1"), ("value", "f8")])

    agree(count, packed, False)
    with pytest.raises(ValueError, match=r"'p\['value'\]'.*misaligned.*align=True"):
        count(packed(), True)


def test_records_that_start_at_an_odd_address():
    push(particles(), 0.5)
    odd = np.zeros(7 * PARTICLE.itemsize + 1, "u1")[1:].view(PARTICLE)
    with pytest.raises(ValueError, match=r"'p\['mass'\]': its elements are misaligned"):
        push(odd, 0.5)


@pytest.mark.parametrize(
    ("line", "kind", "message"),
    [
        ("x[0] = p['name'][0]", TypeError, r"'p\['name'\]': expected one of the dtypes"),
        ("x[0] = p['charge'][0]", ValueError, "no field 'charge'; it has 'alive', 'mass'"),
        ("x[0] = p[0]", TypeError, "a record of 'p'"),
        ("x[0] = p[0, 1]['mass']", ValueError, "one subscript for each axis"),
        ("x[0] = p[9]['mass']", IndexError, "out of bounds"),
        ("p[0] = p[1]", at.KernelError, "store each field"),
        ("p['cell'] = 0", at.KernelError, "store each field"),
        ("p[x > 0]['mass'] = 0", at.KernelError, "Take the field first"),
        ("x[0] = p.mass[0]", at.KernelError, "take a field first"),
    ],
)
def test_what_is_refused(tmp_path, line, kind, message):
    (tmp_path / "k.py").write_text(source := f"def k(p, x):\n    {line}\n")
    exec(compile(source, str(tmp_path / "k.py"), "exec"), names := {})
    with pytest.raises(kind, match=message):
        at.kernel(names["k"])(particles(), np.ones(7))


def test_tuning_leaves_every_field_alone(device):
    p, kernel = particles(4096), fresh(push, budget=0.05)
    report = kernel.tune(p, 0.5)
    assert "p['pos']: float32[4096, 3] strided" in report.arguments
    assert at.benchmark(kernel, p, 0.5).bytes
    assert p.tobytes() == particles(4096).tobytes()


def test_compare_layouts():
    @at.kernel(tune=False)
    def drift(p):
        p["pos"] += p["mass"][:, None]

    p = particles(16)
    assert len(at.compare_layouts(drift, p)) == 2
    assert p.tobytes() == particles(16).tobytes()


def test_they_compile_for_cuda(nvrtc):
    session = push._open((particles(), 0.5), Options(device="sm_90"))
    (problem,) = session.call.problems
    assert session.builder.keep(problem.source(problem.default), None).code


def test_records_on_a_device(opencl):
    to_device, p = import_framework("pyopencl.array").to_device, particles()
    there = to_device(PyOpenCL().put(np.zeros(1)).queue, p)
    for _ in range(2):
        push(there, 0.5)
        push.py_func(p, 0.5)
    np.testing.assert_equal(there.get(), p)


def test_cupy_records(cupy):
    p = particles()
    raw = cupy.asarray(p.view("u1"))
    push(cupy.ndarray(p.shape, PARTICLE, raw.data), 0.5)
    push.py_func(p, 0.5)
    assert raw.get().tobytes() == p.tobytes()
