"""The tick in force at each bar, found from past bars, in the simulator and in live use."""

from dataclasses import replace

import numpy as np
import pytest

from foxhunt_lit import Folds, Market, TradingEnv, WalkForward
from foxhunt_lit.data.bars import History, from_iso
from foxhunt_lit.experiment.overrides import compose
from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.market.ticks import WINDOW, TickFollower, describe_tick, first_tick
from tests.making import QUICK, account_of, assert_decides_as_the_ledger, bars_closing, read_run, table_of

ONLY_THE_SPREAD = Market(fee_bps=0, slippage_bps=0, assumed_half_spread_bps=0)


def quoted_in(ticks, each=400, price=20.0, volatility=0.01, seed=0):
    """A series that has `each` bars on each of the ticks in turn. A tick of 0 is no grid."""
    walk = price * np.exp(np.random.default_rng(seed).normal(0, volatility, (len(ticks), each)).cumsum())
    parts = zip(np.split(walk, len(ticks)), ticks, strict=True)
    return bars_closing(np.concatenate([np.round(part / tick) * tick if tick else part for part, tick in parts]))


def changes_in(bars, market=ONLY_THE_SPREAD):
    """The row and the new tick of each change."""
    (costs,) = market.costs(History((bars,)))
    return [(int(np.searchsorted(bars.time, from_iso(each.timestamp))), each.after) for each in costs.tick_changes]


@pytest.mark.parametrize(
    "ticks",
    [(1 / 8, 1 / 16, 0.01), (0.01, 0.05, 0.01), (0.0001, 0.00005), (0.01 / 3, 0.01), (0, 0.01), (1 / 24, 0.01 / 3)],
)
@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_each_new_tick_is_found_soon_after_it_begins_and_never_before(ticks, kind):
    bars = quoted_in(ticks, price=1.2 if 0.00005 in ticks else 20.0)
    changes = changes_in(bars_closing(bars.close.astype(kind)))
    assert [tick for _, tick in changes] == pytest.approx(ticks[1:])
    assert all(0 <= row - 400 * era <= 2 * WINDOW for era, (row, _) in enumerate(changes, 1))


@pytest.mark.parametrize("seed", range(5))
def test_later_bars_change_no_earlier_tick_and_bars_may_come_in_any_portions(seed):
    random, bars = np.random.default_rng(seed), quoted_in((1 / 8, 0.01, 0.05, 0, 0.01, 0.01), 300, seed=seed)
    whole, cuts = changes_in(bars), np.sort(random.choice(np.arange(WINDOW, len(bars)), 200, replace=False))
    assert len(whole) == 3
    follower = TickFollower(first_tick(bars, Market()), Market())
    for before, cut in zip([0, *cuts], [*cuts, len(bars)], strict=True):
        follower.follow(bars[max(before - WINDOW, 0) : cut])
    assert follower.changes == Market().costs(History((bars,)))[0].tick_changes
    for cut in cuts[::20]:
        assert changes_in(bars[:cut]) == [each for each in whole if each[0] < cut]


def test_stray_prints_stale_prices_and_prices_on_no_grid_leave_the_tick_alone():
    closes = quoted_in((0.01, 0.01, 0.01, 0)).close
    closes[200:800:15] += 0.0013
    closes[850:1150] = 20.0
    assert changes_in(bars_closing(closes)) == []


def test_the_grids_that_adjusting_and_storing_leave_in_prices_are_not_changes_of_tick():
    by_ratios = quoted_in((0.01,) * 3).close * np.repeat([0.9134, 0.9571, 0.9808], 400)
    assert changes_in(bars_closing(by_ratios)) == []
    rising = np.geomspace(0.3, 3, 1200) * quoted_in((0,), 1200, price=1, volatility=0.002).close
    assert changes_in(bars_closing(rising.astype(np.float16))) == []


def test_a_trade_pays_half_of_the_tick_of_its_own_time():
    bars = quoted_in((1 / 8, 0.01))
    account = account_of(bars, np.resize([1, 0], len(bars) - 1), ONLY_THE_SPREAD)
    paid = np.abs(account.fill_price - bars.open[1:])
    assert paid[:400] == pytest.approx(1 / 16)
    assert paid[420:] == pytest.approx(0.005)
    (warning,) = FillModel(History((bars,)), ONLY_THE_SPREAD).warnings
    assert "the tick changed from 0.125 to 0.01 on 2021-10" in warning
    assert describe_tick(bars, Market()) == "0.125, later 0.01"
    assert changes_in(bars, Market(tick_size=0.125)) == []


def test_the_tick_of_an_adjusted_series_is_followed_in_its_quoted_prices():
    quoted, factor = quoted_in((1 / 8, 0.01)), np.repeat(np.linspace(0.31, 1, 8), 100)
    adjusted = {name: getattr(quoted, name) * factor for name in ("open", "high", "low", "close")}
    assert changes_in(replace(quoted, **adjusted, factor=factor)) == changes_in(quoted) != []


def test_the_euro_preset_pays_the_larger_tick_while_the_prices_had_it():
    market = Market(**compose("backtest", ["market=6e"])["market"])
    bars = quoted_in((0.0001, 0.00005, 0.001), price=1.2, volatility=0.002)
    fill_model = FillModel(History((bars,)), market)
    rows, buy = np.array([50, 700, 1150]), np.array(1)
    paid = fill_model.fill(rows, buy, np.array(0), np.array(2)).price - bars.open[rows]
    assert paid == pytest.approx(0.6 * np.array([0.0001, 0.00005, 0.0001]))
    assert market.costs(History((bars[:50],)))[0].tick_size == 0.00005


def test_an_agents_environment_pays_the_tick_of_its_own_time():
    pytest.importorskip("gymnasium")
    bars = quoted_in((1 / 8, 0.01), 500)
    data = WalkForward(History((bars,)), Folds(count=1, test=200))
    for period, half_tick in (("train", 1 / 16), ("test", 0.005)):
        env = TradingEnv(data, ONLY_THE_SPREAD, period=period, actions="target")
        env.reset(seed=0)
        row = data.rows[period][0, 0, 0]
        assert env.step(4)[1] == pytest.approx(
            (bars.close[row] - bars.open[row] - half_tick) / bars.open[row], abs=1e-7
        )


def test_live_use_follows_the_tick_as_the_ledger_did(foxhunt):
    bars = quoted_in((1 / 8, 0.05, 0.01), 420)[:870]
    frame = table_of(bars).to_pandas()
    frame.to_parquet("bars.parquet")
    keys = ["data.path=bars.parquet", "folds.count=2", "seeds=1", "model.actions=all", "model.lr=0.0001"]
    status, _, error = foxhunt("train", *QUICK, *keys, "out=run")
    assert status == 0, error
    changes = read_run("run")[0]["costs"][0]["tick_changes"]
    assert [each["after"] for each in changes] == [0.05, 0.01]

    decided = assert_decides_as_the_ledger("run", frame).dropna(subset="limit_price")
    nickels = decided["limit_price"] / 0.05
    on_nickels, later = np.isclose(nickels, nickels.round()), decided["timestamp"] >= changes[-1]["timestamp"]
    assert on_nickels[~later].all()
    assert not on_nickels[later].all()
