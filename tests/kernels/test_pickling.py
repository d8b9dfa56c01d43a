"""A kernel goes wherever a function goes: by name with pickle, and by value with cloudpickle."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from dialects import PRELUDES

import autotune as at
from autotune import _core

GAIN = 2


@at.kernel
def increment(x):
    for i in at.grid(x):
        x[i] += 1


@at.stencil
def tripled(x):
    x[0] *= 3


def decrement(x):
    for i in at.grid(x):
        x[i] -= 1


class Model:
    def __init__(self, gain):
        self.gain = gain

    @at.kernel
    def step(self, x):
        for i in at.grid(x):
            x[i] *= self.gain


def result(kernel):
    kernel(x := np.ones(8))
    (value,) = set(x.tolist())
    return value


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_pickle_used_or_not(protocol):
    def sent(thing):
        return pickle.loads(pickle.dumps(thing, protocol))

    assert sent(increment) is increment and sent(Model.step) is Model.step
    for kernel, expected in [
        (increment.with_options(block=4), 2),
        (tripled.with_options(tune=False), 3),
        (at.kernel(decrement), 0),
        (Model(5).step, 5),
        (Model(5).step.with_options(block=4), 5),
    ]:
        unused = sent(kernel)
        assert result(unused) == result(kernel) == result(sent(kernel)) == expected
        assert repr(unused) == repr(kernel)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_of_an_object_has_its_own_kernels(copied):
    model = Model(3)
    assert result(model.step) == 3
    other, its_step = copied((model, model.step))
    other.gain = 5
    assert [result(each) for each in (model.step, other.step, its_step)] == [3, 5, 5]


def test_pickle_refuses_a_local_kernel_as_it_does_a_local_function():
    @at.kernel
    def local(x):
        pass

    with pytest.raises((AttributeError, pickle.PicklingError), match="local"):
        pickle.dumps(local)


def test_cloudpickle_sends_by_name_what_can_be_imported():
    cloudpickle = pytest.importorskip("cloudpickle")
    assert pickle.loads(cloudpickle.dumps(increment)) is increment


def test_cloudpickle_keeps_attributes_and_a_kernel_that_captures_its_owner():
    cloudpickle, owner = pytest.importorskip("cloudpickle"), Model(3)

    @at.kernel
    def fill(x):
        for i in at.grid(x):
            x[i] = owner.gain

    fill.owner, owner.fill = owner, fill.with_options(tune=False)
    sent = pickle.loads(cloudpickle.dumps(fill))
    sent.owner.gain = 4
    assert [result(each) for each in (fill, sent, sent.owner.fill)] == [3, 4, 4]


def copies(thing):
    """As the tasks on one worker get them."""
    pickled = pytest.importorskip("cloudpickle").dumps(thing)
    while True:
        yield pickle.loads(pickled)


def test_copies_share_their_plans_but_not_what_they_capture():
    table = np.zeros(1)

    @at.kernel
    def fill(x):
        x[:] = GAIN + table[0]

    def set_gain(value):
        global GAIN
        GAIN = value

    tasks = copies((fill, set_gain, table))
    first, its_setter, its_table = next(tasks)
    assert result(first) == 2
    its_setter(5)
    assert result(first) == 5
    its_table[0] = 1
    assert result(first) == 6

    plans = _core.count_plans()
    assert [result(next(tasks)[0]) for _ in range(3)] == [2] * 3
    assert _core.count_plans() == plans

    assert {result(first) for _ in range(40)} == {6}
    assert type(first) is type(fill)  # so its calls stay in C from now on
    its_setter(7)
    assert result(first) == 8


class Forgetful:
    gain = 1

    def __getstate__(self):
        return None


def test_a_copy_sees_what_a_pickle_would_lose():
    owner = Forgetful()

    def helper():
        pass

    @at.kernel
    def fill(x):
        x[:] = owner.gain

    @at.kernel
    def recognise(x, given):
        x[:] = 1 if given is helper else 0

    fill, its_owner, recognise, its_helper = next(copies((fill, owner, recognise, helper)))
    its_owner.gain = 3
    assert result(fill) == 3
    assert result(lambda x: recognise(x, its_helper)) == 1


SEND = """
def use():
    results = []
    for kernel in kernels():
        kernel(x := np.ones(8, "float32"))
        results.append(float(x[0]))
    return results

