"""Follows a model's plan from bar to bar, with the simulator's fills. Holdings are indices into `market.targets`."""

import numpy as np
import torch

from foxhunt_lit.data.bars import Flags, Floats, Ints
from foxhunt_lit.market.actions import ORDERS, URGENCIES
from foxhunt_lit.market.fills import Quotes
from foxhunt_lit.market.scan import follow_table

ROWS_AT_ONCE = 2**16


def orders_that_fill(quotes: Quotes, rows: Ints) -> Flags:
    """Which orders would have filled in each bar: [bar, sell or buy, order, urgency]."""
    styles = np.array([-1, 1])[:, None, None], np.arange(len(ORDERS))[:, None], np.arange(len(URGENCIES))
    chunks = np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))
    return np.concatenate([quotes.fill(each[:, None, None, None], *styles).filled for each in chunks])


def holdings_after(orders: Ints, first: Ints, held: Ints, holdings: Floats, fills: Flags | None) -> Ints:
    """What each seed holds after each bar of some series that are laid end to end: [seed, bar].

    Args:
        orders: The target, order and urgency that work in each bar, from each holding: [seed, bar, holding, 3].
        first: Each series' first bar.
        held: What is held before those bars: [seed, series].
        holdings: The size of each holding.
        fills: As from `orders_that_fill`, or None if every order fills.
    """
    seeds, bars = np.arange(len(orders))[:, None], np.arange(orders.shape[1])[:, None]
    after, order, urgency = np.moveaxis(orders, -1, 0)
    if fills is not None:
        after = np.where(fills[bars, 1 * (holdings[after] > holdings), order, urgency], after, np.arange(len(holdings)))
    # A series' first bar leads to one holding from any other, so one scan follows all the series.
    after = np.array(after, np.int64)
    after[:, first] = after[seeds, first, held][..., None]
    table = torch.from_numpy(after)
    return table.gather(-1, follow_table(table, table[:, 0, :1])[..., None])[..., 0].numpy()
