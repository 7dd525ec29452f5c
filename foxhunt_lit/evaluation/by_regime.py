"""A result, split by the regime in which each decision was made."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foxhunt_lit.data.bars import History
from foxhunt_lit.data.regimes import REGIMES, regimes
from foxhunt_lit.market.ledger import Account, shares


def by_regime(history: History, accounts: Sequence[Account]) -> list[dict[str, Any]]:
    """`net` and `costs` are sums over bars, so that the regimes add up to the whole mix."""
    labels = np.concatenate([regimes(bars) for bars in history.symbols])
    label = labels[np.concatenate([account.decisions.row for account in accounts]) - 1]
    weights = shares(accounts)
    bars = np.bincount(label, weights, len(REGIMES))
    net, cost, exposure = (
        np.bincount(label, weights * np.concatenate([getattr(account, name) for account in accounts]), len(REGIMES))
        for name in ("net", "cost", "exposure")
    )
    return [
        {
            "regime": name,
            "share": float(bars[index] / (bars.sum() or 1)),
            "net": float(net[index]),
            "costs": float(cost[index]),
            "mean_exposure": float(exposure[index] / bars[index]) if bars[index] else None,
        }
        for index, name in enumerate(REGIMES)
    ]
