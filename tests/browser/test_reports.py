"""Reports in headless Chromium. `make test-browser` runs these."""

import re
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect, sync_playwright

import foxhunt_lit as fx
from benchmarks.report import chromium, write_minutes
from tests.making import QUICK, STUDY, long_frame, read_run, read_study, states_of, table_of, walk_frame

ODD = "<a href='x'>A&B</a></script><b>"
LABELS = ["<b>&amp;%{x}", "<br>$x$", "2020"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield chromium(playwright)


def drawn(page):
    """Waits for the charts of a page or a frame, each of which must show something."""
    expect(page.locator(".plot.drawn").first).to_be_attached()
    expect(page.locator(".plot:not(.drawn)")).to_have_count(0)
    assert page.locator(".plot:has(.js-line, .point)").count() == page.locator(".plot").count()
    return page


@pytest.fixture
def opened(browser):
    """Opens a file, far from UTC. No page may raise an error or ask for anything else."""
    trouble = []

    def open_file(path, wait=drawn, **options):
        page = pages.enter_context(browser.new_page(offline=True, timezone_id="America/Los_Angeles", **options))
        address = Path(path).absolute().as_uri()
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.extend([message.text] * (message.type == "error")))
        page.on("request", lambda request: trouble.extend({request.url} - {address}))
        page.goto(address)
        return wait(page) if wait else page

    with ExitStack() as pages:
        yield open_file
    assert not [each for each in trouble if not str(each).startswith("blob:")]


def titles(page):
    return set(page.locator("h2, h3").all_text_contents())


def chart(page, title):
    return page.get_by_role("figure", name=title, exact=True)


def point_at(page, element, across=0.5):
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + box["height"] / 2)


def backtest_of(symbols, days):
    """Writes the folder `run`."""
    bars = long_frame({symbol: walk_frame(days, seed) for seed, symbol in enumerate(symbols)})
    weights = np.random.default_rng(0).choice([-0.2, 0, 0.3], len(bars))
    return fx.backtest(bars, bars[["date", "symbol"]].assign(weight=weights), out="run")


def test_a_time_chart_zooms_and_shows_the_value_under_the_pointer(foxhunt, opened):
    net = backtest_of(["A"], 1500).returns.set_index("timestamp")["net"]
    page = opened("run/report.html")
    growth, drawdown = chart(page, "Return after costs"), chart(page, "Drawdown")

    def ranges(plot):
        times, values = plot.evaluate("plot => [plot.layout.xaxis.range, plot.layout.yaxis.range]")
        return pandas.to_datetime(times, format="ISO8601", utc=True).tolist(), values[1] - values[0]

    whole, height = ranges(growth)
    point_at(page, area := growth.locator(".nsewdrag"), 0.5)
    page.mouse.down()
    point_at(page, area, 0.53)
    page.mouse.up()
    expect(drawdown.locator(".xtick").first).to_contain_text(re.compile("Nov|Dec"))
    (first, last), zoomed_height = ranges(growth)
    assert (last - first) / (whole[1] - whole[0]) == pytest.approx(0.03, abs=0.005)
    assert (zoomed_height < height / 2, ranges(drawdown)[0]) == (True, [first, last])

    point_at(page, area, 0.4)
    days = first + 0.4 * (last - first) + pandas.to_timedelta(range(-2, 3), "D")
    expect(label := growth.locator(".hoverlayer")).to_contain_text(re.compile("|".join(days.strftime("%Y-%m-%d"))))
    date, value = re.match(r"([\d-]{10})backtest : (.+?)%", label.text_content().replace("\u2212", "-")).groups()
    assert float(value) / 100 == pytest.approx((1 + net[:date]).prod() - 1, rel=1e-3)

    # On a busy machine, the two clicks of a double-click can come too far apart.
    growth.get_by_role("button", name="Autoscale").click()
    expect(drawdown.locator(".xtick").first).not_to_contain_text(re.compile("Nov|Dec"))
    assert ranges(growth) == (whole, height)


def test_symbols_stay_text_in_tables_labels_and_tooltips_and_the_verdict_needs_no_script(foxhunt, opened):
    result = backtest_of(LABELS, 100)
    page = opened("run/report.html")
    profits = chart(page, "Profit, by symbol")
    ranked = [each["symbol"] for each in sorted(result.summary["symbols"], key=lambda each: -each["pnl"])]
    assert profits.locator(".ytick").all_text_contents() == ranked
    for row, symbol in enumerate(ranked):
        point_at(page, profits.locator(".point").nth(row))
        expect(profits.locator(".hovertext")).to_contain_text(f"{symbol}: ")

    plain = opened("run/report.html", wait=None, java_script_enabled=False)
    assert result.verdict["reason"][1:] in plain.inner_text("#verdict")
    assert set(LABELS) <= set(plain.locator("td").all_inner_texts())


