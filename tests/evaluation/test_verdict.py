from dataclasses import replace
from pathlib import Path

import empyrical
import numpy as np
import pyarrow.parquet as pq
import pytest

from foxhunt_lit import Market, Synthetic
from foxhunt_lit.data import rolling
from foxhunt_lit.evaluation import significance
from foxhunt_lit.evaluation.summary import summarise
from tests.making import FREE, ONE_BP, SMALL, account_of, bars_closing, read_run, table_of

RANDOM = np.random.default_rng(0)
NOISE, SIGNAL = RANDOM.standard_normal((2, 3000))


def verdict_on(returns, targets, market=FREE, tries=1):
    bars = bars_closing(100 * np.cumprod(np.r_[1, 1 + returns]))
    return summarise([account_of(bars, targets, market)], tries)[0]["verdict"]


def informed(strength, **options):
    return verdict_on(0.01 * (NOISE + strength * np.sign(SIGNAL)), np.sign(SIGNAL), **options)


def test_a_planted_edge_is_an_edge_until_enough_has_been_tried():
    first, later = informed(0.06), informed(0.06, tries=10**6)
    assert (first["label"], later["label"]) == ("edge", "no evidence")
    assert later["p_value"] == pytest.approx(1 - (1 - first["p_value"]) ** 10**6)
    assert later["deflated_sharpe"] < first["deflated_sharpe"] == first["probabilistic_sharpe"]
    assert "1,000,000 tries" in later["reason"]
    assert later["more_years_needed"] == pytest.approx(later["years"] * ((5.32 / later["t_net"]) ** 2 - 1), rel=0.15)


@pytest.mark.parametrize("targets", [np.ones(3000), 0.75 + 0.25 * np.sign(SIGNAL), 1.0 * (SIGNAL > -1)])
def test_staying_long_in_a_rising_market_is_not_an_edge(targets):
    verdict = verdict_on(0.01 * (NOISE + 0.2), targets)
    assert verdict["label"] == "no evidence"
    assert verdict["t_net"] is None or verdict["t_net"] > 5


def test_losing_less_than_a_falling_market_is_not_an_edge():
    verdict = verdict_on(0.01 * (NOISE + 0.2 * np.sign(SIGNAL) - 0.3), 1.0 * (SIGNAL > 0))
    assert verdict["t_over_average_exposure"] > 5
    assert verdict["label"] == "loses"


def test_costs_turn_an_edge_into_a_loss_past_the_break_even():
    even = informed(0.1)["break_even_bps"]
    at_even, beyond = (informed(0.1, market=FREE.model_copy(update={"fee_bps": n * even})) for n in (1, 2))
    assert (at_even["cost_bps"], min(at_even["t_net"], at_even["t_over_average_exposure"])) == (
        pytest.approx(even, rel=0.01),
        pytest.approx(0, abs=0.1),
    )
    assert beyond["label"] == "loses"
    assert "before costs" in beyond["reason"]


def test_a_delay_of_one_bar_is_the_same_decisions_a_bar_later():
    returns, targets = 0.01 * (NOISE + np.sign(SIGNAL)), np.sign(SIGNAL)
    late = account_of(bars_closing(100 * np.cumprod(np.r_[1, 1 + returns])), np.r_[0, targets[:-1]], ONE_BP)
    assert verdict_on(returns, targets, ONE_BP)["delayed"]["total_return"] == pytest.approx(np.prod(1 + late.net) - 1)


def test_blocks_last_as_long_as_positions_do():
    verdict = verdict_on(0.01 * NOISE, np.resize([1, -1], 30).repeat(100))
    assert (verdict["holding_bars"], verdict["blocks"]) == (100, 30)


@pytest.mark.parametrize(
    ("target", "label", "reason"), [(0, "no evidence", "never traded"), (500, "loses", "everything")]
)
def test_doing_nothing_and_losing_everything_are_said_plainly(target, label, reason):
    verdict = verdict_on(0.01 * NOISE, np.full(3000, target), Market())
    assert (verdict["label"], reason in verdict["reason"], verdict["p_value"]) == (label, True, 1)


