"""Blanks out the host's part of a program, which NVRTC refuses. Every line keeps its number.

    int runs = 0;                              |
    struct Timer { std::string name; };        |
    struct Cell { float u; void print(); };    |  struct Cell { float u;               };
    __global__ void step(Cell* c) { ... }      |  __global__ void step(Cell* c) { ... }
    int main() { step<<<1, 1>>>(cells); }      |

Device code can call no host function and read no host variable, so those go, unless their absence
might be no error: a variable that hides another, or a function that a template asks about. Types,
constants and kernels go only if no device code names them, and then all of one name go together.
So a wrong guess makes the compile fail, and cannot pick another overload. What is not understood
stays.
"""

from __future__ import annotations

import bisect
import enum
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from autotune.targets.cuda.whole.declarations import (
    Declaration,
    Kind,
    UnbalancedError,
    declarations,
    opens_scope,
)
from autotune.targets.cuda.whole.macros import Macros
from autotune.targets.cuda.whole.tokens import Directive, Token, Tokens, nesting, tokenize

_ON_DEVICE = {"__device__", "__constant__", "__shared__", "__managed__"}
_NOT_ON_HOST = {"__global__", "constexpr", "consteval"}
_TOOLKIT_MACRO = re.compile(
    r"_*(CCCL|CG|CUB|CUDA|LIBCUDACXX|NV|THRUST)_\w+|QUALIFIERS|\w*DEVICE\w*"
)
_LASTING_PRAGMA = re.compile(r"pack|once|(push|pop)_macro|(nv_)?diag\w*")
HOST_MACROS = {
    **dict.fromkeys(
        ("__NVCC__", "__linux__", "__linux", "__unix__", f"__{os.uname().machine}__"), 1
    ),
    **dict.fromkeys(("__BYTE_ORDER__", "__ORDER_LITTLE_ENDIAN__"), 1234),
    **dict.fromkeys(("__BYTE_ORDER", "__LITTLE_ENDIAN"), 1234),
    **dict.fromkeys(("__SIZEOF_LONG__", "__SIZEOF_POINTER__", "__SIZEOF_SIZE_T__"), 8),
    **{"__GNUC__": 12, "__WORDSIZE": 64, "__SIZEOF_INT__": 4, "__SIZEOF_INT128__": 16},
}
"""What nvcc and its host compiler define. The user's `#if` gets them with the prefix `autotune`, so
that the toolkit's headers still see NVRTC."""

_tokenize = functools.lru_cache(1024)(tokenize)  # candidates have the same headers


class DeviceCode(NamedTuple):
    texts: dict[str, str]
    code: list[list[str]]
    """The tokens of each declaration that stays, and of each macro that those use."""
    declared: set[str]
    """The names that the files declare outside classes and functions."""


class _Fate(enum.Enum):
    KEPT = enum.auto()
    KEPT_IF_NAMED = enum.auto()
    DROPPED = enum.auto()


def device_code(files: Mapping[str, str], wanted: str, *, has_host_code: bool) -> DeviceCode:
    """The first file includes the others by their names here. `wanted` is a text that names the
    kernel, and defines the macros of the command line."""
    tokens = {name: _tokenize(text) for name, text in files.items()}
    request = tokenize(wanted)
    macros = Macros(each for file in (request, *tokens.values()) for each in file.directives)
    parsed = _parsed(tokens, macros) if has_host_code else {}
    program = _Program(macros, [each for file in parsed.values() for each in file.declarations])
    unparsed = [file for name, file in tokens.items() if name not in parsed]
    roots = [[x.text for x in (*each.code, *each.alternatives)] for each in (request, *unparsed)]
    edits, code = program.prune(parsed, roots)
    texts = {
        name: _edited(text, [*edits.get(name, ()), *_host_conditions(tokens[name])])
        for name, text in files.items()
    }
    return DeviceCode(texts, code, program.declared)