def test_a_report_draws_in_a_notebooks_frame_and_in_one_like_mlflows(foxhunt, opened):
    Path("notebook.html").write_text(backtest_of(["A"], 100)._repr_html_(), encoding="utf-8")
    page = opened("notebook.html", wait=None)
    frame = drawn(page.frame_locator("iframe"))
    frame.get_by_role("link", name="Round trips").click()
    expect(frame.get_by_role("heading", name="Round trips", exact=True)).to_be_in_viewport()

    # MLflow's artifact viewer gives the same kind of frame a blob's address.
    page.eval_on_selector(
        "iframe",
        """frame => {
            const src = URL.createObjectURL(new Blob([frame.srcdoc], {type: "text/html"}));
            frame.replaceWith(Object.assign(document.createElement("iframe"), {src, sandbox: "allow-scripts"}));
        }""",
    )
    drawn(page.frame_locator("iframe"))


def test_a_run_shows_its_verdict_and_keeps_odd_names_as_text(foxhunt, opened):
    table = table_of(fx.Synthetic(bars=1500, strength=0.6).load().symbols[0]).rename_columns({"signal": "<i>up</i>"})
    pq.write_table(table.append_column("symbol", pa.repeat(ODD, len(table))), "bars.parquet")
    settings = ["model=linear", "data.path=bars.parquet", "data.extra_features=['<i>up</i>']"]
    assert foxhunt("train", *settings, "out=<b>a")[0] == 0
    page = opened("<b>a/report.html")
    assert page.inner_text("h1") == f"linear on {ODD}"
    assert page.inner_text("#verdict strong").lower() == read_run("<b>a")[0]["verdict"]["label"]
    assert {"Drawdown", "Folds", "Fills, by order", "Round trips", "Forecasts", "Seconds, by phase"} <= titles(page)
    assert "extra/<i>up</i>" in page.locator("svg text").all_text_contents()
    assert page.locator(".shape-label-text").all_text_contents() == [f" fold {fold}" for fold in range(4)]

    assert foxhunt("train", *settings[1:], *QUICK, "out=agent")[0] == 0
    assert "val/sharpe, as a mean over folds and seeds" in Path("agent/report.html").read_text()
    assert foxhunt("compare", "<b>a", "agent", "--out", "both")[0] == 0
    both = opened("both/report.html")
    assert both.locator(".legendtext").all_text_contents() == ["<b>a", "agent"]
    point_at(both, both.locator(".nsewdrag").first)
    expect(both.locator(".hoverlayer").first).to_contain_text("<b>a : ")
    assert page.locator("a:not(nav a), b, i").count() == both.locator("a, b, i").count() == 0


def test_a_long_title_stays_clear_of_its_charts_buttons(foxhunt, opened):
    backtest_of(["A"], 300)
    first = opened("run/report.html").locator(".chart").first
    right_edge = """title => {
        title.textContent = "a ".repeat(200);
        const text = new Range();
        text.selectNodeContents(title);
        return text.getBoundingClientRect().right;
    }"""
    assert first.locator("h3").evaluate(right_edge) <= first.locator(".modebar").bounding_box()["x"]


def test_a_study_shows_its_pruned_trials_along_each_setting(foxhunt, opened):
    assert foxhunt("train", *STUDY, "model.gamma=interval(0.5,0.9)", "study.trials=6", "study.pack=6")[0] == 0
    page = opened("study/report.html")
    assert {"sharpe of the complete trials", "Importance of each setting", "Return after costs"} <= titles(page)
    assert page.locator("td", has_text="pruned").count() == states_of(read_study()).count("PRUNED") > 0
    assert [chart(page, key).locator(".point").count() for key in ("model.lr", "model.gamma")] == [6, 6]
    point_at(page, chart(page, "model.lr").locator(".point").last)
    expect(chart(page, "model.lr").locator(".hovertext")).to_contain_text(f"trial {read_study()['best']['number']}: ")


def test_a_run_that_only_forecasts_has_no_verdict(foxhunt, opened):
    settings = ["model=tft", "model.target=volatility", "model.steps_per_epoch=256", "trainer.max_epochs=2"]
    assert foxhunt("train", *settings, "out=run")[0] == 0
    page = opened("run/report.html")
    assert (page.inner_text("#verdict strong"), "Selection weight" in titles(page)) == ("No verdict", True)


def test_a_million_bars_stay_under_three_megabytes(foxhunt, opened):
    write_minutes(Path())
    assert foxhunt("backtest", "bars.parquet", "weights.parquet", "--out", "run")[0] == 0
    assert Path("run/report.html").stat().st_size < 3e6
    assert "Drawdown" in titles(opened("run/report.html"))


def test_500_symbols_with_every_kind_of_warning_leave_the_headline_figures_on_the_screen(foxhunt, opened):
    frame = walk_frame(200).drop(walk_frame(200).index[60:100])
    frame.iloc[20:, :4] *= 2
    frame.iloc[120, 4] = 0
    bars = long_frame({f"S{number}": frame[::-1] for number in range(500)})
    bars.to_parquet("bars.parquet")
    bars[["date", "symbol"]].assign(weight=0.001).to_parquet("mine.parquet")
    status, _, error = foxhunt("backtest", "bars.parquet", "mine.parquet", "--out", "run", "market.half_spread_bps=0")
    assert (status, error.count("warning: 500 symbols"), len(error.splitlines())) == (0, 5, 6)
    page = opened("run/report.html", wait=None, java_script_enabled=False)
    first = page.locator("table").first.bounding_box()
    assert first["y"] + first["height"] < page.viewport_size["height"]
    assert page.locator(".warning").count() == 5
