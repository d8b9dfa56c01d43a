"""From a thread's code to source text: one printer, with a dialect for each platform."""

from autotune.codegen.kernel import ENTRY, Generated, generate

# Part of every winner's key. Raise it when the same configuration comes to mean other code.
VERSION = 1

__all__ = ["ENTRY", "VERSION", "Generated", "generate"]
