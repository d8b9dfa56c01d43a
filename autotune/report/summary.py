"""A report's text and HTML forms: the same facts and tables, rendered twice."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from autotune.report.analysis import LoopSearch, describe, searches
from autotune.report.report import Report
from autotune.report.tables import MISSING, Table, element, escape, number, percent, printable
from autotune.report.trial import Trial

LEADERS = 5
FAILURES = 12
HEADLINE_CHARS = 160
LOG_CHARS = 4000


def as_text(report: Report) -> str:
    """The report for a terminal."""
    title, *facts = _heading(report)
    blocks = ["\n  ".join([title, *facts]), *map("\n  ".join, _remarks(report))]
    for search, loops in _distinct(report):
        blocks.append("\n  ".join(_verdict(report, search, loops)))
        if search.ranked:
            blocks.append(_leaders(report, search).text())
        if failures := _failures(search):
            lines = [_failure_counts(search)]
            for group in failures[:FAILURES]:
                lines += [f"  {_failed(search, group)}", f"    {_headline(group[0].reason)}"]
            blocks.append("\n".join(lines + _omitted(failures)))
    return printable("\n\n".join(blocks))


def as_html(report: Report) -> str:
    """The report for a notebook. A failure unfolds to its whole log."""
    parts = [_paragraph(_heading(report)), *map(_paragraph, _remarks(report))]
    for search, loops in _distinct(report):
        parts.append(_paragraph(_verdict(report, search, loops)))
        if search.ranked:
            parts.append(_leaders(report, search).html())
        if failures := _failures(search):
            parts.append(_paragraph([_failure_counts(search)]))
            for group in failures[:FAILURES]:
                reason = group[0].reason
                parts.append(
                    f"<details><summary>{escape(_failed(search, group))} &mdash; "
                    f"{element('i', _headline(reason))}</summary>"
                    '<pre style="font-family:monospace;margin:0.3em 1.5em">'
                    f"{escape(_shorten(reason, LOG_CHARS))}</pre></details>"
                )
            parts += [element("p", line) for line in _omitted(failures)]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _distinct(report: Report) -> list[tuple[LoopSearch, str]]:
    """Each search once, with the loops that share it in words; no words if there is just one."""
    groups: dict[object, list[LoopSearch]] = {}
    found = searches(report)
    for loop, search in found.items():
        is_timed = search.winner and search.winner.elapsed_s
        key = repr(replace(search.winner, loop=0)) if search.winner and is_timed else loop
        groups.setdefault(key, []).append(search)
    distinct = []
    for group in groups.values():
        numbers = ", ".join(str(each.loop) for each in group)
        words = f" of loop{'s' * (len(group) > 1)} {numbers}" * (len(found) > 1)
        distinct.append((max(group, key=lambda each: len(each.trials)), words))
    return distinct


def _paragraph(lines: list[str]) -> str:
    first, *rest = lines
    body = "<br>".join([element("b", first), *map(escape, rest)])
    return f'<p style="margin:0.8em 0 0.3em">{body}</p>'


def _heading(report: Report) -> list[str]:
    count = sum(len(search.trials) for search, _ in _distinct(report))
    effort = f"{count:,} {'trial' if count == 1 else 'trials'}"
    if report.seconds is not None:
        effort += f" in {number(report.seconds, 's')}"
    if report.objective != "time":
        effort += f"; tuned for {report.objective}"
    if report.peak_gbps:
        effort += f"; peak bandwidth {number(report.peak_gbps, 'GB/s')}"
    if report.fits_cache:
        effort += "; the data fits in the cache, so rates can pass the peak"
    elif report.fits_cache is not None:
        effort += "; the data does not fit in the cache"
    return [f"{report.kernel} on {report.device}", *report.arguments, effort]


def _remarks(report: Report) -> list[list[str]]:
    fused = [["These lines share a launch:", *lines.splitlines()] for lines in report.fused]
    return fused + [each.splitlines() for each in report.bottlenecks]


def _verdict(report: Report, search: LoopSearch, loops: str) -> list[str]:
    winner = search.winner
    if winner is None:
        return [f"No winner{loops}"]
    facts = ["not timed" if winner.time_us is None else number(winner.time_us, "us")]
    if winner.energy_j is not None:
        facts.append(number(1e3 * winner.energy_j, "mJ"))
    if winner.gbps is not None:
        share = f" ({percent(winner.gbps, report.peak_gbps)} of peak)" if report.peak_gbps else ""
        facts.append(number(winner.gbps, "GB/s") + share)
    if winner.gflops is not None:
        facts.append(number(winner.gflops, "GFLOP/s"))
    if search.default and search.default.config == winner.config:
        facts.append("the default")
    elif search.gain is not None:
        facts.append(f"{search.gain:.2f}x as fast as the default")
    elif search.default and search.default.status != "ok":
        facts.append("the default failed")
    return [f"Winner{loops}: {describe(winner.config)}", ", ".join(facts)]


def _leaders(report: Report, search: LoopSearch) -> Table:
    """The fastest few candidates, and the winner and the default wherever they came."""
    shown = {
        rank: trial
        for rank, trial in enumerate(search.ranked, 1)
        if rank <= LEADERS or search.role(trial)
    }
    trials = shown.values()
    measures = {
        "time (us)": [number(trial.time_us) for trial in trials],
        "energy (mJ)": [number(trial.energy_j and 1e3 * trial.energy_j) for trial in trials],
        "GB/s": [number(trial.gbps) for trial in trials],
        "of peak": [percent(trial.gbps, report.peak_gbps) for trial in trials],
        "GFLOP/s": [number(trial.gflops) for trial in trials],
        "registers": [str(trial.registers or MISSING) for trial in trials],
    }
    measures = {name: cells for name, cells in measures.items() if set(cells) != {MISSING}}
    rows = [
        [rank, *map(trial.config.get, search.varied), *cells, search.role(trial)]
        for (rank, trial), *cells in zip(shown.items(), *measures.values(), strict=True)
    ]
    return Table(["rank", *search.varied, *measures, ""], rows)


def _failures(search: LoopSearch) -> list[list[Trial]]:
    """The failed trials grouped by reason, with one group of each status before any second."""
    groups: dict[str, dict[str, list[Trial]]] = {}
    for trial in search.trials:
        if trial.status != "ok":
            groups.setdefault(trial.status, {}).setdefault(trial.reason, []).append(trial)
    turns = [pair for reasons in groups.values() for pair in enumerate(reasons.values())]
    return [group for _, group in sorted(turns, key=lambda pair: pair[0])]


def _failure_counts(search: LoopSearch) -> str:
    counts = Counter(trial.status for trial in search.trials if trial.status != "ok")
    listed = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    return f"Failed: {counts.total():,} of {len(search.trials):,} ({listed})"


def _failed(search: LoopSearch, group: list[Trial]) -> str:
    first = group[0]
    config = {name: value for name, value in first.config.items() if name in search.varied}
    others = f" and {len(group) - 1:,} more" if len(group) > 1 else ""
    return f"{first.status}: {describe(config or first.config)}{others}"


def _omitted(failures: list[list[Trial]]) -> list[str]:
    count = sum(map(len, failures[FAILURES:]))
    return [f"  and {count:,} with other reasons: see .trials or .to_pandas()"] if count else []


def _headline(reason: str) -> str:
    """The line of a log that says most: its first error, else its first line."""
    lines = reason.strip().splitlines() or ["no reason was recorded"]
    line = next((line for line in lines if "error" in line.lower()), lines[0])
    return _shorten(line.strip(), HEADLINE_CHARS)


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."