class _File:
    def __init__(self, tokens: Tokens, macros: Macros) -> None:
        self.declarations = list(declarations(tokens.code, macros))
        self._tokens = tokens
        self._starts = [each.whole.start for each in tokens.directives]

    def directives_in(self, declaration: Declaration) -> Sequence[Directive]:
        ends = declaration.tokens[0].start, declaration.tokens[-1].start
        return self._tokens.directives[slice(*(bisect.bisect(self._starts, at) for at in ends))]

    def alternatives_in(self, declaration: Declaration) -> list[Token]:
        start, stop = declaration.tokens[0].start, declaration.tokens[-1].start
        return [each for each in self._tokens.alternatives if start < each.start < stop]

    @property
    def loose_words(self) -> list[str]:
        """Of the alternatives outside all declarations, which stay."""
        inner = {x for each in self.declarations for x in self.alternatives_in(each)}
        return [each.text for each in self._tokens.alternatives if each not in inner]


def _parsed(tokens: Mapping[str, Tokens], macros: Macros) -> dict[str, _File]:
    """The files that are known to hold nothing but whole declarations."""
    openers = {name for name, bodies in macros.bodies.items() if any(map(_opens_block, bodies))}
    files: dict[str, _File] = {}
    fragments = []  # those that are, or may be, included inside a declaration
    for name, each in tokens.items():
        inner = [directive for directive in each.directives if directive.verb == "define"]
        with suppress(UnbalancedError):
            if openers.isdisjoint(macros.expanded(token.text for token in each.code)):
                file = files[name] = _File(each, macros)
                inner += (x for found in file.declarations for x in file.directives_in(found))
        fragments += _named_files(inner if name in files else each.directives, tokens)
    for name in fragments:
        if files.pop(name, None):
            fragments += _named_files(tokens[name].directives, tokens)
    return files


def _opens_block(body: Sequence[Token]) -> bool:
    """After such a macro, statements would pass for declarations."""
    texts = [each.text for each in body]
    scopes = sum(
        opens_scope(texts[at:]) for at, x in enumerate(texts) if x in ("namespace", "extern")
    )
    return texts.count("{") - texts.count("}") > scopes


def _named_files(directives: Sequence[Directive], files: Mapping[str, object]) -> list[str]:
    names = (each.text[1:-1] for directive in directives for each in directive.rest)
    return [name for name in names if name in files]


_Edit = tuple[Token, str | None]  # None blanks it out


