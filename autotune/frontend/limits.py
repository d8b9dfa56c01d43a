"""The limits of the language. docs/language.md states them."""

LAUNCHES = 100_000  # in one call; also the passes of the `range` loops around them
GRID_POINTS = 2**62
UNROLLED_RANGE = 32  # a longer constant range stays a loop
UNROLLED_NEST = 512  # and so does one that would make more copies of its body than this
STATEMENTS = 20_000  # in one loop, once it is unrolled and its helpers are inlined
TABLE_SIZE = 4096
LOCAL_SIZE = 4096
NESTED_OPERATIONS = 16  # a deeper expression is split, to spare stacks and C compilers
MULTIPLIED_POWER = 8  # the largest constant exponent that becomes multiplications
