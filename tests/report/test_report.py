"""Reports as objects, text, HTML and data frames."""

import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from sample_reports import REPORT, TRIALS, failed, timed, two_loops

from autotune import TuningError
from autotune.report import Report, Trial
from autotune.report.tables import Table, number

MARKUP = "<script>alert('a & b')</script>"


class Page(HTMLParser):
    """The tags and the text that a browser would find."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(params=["text", "html"])
def shown(request):
    return str if request.param == "text" else lambda report: Page(report._repr_html_()).text


def test_best_is_the_winner_of_the_longest_loop():
    report = two_loops()
    assert (report.best.loop, report.best.config) == (1, {"block": 32})
    assert (len(report.trials), len(report.winners), report.seconds) == (11, 2, 1.75)


def test_merging_nothing_is_refused():
    with pytest.raises(ValueError, match="at least one report"):
        Report.merge([])


def test_shows_winner_gain_share_and_failures(shown):
    text = shown(REPORT)
    assert "jacobi on Example GPU" in text
    assert "Winner: tile=4, block=128, mode=row" in text
    assert "250 us, 3,600 GB/s (75% of peak), 1,800 GFLOP/s, 2.00x as fast as the default" in text
    assert "does not fit in the cache" in text
    assert "Failed: 5 of 9" in text
    for trial in TRIALS:
        if trial.reason:
            assert trial.reason.splitlines()[-1] in text


def test_each_loop_has_its_own_default(shown):
    second = shown(two_loops()).partition("Winner of loop 1: block=32")[2]
    assert "500 GFLOP/s, the default" in second


def test_a_failed_default_gives_no_gain(shown):
    assert "the default failed" in shown(replace(REPORT, trials=TRIALS[1:]))


def test_a_report_without_timings(shown):
    assert "not timed" in shown(replace(REPORT, trials=(), winners=(Trial(config={}),)))
    hopeless = replace(REPORT, trials=TRIALS[1:2], winners=())
    assert "No winner" in shown(hopeless)
    with pytest.raises(TuningError, match="no candidate that worked"):
        _ = hopeless.best


def test_thousands_of_failures_stay_short_and_hide_no_status(shown):
    flood = [failed("compile", f"error {n}" + "x" * 9000, tile=n) for n in range(3000)]
    text = shown(replace(REPORT, trials=(*flood, *TRIALS)))
    assert len(text) < 50_000
    assert "not done after 5 s" in text
    assert "and 2,993 with other reasons" in text


def test_users_text_stays_text():
    trials = (timed(2.0, 0.1, **{MARKUP: MARKUP}), failed("compile", MARKUP + "\x1b[2J", a=MARKUP))
    report = Report(
        kernel=MARKUP, device=MARKUP, arguments=(MARKUP,), trials=trials, winners=trials[:1]
    )
    page = Page(report._repr_html_())
    assert "script" not in page.tags
    assert f"{MARKUP} on {MARKUP}" in page.text
    assert "\x1b" not in str(report)


def test_a_compilers_colour_codes_are_dropped(shown):
    trial = failed("compile", "k.c:4: \x1b[01;31m\x1b[Kerror:\x1b[m no tile", tile=1)
    assert "k.c:4: error: no tile" in shown(replace(REPORT, trials=(trial,)))


def test_data_frame():
    pytest.importorskip("pandas")
    frame = REPORT.to_pandas()
    assert list(frame.columns[:3]) == ["tile", "block", "mode"]
    assert frame["tile"].tolist() == [trial.config["tile"] for trial in TRIALS]
    assert frame.index[frame["winner"]].tolist() == [2]
    assert frame["time_us"].isna().tolist() == (frame["status"] != "ok").tolist()
    assert replace(REPORT, trials=()).to_pandas().empty


def test_a_parameter_named_like_a_result_keeps_its_values():
    pytest.importorskip("pandas")
    trial = timed(5.0, 0.1, loop=7, config_loop=8)
    row = replace(REPORT, trials=(trial,)).to_pandas().iloc[0]
    assert (row["loop"], row["config_config_loop"], row["config_loop"]) == (0, 7, 8)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ModuleNotFoundError, match=r"kernel-autotune\[report\]"):
        REPORT.to_pandas()


def test_table_aligns_numbers_right_and_words_left():
    table = Table(["case", "rate"], [["a", "1,200 GB/s"], ["long\none", None]], "Title", ["Note"])
    assert str(table).splitlines() == [
        "Title",
        "case            rate",
        "a         1,200 GB/s",
        "long one           -",
        "Note",
    ]


def test_table_escapes_every_part():
    page = Page(Table([MARKUP], [[MARKUP]], MARKUP, [MARKUP]).html())
    assert page.text == MARKUP * 4


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (0.01234, "0.0123"), (9.999, "10.0"), (12.34, "12.3"), (12345.6, "12,346")],
)
def test_numbers_have_three_digits(value, text):
    assert number(value) == text


def test_the_warm_path_imports_nothing_heavy():
    script = "import sys, autotune.cache, autotune.tuning.progress; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    heavy = {"pandas", "matplotlib", "tqdm", "filelock", "html", "gzip", "platformdirs"}
    assert not heavy & set(output.split())
