"""The verdict on the time since a model was chosen. It stays valid however often it is looked at.

The test is a bet. A gambler starts with 1, and stakes a share of it on each period's return, before seeing that return.
If the returns have no positive mean, the chance that the gambler ever has 20 is at most 1 in 20 (Ville's inequality).
The gambler's wealth is called an e-value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from foxhunt_lit.data.bars import Floats
from foxhunt_lit.evaluation.metrics import PortfolioReturns
from foxhunt_lit.evaluation.significance import LEVEL, varies
from foxhunt_lit.market.account import Account

E_VALUE_NEEDED = 1 / LEVEL
# The best stake is the Sharpe ratio of one period, which is not known. So the wealth is shared among stakes that halve
# from the largest down to the one that suits the lowest annual Sharpe ratio.
LARGEST_STAKE, LOWEST_SHARPE = 0.25, 0.4
# A gain counts for at most this many standard deviations, so that one bad price cannot make an edge.
LARGEST_GAIN = 5.0
# The holding benchmark catches up with the strategy's exposure over this share of the bars that came before the choice.
CATCHING_UP = 0.25
# An e-value is capped here, so that it fits a float.
LARGEST_LOG = 600.0


@dataclass(frozen=True)
class EValues:
    """The evidence after each period: of a `gain` after costs, of a gain `over_holding`, and of a `loss`."""

    gain: Floats
    over_holding: Floats
    loss: Floats

    @staticmethod
    def of(net: Floats, excess: Floats, backtest: Floats, annual: float) -> "EValues":
        """`net` and `excess` are the returns since the choice. The `backtest`'s returns only set the first stakes."""
        return EValues(*(e_values(each, backtest, annual) for each in (net, excess, -net)))

    @property
    def edge(self) -> Floats:
        """An edge needs both gains, so its evidence is the weaker of the two."""
        return np.minimum(self.gain, self.over_holding)

    @property
    def label(self) -> str:
        if self.loss[-1] >= E_VALUE_NEEDED:
            return "loses"
        return "edge" if self.edge[-1] >= E_VALUE_NEEDED else "no evidence"


def e_values(series: Floats, earlier: Floats, annual: float) -> Floats:
    """The e-value for a positive mean after each period. Each stake is sized by the volatility before its period."""
    weight, usual = min(len(earlier), annual), float(np.square(earlier).mean()) if varies(earlier) else 0.0
    squares = np.r_[0.0, np.square(series).cumsum()[:-1]]
    scale = np.sqrt((weight * usual + squares) / (weight + np.arange(len(series))))
    outcome = np.divide(series, scale, out=np.zeros(len(series)), where=scale > 0).clip(max=LARGEST_GAIN)
    count = max(int(math.log2(LARGEST_STAKE * math.sqrt(annual) / LOWEST_SHARPE)) + 1, 1)
    stakes = LARGEST_STAKE / 2 ** np.arange(count)
    with np.errstate(divide="ignore"):
        wealth = np.log1p((stakes[:, None] * outcome).clip(min=-1)).cumsum(1)
        return np.exp((logsumexp(wealth, 0) - math.log(count)).clip(max=LARGEST_LOG))


def excess_since(accounts: Sequence[Account], whole: PortfolioReturns, first: int) -> Floats:
    """The gain over holding, after costs, in each period from `first` on. No later bar changes an earlier value.

    In each symbol the benchmark holds the strategy's mean position since `first`, and catches up slowly with whatever
    the strategy has held beyond that. The difference that remains is charged the symbol's mean return before `first`.
    So neither a constant position nor a known drift earns anything.
    """
    # This takes half a second to import, and a plain run has no use for it.
    from scipy.signal import lfilter

    panel, history = accounts[0].panel, accounts[0].panel.history
    earns, outside = panel.fill_model.earns, panel.fill_model.outside
    delisted, excess = np.zeros((2, len(panel)))
    delisted[panel.ends] = panel.fill_model.delisting(panel.row[panel.ends])[0]
    for symbol, start, stop in zip(panel.symbols, panel.first, panel.offsets[1:], strict=True):
        if (begin := start + np.searchsorted(panel.period[start:stop], first)) == stop:
            continue
        own = slice(begin, stop)
        row, before = panel.row[own], earns[history.offsets[symbol] + 1 : panel.row[begin]]
        position, pnl = (whole.by_entry(accounts, name, own) for name in ("brought", "pnl"))
        # The bars before a symbol is first held do not count towards its mean position.
        counted = (~outside[row] | (position != 0)) & ((position != 0).cumsum() > 0)
        mean = (position * counted).cumsum() / counted.cumsum().clip(min=1) * counted
        rate = 1 / max(CATCHING_UP * len(before), 1)
        held = mean + lfilter([0, rate], [1, rate - 1], position - mean)
        side = (held > 0).astype(int)
        drift = (before.sum(0) / max(len(before), 1))[side]
        excess[own] = pnl - held * (earns[row, side] + delisted[own]) - (position - held) * drift
    return panel.by_period(excess)[first:]