def test_the_metrics_are_an_independent_librarys(foxhunt):
    status, out, err = foxhunt("train", *SMALL, "data.symbols=2", "out=run")
    summary, ledger = read_run("run")
    equity = (1 + ledger.to_pandas().pivot_table("pnl", "timestamp", "seed", "sum")).cumprod().mean(axis=1)
    net, annual = equity / equity.shift(fill_value=1) - 1, summary["data"]["bars_per_year"]
    expected = {
        "total_return": empyrical.cum_returns_final(net),
        "cagr": empyrical.annual_return(net, annualization=annual),
        "sharpe": empyrical.sharpe_ratio(net, annualization=annual),
        "sortino": empyrical.sortino_ratio(net, annualization=annual),
        "max_drawdown": -empyrical.max_drawdown(net),
    }
    assert {name: summary["test"][name] for name in expected} == pytest.approx(expected)
    np.testing.assert_allclose(pq.read_table("run/returns.parquet")["net"], net, atol=1e-15)
    assert (status, summary["verdict"]["reason"] in out, "cannot be told from luck" in err) == (0, True, True)


@pytest.mark.parametrize("leaks", [True, False])
def test_a_leak_is_named(foxhunt, leaks):
    (bars,) = Synthetic(bars=3000, bar_size="1d", strength=0.1).load().symbols
    later = np.r_[np.diff(np.log(bars.close)), 0] if leaks else NOISE
    pq.write_table(table_of(replace(bars, extra={**bars.extra, "odd": later})), Path("bars.parquet"))
    status, _, err = foxhunt("train", "model=linear", "data.path=bars.parquet", "data.extra_features=[signal,odd]")
    assert (status, "possible leak" in err, "The suspect is extra/odd" in err) == (0, leaks, leaks)


def test_a_dip_buyer_is_not_flattered_by_many_folds(monkeypatch):
    monkeypatch.setattr(significance, "RESAMPLES", 200)
    random, edges = np.random.default_rng(2), 0
    for _ in range(60):
        noise = random.standard_normal(1600)
        bars = bars_closing(100 * np.cumprod(np.r_[1, 1 + 0.002 * (noise + 0.1)]))
        account = account_of(bars, 1.0 * (rolling.lag(rolling.total(noise, 100), 1) < 0))
        folded = replace(account, panel=replace(account.panel, fold=np.arange(1600) * 12 // 1600))
        edges += summarise([folded])[0]["verdict"]["label"] == "edge"
    assert edges <= 6


@pytest.mark.parametrize(
    ("ruins", "label"), [((2900, None, None), "no evidence"), ((2900, 2950), "loses"), ((9,) * 9, "loses")]
)
def test_ruin_is_never_an_edge(ruins, label):
    returns = 0.01 * (NOISE + 0.5 * np.sign(SIGNAL))
    bars = bars_closing(100 * np.cumprod(np.r_[1, 1 + returns]))
    accounts = [account_of(bars, np.where(np.arange(3000) == bar, -2 / returns, np.sign(SIGNAL))) for bar in ruins]
    summary = summarise(accounts)[0]
    assert (summary["verdict"]["label"], "lost everything" in summary["verdict"]["reason"]) == (label, True)
    assert summary["test"]["total_return"] >= -1


def test_a_short_burst_of_trading_is_judged():
    returns = 0.01 * np.random.default_rng(3).standard_normal(20_000)
    assert verdict_on(returns, np.sign(returns) * (np.arange(20_000) < 800))["label"] == "edge"


def test_a_rising_market_is_no_margin_against_costs():
    assert (verdict_on(0.01 * (NOISE + 0.2), 1.0 * (np.arange(3000) % 50 > 0))["break_even_bps"] or 0) < 20
