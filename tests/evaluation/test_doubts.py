"""Results that pass the tests and may still be wrong."""

import html
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from foxhunt_lit.data.bars import DAY
from foxhunt_lit.evaluation.summary import summarise
from tests.making import FREE_KEYS, accounts_of, bars_closing, market_with, read_run, tracked_runs, walk_frame

NOISE, SIGNAL = np.random.default_rng(1).standard_normal((2, 3, 3000))


def bars_with(returns):
    return bars_closing(100 * np.cumprod(np.r_[1, 1 + 0.01 * returns]))


def verdict_on(symbols, targets, **market):
    return summarise(accounts_of(symbols, targets, market_with(**market)))[0]["verdict"]


def trained_on(foxhunt, frame, *keys):
    frame.to_csv("bars.csv")
    status, out, error = foxhunt("train", "model=linear", "data.path=bars.csv", "out=run", *keys)
    assert status == 0, error
    return read_run("run")[0]["verdict"], out


def test_a_plain_edge_has_no_doubt():
    verdict = verdict_on(list(map(bars_with, NOISE + 0.08 * np.sign(SIGNAL))), np.sign(SIGNAL))
    assert (verdict["label"], verdict["doubts"]) == ("edge", [])


@pytest.mark.parametrize("seed", range(3))
def test_spells_in_another_unit_are_no_edge(foxhunt, seed):
    frame = walk_frame(4000, seed)
    for start in np.arange(100, 4000, 130) + np.random.default_rng(seed).integers(0, 100, 30):
        frame.iloc[start : start + 2, :4] /= 100
    assert trained_on(foxhunt, frame)[0]["label"] != "edge"


@pytest.mark.parametrize("slip", [0.85, 0.01])
def test_a_gain_from_bad_prices_is_no_edge_but_an_edge_beside_spikes_is(slip):
    def spoiled(returns, size=0.85):
        close = bars_with(returns).close
        close[50::60] *= size
        return bars_closing(close)

    after_a_fall = np.arange(3000) % 60 == 50
    bought = verdict_on([spoiled(NOISE[1], slip)], [np.where(after_a_fall, 0.5, 0.1 * np.sign(SIGNAL[1]))])
    assert (bought["label"], bought["p_value"] < 0.05) == ("no evidence", True)
    assert "the reader flagged" in bought["doubts"][0]
    clear = ~(after_a_fall | np.roll(after_a_fall, -1))
    assert verdict_on([spoiled(NOISE[0] + 0.1 * np.sign(SIGNAL[0]))], [clear * np.sign(SIGNAL[0])])["label"] == "edge"


def test_a_gain_from_dividends_that_were_not_applied_is_no_edge(foxhunt):
    frame, paid = walk_frame(2000), np.arange(2000) % 40 == 20
    frame.iloc[:, :4] = frame.iloc[:, :4].to_numpy() / np.where(paid, 1.03, 1).cumprod()[:, None]
    frame.assign(dividend=0.03 * paid * frame["close"]).to_csv("bars.csv")
    frame[[]].assign(target=-1.0 * np.roll(paid, -1)).to_csv("mine.csv")
    assert foxhunt("backtest", "bars.csv", "mine.csv", "--out", "run", *FREE_KEYS, "market.fill=same_close")[0] == 0
    verdict = read_run("run")[0]["verdict"]
    assert (verdict["label"], "the reader flagged" in verdict["doubts"][0]) == ("no evidence", True)


@pytest.mark.parametrize(("step", "label"), [(DAY, "no evidence"), (30 * DAY, "edge")])
def test_a_gain_that_needs_the_same_close_is_no_edge_on_daily_bars(step, label):
    bars = replace(bars_with(NOISE[0] + 0.1 * np.sign(SIGNAL[0])), time=step * np.arange(3001))
    assert verdict_on([bars], np.sign(SIGNAL[:1]), fill="same_close")["label"] == label


def test_smoothed_prices_get_a_doubt(foxhunt):
    frame = walk_frame(4000)
    frame.iloc[:, :4] = frame.iloc[:, :4].ewm(alpha=0.7).mean()
    verdict, _ = trained_on(foxhunt, frame)
    assert (verdict["label"], "autocorrelation of 0.3" in verdict["doubts"][0]) == ("edge", True)


@pytest.mark.parametrize("columns", [slice(None), slice(3, 4)], ids=["bars", "closes"])
@pytest.mark.parametrize("leak", ["centred", "monthly"])
def test_a_column_that_knows_the_future_is_named_in_every_headline(foxhunt, leak, columns):
    frame, name = walk_frame(4000).iloc[:, columns], "<b>odd*_"
    returns = frame["close"].pct_change().fillna(0)
    centred = frame["close"].rolling(21, center=True, min_periods=1).mean() / frame["close"] - 1
    monthly = returns.groupby(pd.Grouper(freq="ME")).transform("sum")
    frame = frame.assign(**{name: centred if leak == "centred" else monthly}, idle=np.resize(SIGNAL, 4000))
    verdict, out = trained_on(foxhunt, frame, f"data.extra_features=['{name}',idle]")
    (doubt,) = verdict["doubts"]
    tags = tracked_runs()[1][0].data.tags
    assert (verdict["label"], f"rests on your column {name!r}" in doubt) == ("edge", True)
    assert f"verdict  edge, with a doubt: {verdict['reason']}\ndoubt    {doubt}" in out
    assert doubt in html.unescape(Path("run/report.html").read_text().partition("<h2>")[0])
    assert (tags["verdict"], tags["verdict.doubts"]) == ("edge", doubt)
    assert "&lt;b&gt;odd&#42;&#95;" in tags["mlflow.note.content"]


@pytest.mark.parametrize(("part", "words"), [(np.s_[1, :], "one symbol, S1"), (np.s_[:, 900:1150], "one year, 2023")])
def test_a_gain_from_one_symbol_or_one_year_is_said_with_its_share(part, words):
    returns = NOISE.copy()
    returns[part] += (0.2 if "symbol" in words else 0.8) * np.sign(SIGNAL[part])
    verdict = verdict_on(list(map(bars_with, returns)), np.sign(SIGNAL))
    assert (verdict["label"], f"% of the gain over holding comes from {words}." in verdict["doubts"][0]) == (
        "edge",
        True,
    )


def test_a_gain_from_a_few_bars_is_said_with_its_share():
    returns = NOISE[0] / 10 + np.sign(SIGNAL[0]) * (0.008 + 7 * (np.arange(3000) % 600 == 300))
    assert "comes from 5 of its 3,000 bars" in verdict_on([bars_with(returns)], np.sign(SIGNAL[:1]))["doubts"][0]


def test_a_centred_average_of_the_price_itself_is_named():
    bars = bars_with(NOISE[1])
    average = pd.Series(bars.close).rolling(11, center=True, min_periods=1).mean().to_numpy()
    verdict = verdict_on([replace(bars, extra={"mean": average})], [np.sign(average - bars.close)[:-1]])
    assert "your column 'mean'. Its ratio to the close has" in verdict["doubts"][0]


def test_fading_a_bounce_gets_a_doubt():
    bars = bars_closing(bars_with(NOISE[1]).close * (1 + 0.005 * np.sign(np.r_[0, SIGNAL[1]])))
    verdict = verdict_on([bars], [-np.sign(np.diff(bars.close[:-1], prepend=100))])
    assert (verdict["label"], "bid-ask bounce" in verdict["doubts"][0]) == ("edge", True)