class _Program:
    def __init__(self, macros: Macros, found: Sequence[Declaration]) -> None:
        self._macros = macros
        self.declared = {name for each in found for name in each.names}
        self._types = {x for each in found if not each.is_specialization for x in each.names}
        nested = [*found]
        for each in nested:
            nested += each.members
        self._bases = macros.expanded(name for each in nested for name in each.bases)
        self._on_device = {
            (owner, name)
            for scope, inside in (([""], found), *((each.names, each.members) for each in nested))
            for each in inside
            if each.kind is Kind.FUNCTION and self._is_device(self._head_of(each))
            for owner in scope
            for name in each.names
        }
        # What code at compile time asks about, as a trait does that looks for a member.
        askers = (x for x in found if x.kind is not Kind.FUNCTION or not self._is_host(x))
        self._probed = {name for each in askers for name in _in_probes(each.tokens)}
        variables = (x for x in found if x.kind is Kind.VARIABLE and not self._is_host(x))
        self._readable = {name for each in variables for name in each.names}

    def prune(
        self, files: Mapping[str, _File], roots: list[list[str]]
    ) -> tuple[dict[str, list[_Edit]], list[list[str]]]:
        """The edits to each file, and the code that is left. `roots` are in use anyway."""
        edits: dict[str, list[_Edit]] = defaultdict(list)
        code = [*roots, *(file.loose_words for file in files.values())]
        waiting: dict[str, list[int]] = defaultdict(list)
        absent = {}

        def keep(name: str, declaration: Declaration) -> None:
            file = files[name]
            edits[name] += (own := list(self._trimmed(declaration, file)))
            gone = {token for token, text in own if text is None}
            pragmas = (x for each in file.directives_in(declaration) for x in each.rest)
            tokens = (*declaration.tokens, *file.alternatives_in(declaration), *pragmas)
            code.append([each.text for each in tokens if each not in gone])

        for name, file in files.items():
            for each in file.declarations:
                fate = self._fate(each, file.alternatives_in(each))
                if fate is _Fate.KEPT:
                    keep(name, each)
                    continue
                absent[id(each)] = name, each
                for declared in each.names if fate is _Fate.KEPT_IF_NAMED else ():
                    waiting[declared].append(id(each))
        seen: set[str] = set()
        for tokens in code:  # which grows
            pairs = zip(["", *tokens], tokens, strict=False)
            for word in sorted({b for a, b in pairs if a != "." or b in self._macros}):
                if word not in seen:
                    seen.add(word)
                    code += ([x.text for x in body] for body in self._macros.bodies.get(word, ()))
                    for key in filter(absent.__contains__, waiting.get(word, ())):
                        keep(*absent.pop(key))
        for name, each in absent.values():
            edits[name] += _blanks(each, files[name])
        return edits, code

    def _head_of(self, declaration: Declaration, alternatives: Sequence[Token] = ()) -> set[str]:
        tokens = (*declaration.head, *declaration.specifiers, *alternatives)
        return self._macros.expanded(each.text for each in tokens)

    def _is_device(self, words: set[str]) -> bool:
        """A macro that we do not see, as one of the toolkit's, may stand for `__device__`."""
        unknown = (each for each in words if each not in self._macros and each.isupper())
        is_marked = bool(words & _ON_DEVICE) or words >= {"__attribute__", "device"}
        return is_marked or any(map(_TOOLKIT_MACRO.fullmatch, unknown))

    def _is_host(self, declaration: Declaration) -> bool:
        """Of a function or a variable."""
        words = self._head_of(declaration)
        is_constant = declaration.kind is Kind.VARIABLE and self._is_constant(declaration)
        return not (is_constant or self._is_device(words) or words & _NOT_ON_HOST)

    def _fate(self, declaration: Declaration, alternatives: Sequence[Token] = ()) -> _Fate:
        kind, names = declaration.kind, declaration.names
        words = self._head_of(declaration, alternatives)
        texts = [each.text for each in declaration.tokens[:3]]
        if kind is Kind.MACRO:
            is_marked = self._is_device(words) or "__global__" in words
            return _Fate.KEPT if is_marked else self._fate_of_macro(texts[0])
        if "template" in texts[:2] and texts[texts.index("template") + 1] != "<":
            return _Fate.DROPPED  # an explicit instance: NVRTC makes those that are used
        if self._is_device(words):
            return _Fate.KEPT
        if kind is Kind.FUNCTION and not words & _NOT_ON_HOST:
            inherits = declaration.owner or declaration.is_specialization
            name = (declaration.owner, names[0])
            is_kernel = declaration.is_specialization and "void" in words
            if inherits and (name in self._on_device or ("", names[0]) in self._on_device):
                return _Fate.KEPT
            is_deduction_guide = "->" in words and "auto" not in words
            may_count = is_kernel or is_deduction_guide or names[0] in self._probed
            return _Fate.KEPT_IF_NAMED if may_count else _Fate.DROPPED
        is_foreign = declaration.is_specialization and not self._types.issuperset(names)
        is_unnamed = not names or any(x in self._macros or x[:8] == "operator" for x in names)
        if is_foreign or is_unnamed or texts[:2] == ["using", "namespace"]:
            return _Fate.KEPT
        if kind is Kind.VARIABLE and not self._is_constant(declaration):
            return _Fate.DROPPED if self._readable.isdisjoint(names) else _Fate.KEPT_IF_NAMED
        return _Fate.KEPT_IF_NAMED

    def _fate_of_macro(self, name: str) -> _Fate:
        """It goes if all that it can make is a host function or an explicit instance."""
        for body in self._macros.bodies.get(name, [[]]):
            try:
                made = list(declarations(body, self._macros))
            except UnbalancedError:
                return _Fate.KEPT
            if not made or any(each.text == "namespace" for each in body):
                return _Fate.KEPT
            for each in made:
                is_instance = each.tokens[0].text == "template" and each.tokens[1].text != "<"
                is_plain = each.kind is Kind.FUNCTION and not (each.is_specialization or each.owner)
                if not (is_instance or is_plain) or self._fate(each) is not _Fate.DROPPED:
                    return _Fate.KEPT
        return _Fate.DROPPED

    def _is_constant(self, variable: Declaration) -> bool:
        """Whether device code may read it."""
        texts = [each.text for each in variable.head]
        last_star = max((at for at, each in enumerate(texts) if each == "*"), default=0)
        words = self._macros.expanded(texts)
        is_const = "const" in self._macros.expanded(texts[last_star:])
        return "constexpr" in words or (is_const and ("extern" not in words or "=" in words))

    def _trimmed(self, declaration: Declaration, file: _File) -> Iterator[_Edit]:
        """The edits to one that stays."""
        for member in declaration.members:
            words = self._head_of(member, file.alternatives_in(member))
            texts = [each.text for each in member.tokens]
            is_special = not {*declaration.names, "operator="}.isdisjoint(member.names)
            if member.kind is Kind.VARIABLE and "static" in words:
                stays = self._is_constant(member) or self._is_device(words)
            elif member.kind is not Kind.FUNCTION or self._is_device(words):
                stays = True
            elif is_special and texts[-4:] == ["(", ")", "{", "}"] and len(texts) <= 6:
                stays = True  # a `__shared__` or `__constant__` object may have such an empty one
            else:  # these decide what a trait finds, or the layout of this or a derived class
                stays = bool(words & {"virtual", "override", "constexpr", "__global__"})
                stays |= is_special and not self._bases.isdisjoint(declaration.names)
                stays |= not (is_special or self._probed.isdisjoint(member.names))
                stays |= texts[-2:-1] in (["default"], ["delete"]) and texts[-3] == "="
            yield from self._trimmed(member, file) if stays else _blanks(member, file)


