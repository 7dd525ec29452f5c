"""Reports in headless Chromium. `make test-browser` runs these."""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright

from foxhunt_lit import Synthetic
from tests.making import QUICK, STUDY, bars_closing, long_frame, read_run, table_of, walk_frame

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
ODD = "<a href='x'>A&B</a></script><b>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"), args=QUIET
        )


@pytest.fixture
def opened(browser):
    """The page once it is drawn, which it must be with no error and no request for anything else."""

    def open_report(path):
        page, trouble, address = browser.new_page(offline=True), [], Path(path).absolute().as_uri()
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.extend([message.text] * (message.type == "error")))
        page.on("request", lambda request: trouble.extend({request.url} - {address}))
        page.goto(address)
        assert not trouble
        assert page.locator(".chart:has(.data)").count() == page.locator(".chart").count() > 0
        return page

    return open_report


def titles(page):
    return set(page.locator("h2, h3").all_text_contents())


def test_a_run_shows_its_verdict_and_keeps_odd_names_as_text(foxhunt, opened):
    table = table_of(Synthetic(bars=1500, strength=0.6).load().symbols[0]).rename_columns({"signal": "<i>up</i>"})
    pq.write_table(table.append_column("symbol", pa.repeat(ODD, len(table))), "bars.parquet")
    settings = ["model=linear", "data.path=bars.parquet", "data.extra_features=['<i>up</i>']"]
    assert foxhunt("train", *settings, "out=<b>a")[0] == 0
    page = opened("<b>a/report.html")
    assert page.inner_text("h1") == f"linear on {ODD}"
    assert page.inner_text("#verdict strong").lower() == read_run("<b>a")[0]["verdict"]["label"]
    assert {
        "Drawdown",
        "Folds",
        "Fills, by order",
        "Net return, by regime",
        "Forecasts",
        "Seconds, by phase",
    } <= titles(page)
    assert "extra/<i>up</i>" in page.locator("svg text").all_text_contents()
    assert page.locator(".mark + text").all_text_contents() == [f"fold {fold}" for fold in range(4)]

    assert foxhunt("train", *settings[1:], *QUICK, "out=agent")[0] == 0
    assert {"train/loss, by epoch", "val/sharpe, by epoch"} <= titles(opened("agent/report.html"))
    assert foxhunt("compare", "<b>a", "agent", "--out", "both")[0] == 0
    both = opened("both/report.html")
    assert both.locator(".key").all_text_contents() == ["<b>a", "agent"]
    assert page.locator("a, b, i, script").count() == both.locator("a, b, i, script").count() == 0


def test_a_study_shows_its_trials(foxhunt, opened):
    assert foxhunt("train", *STUDY, "model.gamma=interval(0.5,0.9)", "study.trials=6", "study.pruner=none")[0] == 0
    page = opened("study/report.html")
    assert {"sharpe of the complete trials", "Importance of each setting", "Return after costs"} <= titles(page)
    assert page.locator("td", has_text="complete").count() == 6


def test_a_run_that_only_forecasts_has_no_verdict(foxhunt, opened):
    settings = ["model=tft", "model.target=volatility", "model.steps_per_epoch=256", "trainer.max_epochs=2"]
    assert foxhunt("train", *settings, "out=run")[0] == 0
    page = opened("run/report.html")
    assert (page.inner_text("#verdict strong"), "Selection weight" in titles(page)) == ("No verdict", True)


def test_a_million_bars_stay_under_ten_megabytes(foxhunt, opened):
    random = np.random.default_rng(0)
    table = table_of(bars_closing(100 * np.exp(2e-4 * random.standard_normal(10**6).cumsum()), step=60 * 10**9))
    pq.write_table(table, "bars.parquet")
    pq.write_table(
        pa.table({"timestamp": table["timestamp"], "target": random.choice([-1, 1], 1000).repeat(1000)}), "d.pq"
    )
    assert foxhunt("backtest", "bars.parquet", "d.pq", "--out", "run")[0] == 0
    assert Path("run/report.html").stat().st_size < 10**7
    assert "Drawdown" in titles(opened("run/report.html"))


def test_500_symbols_with_every_kind_of_warning_leave_the_first_chart_on_the_screen(foxhunt, opened):
    frame = walk_frame(200).drop(walk_frame(200).index[60:100])
    frame.iloc[20:, :4] *= 2
    frame.iloc[120, 4] = 0
    bars = long_frame({f"S{number}": frame[::-1] for number in range(500)})
    bars.to_parquet("bars.parquet")
    bars[["date", "symbol"]].assign(weight=0.001).to_parquet("mine.parquet")
    status, _, error = foxhunt("backtest", "bars.parquet", "mine.parquet", "--out", "run", "market.half_spread_bps=0")
    assert (status, error.count("warning: 500 symbols"), len(error.splitlines())) == (0, 5, 6)
    page = opened("run/report.html")
    first = page.locator(".chart").first.bounding_box()
    assert first["y"] + first["height"] < page.viewport_size["height"]
    assert page.locator(".warning").count() == 5
