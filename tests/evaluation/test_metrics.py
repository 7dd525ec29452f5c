import numpy as np
import pytest

from foxhunt_lit.data.bars import DAY, SECOND, bars_per_year
from foxhunt_lit.evaluation.metrics import performance
from foxhunt_lit.evaluation.summary import one_action_warnings, summarise
from tests.making import account_of, bars_closing

QUARTER_HOUR = 900 * SECOND


def summary_of(bars, targets):
    return summarise([account_of(bars, targets)])[0]


def test_yearly_equity_of_100_150_75():
    summary = summary_of(bars_closing([100, 150, 75], step=int(365.25 * DAY)), [1, 1])
    assert summary["test"]["cagr"] == pytest.approx(-0.1340, abs=5e-5)
    assert summary["test"]["max_drawdown"] == pytest.approx(0.5)
    assert summary["test"] == summary["baselines"]["buy_and_hold"]


def test_bars_a_year_are_observed():
    weekdays = [day for day in range(3 * 365) if day % 7 < 5 and day % 29]
    sessions = (DAY * np.array(weekdays)[:, None] + QUARTER_HOUR * np.arange(26)).ravel()
    assert bars_per_year(QUARTER_HOUR * np.arange(5000)) == pytest.approx(35_040, rel=0.002)
    assert bars_per_year(sessions) == pytest.approx(6552, rel=0.01)


def test_ratios_match_a_calculation_by_hand():
    figures = performance(np.array([-0.01, 0.03, 0.01]), bars_per_year=4)
    assert figures["sharpe"] == pytest.approx(1.0)
    assert figures["sortino"] == pytest.approx(2 * 3**0.5)
    assert figures["max_drawdown"] == pytest.approx(0.01)


def test_figures_that_overflow_or_are_undefined_are_none():
    figures = performance(np.array([0.5, 0.5]), bars_per_year=1e6)
    assert [name for name, value in figures.items() if value is None] == ["cagr", "sharpe", "sortino"]


def test_never_trading_returns_zero_with_no_sharpe_and_a_warning():
    summary = summary_of(bars_closing([100, 150, 75]), [0, 0])
    assert (summary["test"]["total_return"], summary["test"]["sharpe"]) == (0, None)
    assert "nothing was traded" in summary["warnings"][0]


def test_ruin_is_a_total_loss_and_is_said():
    summary = summary_of(bars_closing([100, 300, 100]), [-1, -1])
    assert (summary["test"]["total_return"], summary["test"]["max_drawdown"]) == (-1, 1)
    assert "lost everything" in summary["warnings"][0]


def test_one_action_taking_over_is_said_with_the_shares():
    bars = bars_closing([100] * 101)
    assert "0 in 2.0%, 1 in 98.0%" in one_action_warnings([account_of(bars, [1] * 98 + [0] * 2)])[0]
    assert not one_action_warnings([account_of(bars, [1] * 70 + [0] * 30)])
