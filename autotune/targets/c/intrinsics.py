"""How each operation is written in C, CUDA and OpenCL alike.

In a template, $T is the operands' type, $U an unsigned type that their arithmetic wraps in, $R the
type of a complex number's parts, and $bits their width. $sqrt is the printer's function for $R, and
$at_name is that helper for $T. An operand that is named twice needs a helper.
"""

from __future__ import annotations


def _by_kind(table: dict[str, dict[str, str]]) -> dict[tuple[str, str], str]:
    return {
        (name, kind): text
        for name, forms in table.items()
        for kinds, text in forms.items()
        for kind in kinds
    }


def _wrapping(operator: str) -> str:
    return f"($T)(($U)$a {operator} ($U)$b)"


def _comparison(operator: str) -> dict[str, str]:
    return {"biufx": f"($a {operator} $b)"}


# By the operands' kind; x is an integer that is proved not to overflow.
INLINE = _by_kind(
    {
        "add": {"b": "($a || $b)", "iu": _wrapping("+"), "fx": "($a + $b)"},
        "subtract": {"iu": _wrapping("-"), "fx": "($a - $b)"},
        "multiply": {"b": "($a && $b)", "iu": _wrapping("*"), "fx": "($a * $b)"},
        "negative": {"iu": "($T)(0 - ($U)$a)", "fx": "(-$a)"},
        "divide": {"f": "($a / $b)"},
        "multiply_add": {"f": "$fused($a, $b, $c)"},
        "right_shift": {"x": "($a >> $b)"},
        "quotient": {"x": "($a / $b)"},
        "modulo": {"x": "($a % $b)"},
        "absolute": {"bu": "$a", "f": "$fabs($a)"},
        "equal": _comparison("=="),
        "not_equal": _comparison("!="),
        "less": _comparison("<"),
        "less_equal": _comparison("<="),
        "greater": _comparison(">"),
        "greater_equal": _comparison(">="),
        "bitwise_and": {"b": "($a && $b)", "iu": "($T)($a & $b)", "x": "($a & $b)"},
        "bitwise_or": {"b": "($a || $b)", "iu": "($T)($a | $b)"},
        "bitwise_xor": {"b": "($a != $b)", "iu": "($T)($a ^ $b)"},
        "invert": {"b": "(!$a)", "iu": "($T)~$a"},
        "select": {"biufcx": "($a ? $b : $c)"},
        "real": {"c": "$a.re"},
        "imag": {"c": "$a.im"},
        "isinf": {"f": "($fabs($a) == $infinity)"},
        "isfinite": {"f": "($fabs($a) < $infinity)"},
        "signbit": {"f": "($copysign(($T)1, $a) < 0)"},
    }
)

# The math library's functions, where they are not named like the operation.
LIBRARY_NAMES = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
    "gamma": "tgamma",
    "ieee_remainder": "remainder",
}

