"""Performance figures of a mix of accounts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foxhunt_lit.data.bars import Floats, Ints
from foxhunt_lit.market.ledger import Account, shares

Metrics = dict[str, float | None]


@dataclass(frozen=True)
class Mix:
    """Accounts by their weights, at every time at which one of them has a bar. A closed market returns zero."""

    time: Ints
    fold: Ints
    net: Floats
    traded: Floats
    cost: Floats

    @staticmethod
    def of(accounts: Sequence[Account]) -> "Mix":
        time, first = np.unique(np.concatenate([account.time for account in accounts]), return_index=True)
        net, traded, cost = mixed(accounts, [np.stack([each.net, each.traded, each.cost]) for each in accounts])
        return Mix(
            time,
            np.concatenate([account.decisions.fold for account in accounts])[first],
            net.clip(min=-1),
            traded,
            cost,
        )

    def metrics(self, bars_per_year: float, fold: int | None = None) -> Metrics:
        bars = slice(None) if fold is None else self.fold == fold
        totals = {"turnover": float(self.traded[bars].sum()), "costs": float(self.cost[bars].sum())}
        return performance(self.net[bars], bars_per_year) | totals


def mixed(accounts: Sequence[Account], series: Sequence[Floats]) -> Floats:
    """Some figures of each account, [..., bar], as the mix's: [..., time]."""
    moment = np.unique(np.concatenate([account.time for account in accounts]), return_inverse=True)[1]
    weighted = shares(accounts) * np.concatenate(series, -1)
    return np.apply_along_axis(lambda values: np.bincount(moment, values).astype(float), -1, weighted)


def performance(net: Floats, bars_per_year: float) -> Metrics:
    """Figures of a series of net returns, with None for any that is undefined or too large for a float."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        log_equity = np.r_[0.0, np.log1p(net).cumsum()]
        annual_mean = net.mean() * math.sqrt(bars_per_year)
        figures = {
            "total_return": np.expm1(log_equity[-1]),
            "cagr": np.expm1(log_equity[-1] * bars_per_year / len(net)),
            "sharpe": annual_mean / net.std(ddof=1) if np.ptp(net) > 0 else np.nan,
            "sortino": annual_mean / np.sqrt(np.mean(np.minimum(net, 0) ** 2)),
            "max_drawdown": abs(np.expm1((log_equity - np.maximum.accumulate(log_equity)).min())),
        }
    return {name: float(value) if np.isfinite(value) else None for name, value in figures.items()}
