"""Real panels, which belong to others and are found through TEST_DATA_DIR."""

import numpy as np
import pandas as pd
import pytest

from tests.making import FREE_KEYS, read_run


def trend_weights(file):
    """The sign of the last year's return, at 1% of daily volatility shared among the markets, from 1995."""
    rows = pd.read_parquet(file, columns=["timestamp", "symbol", "close"])
    closes = rows.groupby("symbol")["close"]
    volatility = closes.transform(lambda close: close.pct_change().ewm(span=60, min_periods=60).std())
    rows["size"] = np.sign(rows["close"] / closes.shift(252) - 1) * 0.01 / volatility
    live = rows.pivot_table("size", "timestamp", "symbol").ffill(limit=5).count(axis=1)
    rows["weight"] = rows["size"] / rows["timestamp"].map(live)
    return rows.dropna().query("timestamp >= '1995-01-19T00:00Z'")[["timestamp", "symbol", "weight"]]


def verdict_of(foxhunt, file, weights, name, *keys):
    weights.to_parquet("weights.parquet")
    assert foxhunt("backtest", file, "weights.parquet", "--out", name, *keys)[0] == 0
    return read_run(name)[0]["verdict"]


def test_twelve_month_trend_is_an_edge_and_staying_long_is_not(foxhunt, real_data):
    file, keys = (
        real_data / "panels" / "futures_daily.parquet",
        [*FREE_KEYS, "market.fee_bps=2", "data.columns.contract=contract"],
    )
    trend = trend_weights(file)
    long = trend.assign(weight=trend["weight"].abs())
    assert verdict_of(foxhunt, file, long, "long", *keys)["label"] == "no evidence"
    verdict = verdict_of(foxhunt, file, trend, "trend", *keys)
    assert (verdict["label"], verdict["doubts"]) == ("edge", [])


def test_following_yesterdays_sign_at_the_same_close_is_no_clean_edge(foxhunt, real_data):
    rows = pd.read_parquet(file := real_data / "panels" / "french_10_industries_daily.parquet")
    weights = rows.assign(weight=np.sign(rows["ret"]) / 10)[["timestamp", "symbol", "weight"]]
    verdict = verdict_of(foxhunt, file, weights, "run", *FREE_KEYS, "market.fill=same_close", "data.end=1999")
    assert (verdict["label"], verdict["t_net"] > 10) == ("no evidence", True)
    assert ["same close" in verdict["doubts"][0], "stale" in verdict["doubts"][1]] == [True, True]


def test_twelve_month_trend_on_80_futures_earns_what_a_matrix_of_weights_times_returns_does(foxhunt, real_data):
    file = real_data / "panels" / "futures_daily.parquet"
    (weights := trend_weights(file)).to_parquet("trend.parquet")
    keys = [*FREE_KEYS, "market.fee_bps=2", "data.columns.contract=contract"]
    assert foxhunt("backtest", file, "trend.parquet", "--out", "run", *keys)[0] == 0

    rows = pd.read_parquet(file).merge(weights, how="left").query("timestamp >= '1995-01-19T00:00Z'")
    by_symbol = rows.groupby("symbol")
    held, wanted = (by_symbol["weight"].shift(bars).fillna(0) for bars in (2, 1))
    traded = (wanted - held).abs() + 2 * held.abs() * by_symbol["contract"].diff().fillna(0).ne(0)
    daily = (held * by_symbol["close"].pct_change() - 2e-4 * traded).groupby(rows["timestamp"]).sum()
    assert read_run("run")[0]["test"]["sharpe"] == pytest.approx(daily.mean() / daily.std() * 260**0.5, abs=0.03)
