"""On a martingale nothing may earn a positive mean, even at the lowest costs: no fees, and half a tick of spread."""

from functools import cache

import numpy as np
import pytest

from foxhunt_lit import PPO, Folds, Market, WalkForward
from foxhunt_lit.data.bars import History
from foxhunt_lit.features.default import features
from foxhunt_lit.market.account import run_account
from foxhunt_lit.market.fills import FillModel
from tests.making import fit, ticking_martingale

LOWEST = Market(fee_bps=0, maker_fee_bps=0, assumed_half_spread_bps=0, slippage_bps=0)
# About 500 rules are tried, and one in 30,000 passes this by luck.
SIGNIFICANT = 4


@cache
def martingale(ticks):
    return ticking_martingale(30_000, ticks, seed=ticks, price=5000.0)


def t_of(gains):
    return gains.mean() / (gains.std() + 1e-300) * len(gains) ** 0.5


def best_rule(bars, market):
    """The highest t of any order sent always, after a rise, after a fall, or when a fitted rule expects a gain.

    Each fill is valued a bar later, so that a bounce in its own close counts for nothing. Every position is a sum
    of such fills and of holding, which a martingale does not reward.
    """
    fill_model, rows = FillModel(History((bars,)), market), np.arange(2, len(bars) - 1)
    known = np.c_[features(bars)[rows - 1], np.ones(len(rows))]
    move, half, scores = bars.close[rows - 1] - bars.close[rows - 2], len(rows) // 2, []
    for side, order, urgency in np.ndindex(2, 3, 3):
        sign = 2 * side - 1
        fill = fill_model.fill(rows, *np.array([sign, order, urgency]))
        later = sign * (bars.close[rows + 1] - bars.close[rows]) / bars.close[rows - 1]
        gains = fill.filled * (fill.gain + later)
        expected = known[half:] @ np.linalg.lstsq(known[:half], gains[:half])[0]
        scores += [t_of(gains), t_of(gains * (move > 0)), t_of(gains * (move < 0)), t_of(gains[half:] * (expected > 0))]
        scores.append(t_of(gains * (np.abs(move) > 2 * move.std())))
    return max(scores)


@pytest.mark.parametrize("ticks", [1, 2, 4, 10])
def test_no_rule_earns_on_a_martingale(ticks):
    assert best_rule(martingale(ticks), LOWEST) < SIGNIFICANT


def test_the_search_finds_the_bounce_once_the_spread_is_taken_away():
    assert best_rule(martingale(1), LOWEST.model_copy(update={"half_spread_bps": 0, "tick_size": 0})) > 10


@pytest.mark.parametrize("ticks", [1, 10])
def test_a_policy_with_all_45_actions_earns_nothing_on_a_martingale(ticks):
    data = WalkForward(History((martingale(ticks),)), Folds(count=1))
    model = fit(PPO(actions="all", market=LOWEST), data, epochs=6)
    assert t_of(run_account(model.environment.fill_model.on_host, model.decisions()[0][0]).net) < 2.5
