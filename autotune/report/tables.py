"""Tables as aligned text and as HTML, and the way that numbers are written in them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

MISSING = "-"

_QUANTITY = re.compile(r"[-+]?\d[\d,.]*(e[-+]?\d+)? ?[A-Za-z%/]*")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True, repr=False)
class Table:
    """A header and rows, under an optional title and lead, and above optional notes.

    Cells are shown by `str`, and None as a dash. A column of numbers, with or without units, is
    aligned to the right. The HTML sets no colours, so it follows the notebook's theme.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    title: str = ""
    notes: Sequence[str] = ()
    lead: str = ""

    def text(self) -> str:
        """The table as lines of aligned text."""
        cells, numeric = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join(
                cell.rjust(width) if right else cell.ljust(width)
                for cell, width, right in zip(row, widths, numeric, strict=True)
            ).rstrip()
            for row in cells
        ]
        heading = filter(None, [self.title, self.lead])
        return printable("\n".join([*heading, *lines, *self.notes]))

    def html(self) -> str:
        """The table as HTML, with all its text escaped."""
        (header, *rows), numeric = self._cells()

        def line(tag: str, row: list[str]) -> str:
            cells = (
                f'<{tag} style="text-align:{"right" if right else "left"}">{escape(cell)}</{tag}>'
                for cell, right in zip(row, numeric, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        title = element("b", self.title) if self.title else ""
        title += f"<br>{escape(self.lead)}" if self.lead else ""
        body = "".join(line("td", row) for row in rows)
        notes = "".join(element("p", note) for note in self.notes)
        # The classes keep MathJax from reading a pair of dollar signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{title}'
            '<table style="margin:0.3em 0 0.8em;table-layout:auto">'
            f"<thead>{line('th', header)}</thead><tbody>{body}</tbody></table>{notes}</div>"
        )

    __repr__ = text
    _repr_html_ = html

    def _cells(self) -> tuple[list[list[str]], list[bool]]:
        """The text of the header and the rows, and which columns hold numbers."""
        cells = [
            [MISSING if cell is None else printable(" ".join(str(cell).split())) for cell in row]
            for row in (self.header, *self.rows)
        ]
        numeric = [
            all(cell in ("", MISSING) or _QUANTITY.fullmatch(cell) for cell in column[1:])
            for column in zip(*cells, strict=True)
        ]
        return cells, numeric


def printable(text: str) -> str:
    """`text` without the characters that would drive a terminal, or that it cannot encode."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", _COLOUR.sub("", text).replace("\r\n", "\n"))


def escape(text: str) -> str:
    """`text` as HTML that shows it literally."""
    import html

    return html.escape(printable(text))


def element(tag: str, text: str) -> str:
    """An HTML element that holds `text` literally."""
    return f"<{tag}>{escape(text)}</{tag}>"


def number(value: float | None, unit: str = "") -> str:
    """At least three significant digits and no exponent: "0.0123", "12.3", "1,234 GB/s"."""
    if value is None:
        return MISSING
    decimals = next((places for places in range(6) if abs(value) >= 99.95 / 10**places), 0)
    return f"{value:,.{decimals}f} {unit}".rstrip()


def percent(part: float | None, whole: float | None) -> str:
    """`part` as a share of `whole`, such as "89%"."""
    return f"{part / whole:.0%}" if part is not None and whole else MISSING
