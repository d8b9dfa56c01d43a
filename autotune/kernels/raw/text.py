"""Puts the user's sources, their headers and the macros together."""

from __future__ import annotations

import codecs
import inspect
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from autotune.cache.keys import digest
from autotune.errors import CompileError
from autotune.kernels.raw import scopes
from autotune.kernels.raw.macros import spell_macros, without_overrides
from autotune.runtime.steps import Site

if TYPE_CHECKING:
    from autotune.kernels.raw.kernel import Declaration

# A macro that names a file counts too, since `#include NAME` may follow.
_INCLUDE = re.compile(r'^(\s*#\s*(?:include|define\s+\w+)\s*)(["<])([^">\n]+)[">]', re.MULTILINE)
_COMPUTED_INCLUDE = re.compile(r"^\s*#\s*include\s+\w", re.MULTILINE)
_BODY = "autotune_body_"


class _Header(NamedTuple):
    text: str
    has_mark: bool
    """Whether the file starts with a byte-order mark."""


class Text:
    """A kernel's files as they are now. `macros` are those that might name a header."""

    def __init__(self, declaration: Declaration, macros: str) -> None:
        script = inspect.unwrap(declaration.function).__code__.co_filename
        self.files: dict[Path, int] = {}
        """When each of the user's files was last changed, from before it was read."""
        pieces, origins, folders = [], [], []
        for number, part in enumerate(declaration.parts):
            name = f"autotune_source_{number}_"
            if isinstance(part, str):
                text, origin = part.removeprefix("\ufeff"), _origin(part, script, declaration.lines)
            else:
                text, origin = _read(Path(part), self.files), (os.fspath(part), 1)
            _refuse_nul(text, *origin)
            pieces.append(f'#line 1 "{name}"\n{text}\n\n')
            origins.append((name, *origin))
            folders.append(os.path.dirname(os.path.abspath(script if text is part else origin[0])))
        self.body = "".join(pieces)
        folders = list(dict.fromkeys([*folders, *declaration.include_dirs]))
        self._searched = [*_folders_in(declaration.flags), *folders]
        self._headers, lacks_some = _headers(macros + self.body, self._searched, self.files)
        texts = [each.text for each in self._headers.values()]
        self.includes = digest(*texts) if texts else ""
        self.with_headers = "\n".join((self.body, *texts))
        self._is_cuda = declaration.platform == "cuda"
        existing = filter(os.path.isdir, dict.fromkeys(folders))
        self._site = Site(tuple(existing) if texts or lacks_some else (), tuple(origins))
        self._names = {path: f"autotune_header_{at}_" for at, path in enumerate(self._headers)}
        toolkits = [Path(each).resolve() for each in self._searched if _is_toolkit(each)]
        self._own = {x for x in self._headers if not any(map(x.is_relative_to, toolkits))}
        self._choices: dict[tuple[str, str, Path | None], Path | None] = {}
        self._edits: dict[str, tuple[str, Site]] = {}

    def with_macros(self, head: str, macros: Mapping[str, Any]) -> tuple[str, Site]:
        """What the compiler gets. The `head` is ours, and sees none of the macros."""
        if (spelt := head + spell_macros(macros)) not in self._edits:
            self._edits[spelt] = self._edited(head, macros)
        return self._edits[spelt]

    def _edited(self, head: str, macros: Mapping[str, Any]) -> tuple[str, Site]:
        """A header that needs an edit has a stand-in, and so has each that leads to it."""
        headers = self._headers
        texts = {
            path: self._fit(each.text, path.parent, macros) if path in self._own else each.text
            for path, each in headers.items()
        }
        edited = [
            path
            for path, each in headers.items()
            if texts[path] != each.text or (each.has_mark and self._is_cuda)  # NVRTC refuses a mark
        ]
        included = {
            path: {self._chosen(each, path.parent) for each in _INCLUDE.finditer(text)}
            for path, text in (texts.items() if edited else ())
        }
        for path in edited:
            edited += [each for each in headers if path in included[each] and each not in edited]
        body = spell_macros(macros) + self._fit(self.body, None, macros)
        text, stand_ins = self._with_stand_ins(body, {path: texts[path] for path in edited})
        site = self._site._replace(
            folders=(*self._site.folders, *dict.fromkeys(str(path.parent) for path in edited)),
            origins=(*self._site.origins, *((n, str(path), 1) for path, n in self._names.items())),
            headers=stand_ins,
        )
        if self._is_cuda:
            own = {path: each for path, each in texts.items() if path in self._own}
            whole, copies = self._with_stand_ins(body, own)
            main = f'{head}#include "{_BODY}"\n'
            site = site._replace(copies=(("", main), (_BODY, whole), *copies))
        return head + text, site

    def _with_stand_ins(
        self, body: str, texts: dict[Path, str]
    ) -> tuple[str, tuple[tuple[str, str], ...]]:
        """The body, and the name and the text of a stand-in for each of these headers."""
        names = {path: self._names[path] for path in texts}
        return self._redirected(body, None, names), tuple(
            (name, f'#line 1 "{name}"\n{self._redirected(texts[path], path.parent, names)}\n')
            for path, name in names.items()
        )

    def _fit(self, text: str, folder: Path | None, macros: Mapping[str, Any]) -> str:
        """Makes a file agree with these macros."""
        text = without_overrides(text, macros)
        if not (self._is_cuda and macros):
            return text
        found = list(scopes.templates(text, macros))
        for each in _INCLUDE.finditer(text):
            if "define" not in each[1] and self._chosen(each, folder) not in self._own:
                found += scopes.toolkit_header(text, each, macros)
        return scopes.without_macros(text, found, macros)

    def _redirected(self, text: str, folder: Path | None, stand_ins: dict[Path, str]) -> str:
        """A stand-in has left the `folder` of its header, so it names the neighbours in full."""

        def directive(found: re.Match[str]) -> str:
            path = self._chosen(found, folder)
            if path is None or not (folder or path in stand_ins):
                return found[0]
            return f'{found[1]}"{stand_ins.get(path, path)}"'

        return _INCLUDE.sub(directive, text) if stand_ins else text

    def _chosen(self, directive: re.Match[str], folder: Path | None) -> Path | None:
        """The file that the compiler would take, if it is one of the user's."""
        if (key := (directive[2], directive[3], folder)) not in self._choices:
            own = [str(folder or os.curdir)] if directive[2] == '"' else []
            paths = _files_named(directive[3], [*own, *self._searched, os.curdir])
            self._choices[key] = next(iter(paths), None)
        return self._choices[key]


