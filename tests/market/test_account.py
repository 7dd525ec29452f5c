"""One account for many symbols, against worked numbers and a plain replay in cash and units."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from foxhunt_lit import Folds, Market, WalkForward
from foxhunt_lit.data.bars import DAY, History
from foxhunt_lit.data.resample import resample
from foxhunt_lit.evaluation.metrics import PortfolioReturns
from foxhunt_lit.evaluation.summary import summarise
from foxhunt_lit.market import settlement
from foxhunt_lit.market.account import run_accounts
from foxhunt_lit.market.accounting import settle
from foxhunt_lit.market.actions import Decisions
from foxhunt_lit.market.environment import MarketEnvironment
from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.market.orders import holdings_after
from foxhunt_lit.market.protocol import Member
from tests.making import (
    FREE,
    account_of,
    accounts_of,
    bars_closing,
    bars_of,
    market_with,
    ragged_panel,
    ticking_martingale,
)
from tests.market.replay import replay

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
NAN = np.nan


def total_return(*arguments, **options):
    return summarise(accounts_of(*arguments, **options))[0]["test"]["total_return"]


def later(bars, days):
    return replace(bars, time=bars.time + int(days * DAY))


def test_the_worked_weights():
    a = bars_of([(o, max(o, c), min(o, c), c, 1) for o, c in [(100, 100), (102, 104), (103, 100), (99, 101)]])
    b = bars_of([(o, max(o, c), min(o, c), c, 1) for o, c in [(50, 50), (49, 48), (50, 52), (53, 51)]])
    (account,) = accounts_of([a, b], [[0.6, NAN, 0.6], [-0.4, NAN, 0]], market_with(fee_bps=10), as_weights=True)
    assert np.cumprod(1 + account.returns) == pytest.approx([1.0189960000, 0.9629960000, 0.9601059716], abs=1e-10)


def test_holding_two_symbols_that_come_back_earns_nothing():
    symbols = [bars_closing([100, 200, 100]), bars_closing([100, 50, 100])]
    summary = summarise(accounts_of(symbols, [[1, 1], [1, 1]]))[0]
    assert summary["test"]["total_return"] == summary["baselines"]["buy_and_hold"]["total_return"] == pytest.approx(0)
    assert [each["pnl"] for each in summary["symbols"]] == pytest.approx([0, 0])


def test_a_short_that_ends_where_it_began_earns_nothing():
    assert total_return([bars_closing([100, 180, 100]), bars_closing([100] * 3)], [[-1, -1], [0, 0]]) == pytest.approx(
        0
    )


def test_one_short_of_ten_loses_more_than_its_allocation():
    symbols = [bars_closing([100, 400, 400]), *[bars_closing([100] * 3)] * 9]
    summary, tables = summarise(accounts_of(symbols, [[-1, -1]] * 10))
    assert (summary["test"]["total_return"], summary["warnings"]) == (pytest.approx(-0.3), [])
    assert (tables["ledger"]["net"][0].as_py(), tables["ledger"]["pnl"][0].as_py()) == pytest.approx((-3, -0.3))


def test_symbols_that_list_late_do_not_dilute_the_years_before():
    old, new = bars_closing(np.r_[np.geomspace(100, 597, 2495), [597] * 5]), later(bars_closing([100] * 5), 2495)
    summary, tables = summarise(accounts_of([old, *[new] * 9], [[1] * 2499, *[[1] * 4] * 9]))
    assert summary["test"]["total_return"] == pytest.approx(4.97)
    assert tables["returns"]["gross_exposure"].to_numpy() == pytest.approx(1)
    assert summary["orders"]["resized"] == 1


@pytest.mark.parametrize("hours", [[5], [12], [5, 15, 23]])
def test_staggered_stamps_keep_the_sharpe_ratio(hours):
    bars = bars_closing(100 * np.exp(np.random.default_rng(7).normal(0.0015, 0.01, 1400).cumsum()))
    bars = bars[np.flatnonzero(np.arange(1400) % 7 < 5)]
    symbols = [bars, *(later(bars, each / 24) for each in hours)]
    alone, together = (summarise(accounts_of(each, [[1] * 999] * len(each))) for each in (symbols[:1], symbols))
    assert together[0]["test"] == pytest.approx(alone[0]["test"])
    assert together[1]["ledger"]["pnl"].to_numpy().reshape(-1, 999).sum(0) == pytest.approx(
        alone[1]["returns"]["net"].to_numpy()
    )


def test_seeds_are_never_rebalanced_and_a_ruined_one_leaves_the_rest():
    bars = bars_closing([100, 180, 100, 300, 150])
    short, flat = (account_of(bars, [target] * 4) for target in (-1, 0))
    assert np.cumprod(1 + PortfolioReturns.of([short, flat]).net) == pytest.approx([0.6, 1, 0.5, 0.5])


def test_only_the_account_is_ruined_and_then_it_holds_nothing():
    symbols = [bars_closing([100, 150, 500, 100]), bars_closing([100, 100, 110, 120])]
    summary, tables = summarise(accounts_of(symbols, [[-1, -1, 1], [1, 1, -1]]))
    ledger = tables["ledger"].to_pandas()
    assert ledger.groupby("timestamp")["pnl"].sum().tolist() == pytest.approx([-0.25, -1, 0])
    assert not ledger[["weight", "holding", "exposure"]][ledger["timestamp"] > ledger["timestamp"][0]].any(axis=None)
    assert sum(each["pnl"] for each in summary["symbols"]) == pytest.approx(-1)


def test_contracts_that_end_where_they_began_earn_nothing():
    market = market_with(contracts=2, capital=1000.0, multiplier=5.0)
    (account,) = accounts_of([bars_closing([100, 180, 100]), bars_closing([-5, 5, -5])], [[-1, -1], [1, 1]], market)
    assert np.cumprod(1 + account.returns) == pytest.approx([0.65, 1])
    assert account.net == pytest.approx([-0.8, 0.8, 0.1, -0.1])


def test_a_weight_in_contracts_is_a_share_of_the_equity():
    symbols, weights = [bars_closing([100, 120, 90, 99])], [[0.5, -2, NAN]]
    in_contracts = market_with(contracts=2, capital=1000.0, multiplier=7.0)
    (sized,), (plain,) = (accounts_of(symbols, weights, each, as_weights=True) for each in (in_contracts, FREE))
    assert (sized.returns, sized.weight) == (pytest.approx(plain.returns), pytest.approx(plain.weight))


@pytest.mark.parametrize("symbols", [1, 30])
@pytest.mark.parametrize("fee", [4000, 0])
def test_equity_past_what_a_float_holds_leaves_the_returns_right(fee, symbols):
    closes = np.resize([100, 150 if fee == 0 else 100], 2401)
    weights = np.resize([1, -1 if fee == 0 else 0], 2400) / symbols
    (account,) = accounts_of([bars_closing(closes)] * symbols, [weights] * symbols, market_with(fee_bps=fee), True)
    assert abs(account.log_equity[-1]) > 750
    assert account.returns[-2:] == pytest.approx(account.returns[2:4])


@seeded
@given(st.integers(0, 10**6), st.integers(1, 7), st.booleans(), st.sampled_from([1, 10**9]))
def test_the_account_is_a_plain_replay_in_cash_and_units(seed, count, as_weights, enough_for_arrays):
    random = np.random.default_rng(seed)
    symbols = ragged_panel(random, count, 60)
    choices = [-0.3, -0.1, 0, 0.2, 0.25, NAN, NAN, NAN] if as_weights else [-1, -0.5, 0, 0.5, 1, NAN, NAN, NAN]
    seeds = [[random.choice(choices, len(bars) - 1) for bars in symbols] for _ in range(2)]
    shares = {bars.symbol: float(random.integers(1, 4)) for bars in symbols}
    market = market_with(fee_bps=20, weights=shares, delisting_return=-0.3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settlement, "ENOUGH_FOR_ARRAYS", enough_for_arrays)
        patch.setattr(settlement, "ENTRIES_AT_ONCE", 50)
        accounts = accounts_of(symbols, seeds[0], market, as_weights, others=seeds[1:])

    equities, gross = [], []
    for account, sizes in zip(accounts, seeds, strict=True):
        decisions = {
            (time, bars.symbol): size
            for bars, own in zip(symbols, sizes, strict=True)
            for time, size in zip(bars.time.tolist(), own, strict=False)
        }
        states = replay({bars.symbol: bars for bars in symbols}, decisions, as_weights, 0.002, shares, -0.3)
        equities.append([states[time][0] for time in account.panel.period_time.tolist()])
        weights = [
            states[time][1][bars.symbol] * close / states[time][0]
            for bars in symbols
            for time, close in zip(bars.time[1:].tolist(), bars.close[1:], strict=True)
        ]
        np.testing.assert_allclose(np.cumprod(1 + account.returns), equities[-1], rtol=1e-11)
        np.testing.assert_allclose(account.weight, weights, atol=1e-11)
        np.testing.assert_allclose(account.panel.by_period(account.pnl), account.returns, atol=1e-13)
        gross.append(
            [
                sum(abs(states[time][1][bars.symbol] * bars.close[bars.time <= time][-1:].sum()) for bars in symbols)
                for time in account.panel.period_time.tolist()
            ]
        )
    summary, tables = summarise(accounts)
    np.testing.assert_allclose(np.cumprod(1 + tables["returns"]["net"].to_numpy()), np.mean(equities, 0), rtol=1e-11)
    np.testing.assert_allclose(tables["returns"]["gross_exposure"], np.sum(gross, 0) / np.sum(equities, 0), atol=1e-11)
    for part, whole in (("pnl", "total_return"), ("costs", "costs"), ("turnover", "turnover")):
        assert sum(each[part] for each in summary["symbols"]) == pytest.approx(summary["test"][whole])


@pytest.mark.parametrize("seed", range(4))
def test_a_weight_is_sized_on_the_equity_at_its_own_close_where_stamps_are_staggered(seed):
    random = np.random.default_rng(seed)
    symbols = ragged_panel(random, 8, 60, staggered=True)
    symbols = [replace(bars, time=np.r_[bars.time[:-1], symbols[0].time[-1] + DAY]) for bars in symbols]
    sizes = [random.normal(0, 0.2, len(bars) - 1) for bars in symbols]
    pairs = zip(symbols, sizes, strict=True)
    decisions = {(time, bars.symbol): size for bars, own in pairs for time, size in zip(bars.time, own, strict=False)}
    *_, (equity, _) = replay({bars.symbol: bars for bars in symbols}, decisions, True, 0.001).values()
    assert 1 + total_return(symbols, sizes, market_with(fee_bps=10), True) == pytest.approx(equity, rel=1e-11)


@pytest.mark.parametrize("sizing", [{}, {"contracts": 2, "capital": 50_000.0, "multiplier": 5.0}])
def test_one_symbol_settles_as_it_does_in_training_with_all_45_actions(sizing):
    bars, random = ticking_martingale(400, 3, seed=0), np.random.default_rng(0)
    market, targets = Market(carry_long=2.0, **sizing), random.choice([-1, -0.5, 0, 0.5, 1], 399)
    order, urgency = random.integers(0, 3, (2, 399))
    account, fill_model = account_of(bars, targets, market, order, urgency), FillModel(History((bars,)), market)
    holding, exposure, expected = 0.0, 0.0, []
    for row, target in enumerate(targets, 1):
        side = np.sign(target - holding)
        fill = fill_model.fill(*(np.array(each) for each in (row, side, order[row - 1], urgency[row - 1])))
        holding, earns = target if fill.filled else holding, float(fill_model.earns[row, int(exposure > 0)])
        terms = side * bool(fill.filled), float(fill.gain), float(fill_model.growth[row]), earns
        _, net, exposure = settle(exposure, holding, *terms, fill_model.compounds)
        expected.append((holding, net, exposure * float(fill_model.notional[row])))
    np.testing.assert_allclose(np.c_[account.holding, account.net, account.exposure], expected, atol=1e-14)


@pytest.mark.parametrize("length", [1, 2, 3, 64, 301])
def test_a_holding_moves_only_where_an_order_on_that_side_fills(length):
    random = np.random.default_rng(length)
    targets = random.choice([-1, -0.3, 0, 0.5, 2, NAN], length)
    sells, buys = random.random((2, length)) < 0.5
    first, expected = np.unique([0, length // 2]), []
    for entry, (target, sold, bought) in enumerate(zip(targets, sells, buys, strict=True)):
        held = 0.0 if entry in first else expected[-1]
        expected.append(target if (target > held and bought) or (target < held and sold) else held)
    assert holdings_after(targets, sells, buys, first).tolist() == expected


@pytest.mark.parametrize("actions", ["target", "all"])
@pytest.mark.parametrize("staggered", [False, True])
def test_validation_scores_the_account_that_the_ledger_would_keep(actions, staggered):
    random = np.random.default_rng(3)
    history = History(tuple(ragged_panel(random, 12, 500, staggered)))
    data, market = WalkForward(history, Folds(count=2, validation=200, test=30)), Market(delisting_return=-0.2)
    world = MarketEnvironment(data, market, [Member(0, 0, 0), Member(0, 1, 0), Member(0, 1, 1)], actions)
    shape = (3, 12, world.padded_rows["validation"].length)
    chosen = random.integers(0, [5, 3, 3], (*shape, 3)) if actions == "all" else random.integers(0, 5, (*shape, 1))
    chosen[..., 0] = chosen[..., 0][..., np.arange(shape[-1]) // 7]
    scores = world.score(torch.tensor(chosen)[:, :, :, None].expand(-1, -1, -1, 5, -1))
    for index, member in enumerate(world.members):
        made = []
        for symbol, (start, stop) in enumerate(data.rows["validation"][member.fold]):
            (target, *style), rows = chosen[index, symbol, : stop - start].T, np.arange(start, stop)
            style = style or (0 * rows, 0 * rows + 2)
            made += [Decisions(0, symbol, rows, 0 * rows, target / 2 - 1, *style)] * bool(len(rows))
        (account,) = run_accounts(world.fill_model.on_host, made)
        assert account.resized.any()
        assert float(scores["total_return"][index]) == pytest.approx(np.prod(1 + account.returns) - 1, rel=1e-9)


def test_validation_gives_nothing_for_holding_prices_that_come_back():
    symbols = (bars_closing([100, 125] * 200, symbol="A"), bars_closing([100, 80] * 200, symbol="B"))
    world = MarketEnvironment(WalkForward(History(symbols), Folds(count=1)), FREE, [Member(0, 0, 0)])
    assert float(world.validate(lambda seen: torch.full_like(seen[..., :1], 4))["total_return"]) == pytest.approx(0)


def test_a_daily_bar_does_not_size_the_orders_of_its_own_hours():
    hourly = bars_closing(100 * np.exp(np.random.default_rng(0).normal(0, 0.005, 24 * 300).cumsum()), step=DAY // 24)
    hourly = replace(hourly, time=hourly.time - hourly.time[0] % DAY)
    hour, daily = np.arange(len(hourly) - 1) % 24, resample(hourly, "1d")
    sizes = [np.ones(299), np.where(hour == 0, 1, NAN), np.where(hour == 23, -2, NAN)]
    as_hours = [np.where(hour == 23, 1, NAN), *sizes[1:]]
    market = market_with(delisting_return=-0.5)
    expected = total_return([hourly] * 3, as_hours, market, True)
    assert total_return([daily, hourly, hourly], sizes, market, True) == pytest.approx(expected, abs=0.005)
