"""The ledger: what decisions earned, bar by bar."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from foxhunt_lit.market.account import Account
from foxhunt_lit.market.actions import ORDERS, URGENCIES


def ledger_table(accounts: Sequence[Account]) -> pa.Table:
    """The contents of ledger.parquet, by seed, then symbol, then time."""
    panel, history = accounts[0].panel, accounts[0].panel.history
    bars = {
        "timestamp": pa.array(history.column("time")[panel.row], pa.timestamp("ns", "UTC")),
        "symbol": _words([history.symbols[index].symbol for index in panel.symbols], panel.slot),
        "fold": pa.array(np.ascontiguousarray(panel.fold)),
    }
    return pa.concat_tables(pa.table(bars | _entries(account)) for account in accounts)


def _entries(account: Account) -> dict[str, pa.Array | np.ndarray]:
    cost, net = account.cost, account.net
    return {
        "seed": np.full(len(net), account.seed),
        "target": account.target,
        "order": _words(ORDERS, account.choices.order),
        "urgency": _words(URGENCIES, account.choices.urgency),
        "fill_price": pa.array(account.fill_price, from_pandas=True),
        "holding": account.holding,
        "exposure": account.exposure,
        "gross": net + cost,
        "cost": cost,
        "net": net,
        "weight": account.weight,
        "pnl": account.pnl,
    }


def _words(words: Sequence[str], index: np.ndarray) -> pa.Array:
    return pa.array(words).take(index)
