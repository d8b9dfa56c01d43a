"""Predicates in Kernel Tuner's forms: strings, and functions of one dict."""

import itertools
import math
import re

import pytest

from autotune.tuning.search.space import Space

PARAMS = {"x": [1, 2, 16, 48], "y": [1, 2, 4], "max": [0, 3], "kind": ["a b", "float"]}


@pytest.mark.parametrize(
    ("where", "keeps"),
    [
        ("x==y*16", lambda x, y, **_: x == y * 16),
        ("  16 <= x * y < 96\n", lambda x, y, **_: 16 <= x * y < 96),
        ("x / y == x // y and not x & 1 or y > 2", lambda x, y, **_: x in (2, 16, 48) or y > 2),
        (["x % 16 == 0", "y in [1, 4]"], lambda x, y, **_: x > 2 and y != 2),
        ("max(x, y) > 2 ** max", lambda x, y, max, **_: x > 2**max or y > 2**max),
        ("ceil(x / 32) == math.floor(y / 2)", lambda x, y, **_: math.ceil(x / 32) == y // 2),
        ("(x if kind == 'a b' else -y) > 1 << 1", lambda x, kind, **_: kind == "a b" and x > 2),
        ("np.prod([x, y]) not in {4, 16}", lambda x, y, **_: x * y not in (4, 16)),
        ("sum((x, y, 99)[:2]) > 4", lambda x, y, **_: x + y > 4),
        ("x % max == 0", lambda x, max, **_: max == 0 or x == 48),
        (lambda p: p["x"] < p["y"], lambda x, y, **_: x < y),
    ],
)
def test_a_restriction_means_what_it_does_in_python(where, keeps):
    configs = [dict(zip(PARAMS, each, strict=True)) for each in itertools.product(*PARAMS.values())]
    expected = [each for each in configs if keeps(**each)]
    assert 0 < len(expected) < len(configs)
    assert list(Space(PARAMS, where)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x > 1 && y > 1", "invalid syntax"),
        ("", "expected a Python expression"),
        ("x > 1, y > 1", "of one condition"),
        ("z > 1", "takes 'z', but the parameters are"),
        ("x.__class__", "has 'x.__class__'"),
        ("print(x)", "has 'print(x)'"),
        ("[z for z in (x, y)]", "write it as a function"),
    ],
)
def test_anything_else_is_refused(text, cause, capsys):
    with pytest.raises(ValueError, match=re.escape(cause)):
        Space(PARAMS, text)
    assert not capsys.readouterr().out


def test_an_error_names_the_restriction_and_its_values():
    with pytest.raises(TypeError, match=re.escape("restriction 'kind > 1', with {'kind': 'a b'}")):
        list(Space(PARAMS, "kind > 1"))