unused = cloudpickle.dumps(use)
use()
pathlib.Path("../sent").write_bytes(pickle.dumps([unused, cloudpickle.dumps(use)]))
"""
RECEIVE = """
import pathlib, pickle
for each in pickle.loads(pathlib.Path("sent").read_bytes()):
    print(pickle.loads(each)())
"""


def results_elsewhere(folder, script, files=()):
    """Of a script's `kernels()`, in a process that has neither the script nor its files."""
    pytest.importorskip("cloudpickle")
    head = "import functools, pathlib, pickle, cloudpickle, numpy as np, autotune as at\n"
    home = folder / "sender"
    for name, text in {"script.py": head + script + SEND, **dict(files)}.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(text)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    subprocess.run([sys.executable, "script.py"], cwd=home, env=environment, check=True)
    home.rename(folder / "gone")
    command = [sys.executable, "-c", RECEIVE]
    unused, used = subprocess.check_output(command, cwd=folder, env=environment).splitlines()
    assert unused == used
    return used.decode()


LOOPS = """
import enum

GAINS, Cell = {"first": [2]}, enum.IntEnum("Cell", "FLUID WALL")

@at.func
def scaled(v):
    return GAINS["first"][0] * v

def halved(v):
    return v / 2

@at.kernel
def with_plain_helper(x):
    x[:] = halved(x)

def twice(function):
    return functools.wraps(function)(lambda x: (function(x), function(x)))

@at.kernel
def plain(x):
    for i in at.grid(x):
        x[i] = scaled(x[i])

@at.stencil
def stencil(x):
    x[0] += Cell.WALL.value

@at.kernel
@twice
def wrapped(x):
    for i in at.grid(x):
        x[i] *= 2

def closure(gain):
    @at.kernel
    def scale(x):
        for i in at.grid(x):
            x[i] *= gain
    return scale

class Model:
    gain = 6
    @at.kernel
    def step(self, x):
        for i in at.grid(x):
            x[i] *= self.gain

model = Model()
made = closure(5), model.step, plain.with_options(block=4)

def kernels():
    return plain, stencil, wrapped, *made, model.step, Model().step, with_plain_helper
"""


def test_a_scripts_loop_kernels_run_elsewhere(tmp_path):
    assert results_elsewhere(tmp_path, LOOPS) == "[2.0, 3.0, 4.0, 5.0, 6.0, 2.0, 6.0, 6.0, 0.5]"


RAW = """
@at.kernel
def expected(x):
    for i in at.grid(x):
        x[i] *= 7

@at.{}(
    pathlib.Path("source/scale.c"), params={{"A": (a for a in (1, 2))}}, where=lambda A: A > 1,
    reference=expected, include_dirs=["headers"],
)
def scale(x):
    return at.Launch(threads=x.size, block=8, args=(x,))

def kernels():
    return scale, scale.with_options(tune=False)
"""


def test_a_raw_kernel_takes_its_files_along(raw, tmp_path):
    body = "KERNEL scale(GLOBAL float* x) { x[THREAD_X] *= A + GAIN; }"
    files = {
        "source/scale.c": f'#include "prelude.h"\n#include <gain.h>\n{body}',
        "source/prelude.h": PRELUDES[raw.platform],
        "headers/gain.h": "#define GAIN 5\n",
    }
    assert results_elsewhere(tmp_path, RAW.format(raw.platform), files) == "[7.0, 7.0]"


def test_pystencils_assignments():
    ps = pytest.importorskip("pystencils")
    x = ps.fields("x: float64[1D]")
    kernel = at.from_pystencils(ps.Assignment(x[0], 4 * x[0]))
    assert result(kernel) == 4
    sent = pickle.loads(pickle.dumps(kernel))
    assert result(sent) == 4
    with pytest.raises(TypeError, match="'x' is a float64 field"):
        sent(x=np.ones(3, "float32"), other=1)