def _read(path: Path, files: dict[Path, int]) -> str:
    files.setdefault(path.absolute(), path.stat().st_mtime_ns)
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _refuse_nul(text: str, file: str, first_line: int) -> None:
    """A compiler would take it for the end of the text."""
    before, nul, _ = text.partition("\0")
    if nul:
        line = first_line + before.count("\n")
        raise CompileError(
            f"{file}, line {line}: the source has a NUL byte. Save a UTF-16 file as UTF-8; in a "
            "Python string, write C's '\\0' as '\\\\0'"
        )


def _origin(text: str, script: str, lines: list[str]) -> tuple[str, int]:
    """Where a string stands in the script, if it stands there as it is."""
    whole = "".join(lines)
    start = whole.find(text)
    return ("<source>", 1) if start < 0 else (script, whole.count("\n", 0, start) + 1)


def _folders_in(flags: tuple[str, ...]) -> Iterator[str]:
    for flag, following in itertools.pairwise((*flags, "")):
        if match := re.fullmatch(r"(?:-I|--include-path=?)\s*(.*)", flag):
            yield match[1] or following


def _headers(
    text: str, folders: list[str], files: dict[Path, int]
) -> tuple[dict[Path, _Header], bool]:
    """Every header that might be included, and whether any was not found.

    To a compiler, a text that is no file lies in the working directory.
    """
    found: dict[Path, _Header] = {}
    lacks_some = False
    pending, includes_a_macro = [(text, os.curdir)], False
    named_by_macros: list[tuple[str, str]] = []
    for including, own_folder in pending:
        names: list[tuple[str, str]] = []
        for verb, _, name in _INCLUDE.findall(including):
            (named_by_macros if "define" in verb else names).append((name, own_folder))
        # Until an `#include` takes a macro, such a file is only the program's data.
        includes_a_macro |= bool(_COMPUTED_INCLUDE.search(including))
        if includes_a_macro:
            names, named_by_macros = names + named_by_macros, []
        for name, folder in names:
            paths = _files_named(name, [folder, *folders])
            lacks_some |= not paths
            for path in (each for each in paths if each not in found):
                has_mark = path.read_bytes().startswith(codecs.BOM_UTF8)
                # To GCC a NUL is a space, and this header may lie in a branch that is not taken.
                found[path] = header = _Header(_read(path, files).replace("\0", " "), has_mark)
                pending.append((header.text, str(path.parent)))
    return found, lacks_some


def _files_named(name: str, folders: list[str]) -> list[Path]:
    places = (Path(folder, name) for folder in folders)
    return [each.resolve() for each in places if os.path.isfile(each)]


def _is_toolkit(folder: str) -> bool:
    return bool(_files_named("cuda_runtime.h", [folder]) or _files_named("cub/cub.cuh", [folder]))
