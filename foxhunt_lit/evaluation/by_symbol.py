"""A result, split by symbol, and what became of its orders."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from foxhunt_lit.evaluation.metrics import PortfolioReturns
from foxhunt_lit.market.account import Account


def by_symbol(accounts: Sequence[Account], whole: PortfolioReturns) -> list[dict[str, Any]]:
    """The figures for each symbol. `pnl` adds up to the total return, and `costs` and `turnover` to their totals.

    `pnl` is money as a share of the starting capital. Summed returns would show a profit on a price's round trip.
    """
    panel = accounts[0].panel
    pnl, costs, turnover, unfilled = np.zeros((4, len(panel.symbols)))
    for account, shares in zip(accounts, whole.shares, strict=True):
        with np.errstate(over="ignore", invalid="ignore"):
            pnl += panel.by_symbol(account.pnl * np.exp(account.log_equity)[panel.period]) / len(accounts)
        share = shares[panel.period]
        costs += panel.by_symbol(account.paid * share)
        turnover += panel.by_symbol(account.turnover * share)
        unfilled += panel.by_symbol(account.unfilled)
    return [
        {
            "symbol": panel.history.symbols[symbol].symbol,
            "pnl": float(pnl[slot]) if np.isfinite(pnl[slot]) else None,
            "costs": float(costs[slot]),
            "turnover": float(turnover[slot]),
            "unfilled": int(unfilled[slot]),
        }
        for slot, symbol in enumerate(panel.symbols)
    ]


def order_counts(accounts: Sequence[Account]) -> dict[str, int]:
    """Counts the orders of all seeds by outcome. An order that is sent again in the next bar counts again."""
    panel, counts = accounts[0].panel, Counter[str]()
    for account in accounts:
        filled, missed = ~np.isnan(account.fill_price), np.flatnonzero(account.unfilled)
        row, order = panel.row[missed], account.choices.order[missed]
        counts.update(
            sent=int(filled.sum()) + len(missed),
            unfilled=len(missed),
            locked=int(panel.fill_model.blocked_by_a_limit(row, order).sum()),
            resized=int((account.resized & filled).sum()),
            closed_at_end=account.closed_at_end,
        )
    return dict(counts)