# The bodies of helper functions, whose parameters are a and b.
HELPERS = _by_kind(
    {
        "to_bfloat16": {
            "f": """
                union { f32 value; u32 bits; } word = {(f32)a};
                return a != a ? 0x7fc0 : (word.bits + 0x7fff + (word.bits >> 16 & 1)) >> 16;""",
        },
        "from_bfloat16": {
            "u": "union { u32 bits; f32 value; } word = {(u32)a << 16};\nreturn word.value;",
        },
        "wrap": {"i": "return a < 0 ? a + b : a >= b ? a - b : a;"},
        "minimum": {"biu": "return a < b ? a : b;", "f": "return a < b || a != a ? a : b;"},
        "maximum": {"biu": "return a > b ? a : b;", "f": "return a > b || a != a ? a : b;"},
        "sign": {"iu": "return (a > 0) - (a < 0);", "f": "return a != a ? a : (a > 0) - (a < 0);"},
        "absolute": {"i": "return a < 0 ? ($T)(0 - ($U)a) : a;", "c": "return $hypot(a.re, a.im);"},
        "left_shift": {"iu": "return ($U)b < $bits ? ($T)(($U)a << b) : 0;"},
        "right_shift": {
            "i": "return a >> (($U)b < $bits ? b : $bits - 1);",
            "u": "return b < $bits ? a >> b : 0;",
        },
        "floor_divide": {
            "u": "return b ? a / b : 0;",
            "i": """
                if (b == 0 || b == -1) return ($T)(($U)a * ($U)b);
                return a / b - (a % b != 0 && (a < 0) != (b < 0));""",
            "f": """
                if (b == 0) return a / b;
                $T rest = $fmod(a, b), whole = (a - rest) / b;
                if (rest != 0 && (b < 0) != (rest < 0)) whole -= 1;
                if (whole == 0) return $copysign(($T)0, a / b);
                return $floor(whole) + (whole - $floor(whole) > 0.5f ? 1 : 0);""",
        },
        # In a periodic box the dividend is mostly in range already, and dividing is slow.
        "remainder": {
            "u": "return b ? a % b : 0;",
            "i": """
                if (($U)a < ($U)(b > 0 ? b : 0)) return a;
                $T rest = $at_fmod(a, b);
                return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;""",
            "f": """
                if (0 < a && a < b) return a;
                $T rest = $fmod(a, b);
                if (rest == 0) return $copysign(($T)0, b);
                return (b < 0) != (rest < 0) ? rest + b : rest;""",
        },
        "fmod": {"u": "return b ? a % b : 0;", "i": "return b == 0 || b == -1 ? 0 : a % b;"},
        "power": {
            "iu": """
                if (b < 0) return a == 1 || (a == -1 && !(b & 1)) ? 1 : a == -1 ? -1 : 0;
                $U result = 1, base = ($U)a;
                for (; b; b >>= 1, base *= base)
                    if (b & 1) result *= base;
                return ($T)result;""",
            "c": """
                if (b.re == 0 && b.im == 0) return $at_make(1, 0);
                if (a.re == 0 && a.im == 0 && b.re > 0) return $at_make(0, 0);
                return $at_exp($at_multiply(b, $at_log(a)));""",
        },
        "gcd": {
            "iu": """
                $U x = a < 0 ? 0 - ($U)a : ($U)a, y = b < 0 ? 0 - ($U)b : ($U)b;
                while (y) { $U rest = x % y; x = y; y = rest; }
                return ($T)x;""",
        },
        "lcm": {
            "iu": """
                $U x = a < 0 ? 0 - ($U)a : ($U)a, y = b < 0 ? 0 - ($U)b : ($U)b;
                $T common = $at_gcd(a, b);
                return common ? ($T)(x / (common < 0 ? 0 - ($U)common : ($U)common) * y) : 0;""",
        },
        # Like the host's folding: NaN and whatever no integer holds become 0.
        "truncate": {
            "f": """
                const $T limit = 9223372036854775808.0f, wrapped = a < limit ? a : a - 2 * limit;
                return (u64)(i64)((a >= -limit) & (a < 2 * limit) ? wrapped : 0);""",
        },
        "isnan": {"f": "return a != a;", "c": "return a.re != a.re || a.im != a.im;"},
        "isinf": {"c": "return $fabs(a.re) == $infinity || $fabs(a.im) == $infinity;"},
        "isfinite": {"c": "return $fabs(a.re) < $infinity && $fabs(a.im) < $infinity;"},
        "make": {"c": "$T z = {a, b};\nreturn z;"},
        "nonzero": {"c": "return a.re != 0 || a.im != 0;"},
        "resize": {"c": "$RESULT z = {($PART)a.re, ($PART)a.im};\nreturn z;"},
        "equal": {"c": "return a.re == b.re && a.im == b.im;"},
        "not_equal": {"c": "return a.re != b.re || a.im != b.im;"},
        "negative": {"c": "return $at_make(-a.re, -a.im);"},
        "conjugate": {"c": "return $at_make(a.re, -a.im);"},
        "add": {"c": "return $at_make(a.re + b.re, a.im + b.im);"},
        "subtract": {"c": "return $at_make(a.re - b.re, a.im - b.im);"},
        # Fused here, because GCC 12 fuses such pairs when it vectorises, whatever it is told.
        "multiply": {
            "c": """
                $R re = $fused(a.re, b.re, -(a.im * b.im)), im = $fused(a.re, b.im, a.im * b.re);
                return $at_make(re, im);""",
        },
        # Smith's method, which does not overflow where the result does not.
        "divide": {
            "c": """
                if (b.re == 0 && b.im == 0) return $at_make(a.re / $fabs(b.re), a.im / $fabs(b.re));
                if ($fabs(b.re) >= $fabs(b.im)) {
                    $R ratio = b.im / b.re, scale = $fused(b.im, ratio, b.re);
                    $R re = $fused(a.im, ratio, a.re), im = $fused(-a.re, ratio, a.im);
                    return $at_make(re / scale, im / scale);
                }
                $R ratio = b.re / b.im, scale = $fused(b.re, ratio, b.im);
                $R re = $fused(a.re, ratio, a.im), im = $fused(a.im, ratio, -a.re);
                return $at_make(re / scale, im / scale);""",
        },
        "sqrt": {
            "c": """
                $R root = $sqrt($fabs(a.re) / 2 + $hypot(a.re, a.im) / 2);
                if (root == 0) return $at_make(0, a.im);
                if (a.re >= 0) return $at_make(root, a.im / (2 * root));
                return $at_make($fabs(a.im) / (2 * root), $copysign(root, a.im));""",
        },
        "exp": {
            "c": """
                $R size = $exp(a.re);
                return $at_make(size * $cos(a.im), a.im == 0 ? a.im : size * $sin(a.im));""",
        },
        "log": {"c": "return $at_make($log($hypot(a.re, a.im)), $atan2(a.im, a.re));"},
        "sinh": {"c": "return $at_make($sinh(a.re) * $cos(a.im), $cosh(a.re) * $sin(a.im));"},
        "cosh": {"c": "return $at_make($cosh(a.re) * $cos(a.im), $sinh(a.re) * $sin(a.im));"},
        "tanh": {
            "c": """
                if (!($fabs(a.re) > 20)) return $at_divide($at_sinh(a), $at_cosh(a));
                $R rest = 2 * $sin(2 * a.im) * $exp(-2 * $fabs(a.re));
                return $at_make($copysign(($R)1, a.re), rest);""",
        },
        "sin": {"c": "$T z = $at_sinh($at_make(-a.im, a.re));\nreturn $at_make(z.im, -z.re);"},
        "cos": {"c": "return $at_cosh($at_make(-a.im, a.re));"},
        "tan": {"c": "$T z = $at_tanh($at_make(-a.im, a.re));\nreturn $at_make(z.im, -z.re);"},
    }
)