def _in_probes(tokens: Sequence[Token]) -> Iterator[str]:
    """The words in the brackets after each `decltype` and `requires`."""
    depth, is_next = 0, False
    for text, _ in tokens:
        if depth or (is_next and nesting(text) > 0):
            depth += nesting(text)
            yield text
        else:
            is_next = text in ("decltype", "requires")


def _blanks(declaration: Declaration, file: _File) -> Iterator[_Edit]:
    """Its directives still count, but for a pragma that belongs to a statement."""
    yield from ((each, None) for each in (*declaration.tokens, *file.alternatives_in(declaration)))
    for whole, verb, rest in file.directives_in(declaration):
        is_lasting = verb != "pragma" or (rest and _LASTING_PRAGMA.fullmatch(rest[0].text))
        if verb == "include" or not is_lasting:
            yield whole, None


def _host_conditions(tokens: Tokens) -> Iterator[_Edit]:
    """Makes each `#if` take the branch that it takes under nvcc, through other macros too."""
    for _, verb, rest in tokens.directives:
        read = rest[1:] if verb == "define" else rest if verb.startswith(("if", "elif")) else ()
        yield from ((x, f"autotune{x.text}") for x in read if x.text in HOST_MACROS)


def _edited(text: str, edits: list[_Edit]) -> str:
    pieces, done = list[str](), 0
    for token, new in sorted(edits, key=lambda edit: edit[0].start):
        pieces += (
            text[done : token.start],
            re.sub(r"[^\n]", " ", token.text) if new is None else new,
        )
        done = token.stop
    return "".join((*pieces, text[done:]))
