"""The holding benchmark: what the same total exposure would have earned with no timing and no hindsight.

In each symbol, the benchmark holds the strategy's mean position so far. Whatever the strategy holds beyond that mean is
*owed*: the benchmark holds it later, spread evenly over the remaining periods. A constant drift therefore earns both
the same. Each benchmark position is known before its bar, so no strategy can make the benchmark lose by reacting to
returns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from foxhunt_lit.data.bars import Floats, Ints
from foxhunt_lit.evaluation.metrics import PortfolioReturns
from foxhunt_lit.market.account import Account
from foxhunt_lit.market.panel import CHUNK, Panel


@dataclass(frozen=True)
class Excess:
    """A strategy's gain over the holding benchmark, after costs, as shares of the equity."""

    by_entry: Floats
    by_period: Floats
    """Unlike `by_entry`, this includes the part of the benchmark that belongs to no single symbol."""


def excess_over_holding(accounts: Sequence[Account], whole: PortfolioReturns) -> Excess:
    panel, count = accounts[0].panel, len(whole.net)
    earns, outside = panel.fill_model.earns, panel.fill_model.outside
    delisted = np.zeros(len(panel))
    delisted[panel.ends] = panel.fill_model.delisting(panel.row[panel.ends])[0]
    excess, leaves = np.empty(len(panel)), len(panel.ends) > 0
    # The first two arrays hold each period's change in the exposure owed, and in the part of it that is held in its own
    # symbol. `numbers` holds the change in the count of symbols, and `returns` their summed returns. Each has one row
    # for the symbols that are in the universe or held, and one for all listed symbols.
    owing_by_period, held_by_period = np.zeros((2, count + 1))
    numbers, returns = np.zeros((2, 2, count + 1))

    for own, first in _whole_symbols(panel):
        row, period = panel.row[own], panel.period[own]
        position, pnl = (whole.by_entry(accounts, name, own) for name in ("brought", "pnl"))
        elapsed = np.diff(period, prepend=0)
        elapsed[first] = 1
        present = (~outside[row] | (position != 0)) * elapsed
        # The bars before a symbol is first held do not count towards its mean position.
        counted = present * (_running(1.0 * (position != 0), first) > 0)
        mean = _running(position * counted, first) / _running(counted, first).clip(min=1)
        owing = (position - mean) * counted / (count - 1 - period).clip(min=1)
        owed = _running(owing, first) - owing
        # Exposure owed stays in its symbol even outside the universe, since another symbol's drift could not replace
        # it.
        held = mean * (present > 0) + owed
        excess[own] = pnl - held * (earns.take(2 * row + (held > 0)) + delisted[own])
        if leaves:
            owing_by_period += np.bincount(period + 1, owing, count + 1)
            held_by_period += _changes(owed, period, elapsed, count)
            for index, among in enumerate((1.0 * (present > 0), np.ones(len(row)))):
                numbers[index] += _changes(among, period, elapsed, count)
                returns[index] += np.bincount(period, earns.take(2 * row + 1) * among, count + 1)

    # A delisting is not known in advance. Exposure still owed for a delisted symbol is spread over the other symbols
    # or, if the universe is empty, over all listed symbols.
    numbers = numbers.cumsum(1).round()
    means = returns / numbers.clip(min=1)
    pooled = (owing_by_period - held_by_period).cumsum() * np.where(numbers[0] > 0, means[0], means[1])
    return Excess(excess, panel.by_period(excess) - pooled[:-1])


def _changes(amount: Floats, period: np.ndarray, elapsed: np.ndarray, count: int) -> np.ndarray:
    """Differences whose cumulative sum holds each entry's amount in the periods since its symbol's previous bar."""
    return np.bincount(period + 1 - elapsed, amount, count + 1) - np.bincount(period + 1, amount, count + 1)


def _whole_symbols(panel: Panel) -> Iterator[tuple[slice, Ints]]:
    """Chunks of the panel that split no symbol, each with the offsets at which its symbols start."""
    cuts = np.unique(np.r_[np.searchsorted(panel.offsets, np.arange(0, len(panel), CHUNK)), len(panel.symbols)])
    for start, stop in pairwise(cuts.tolist()):
        yield slice(panel.offsets[start], panel.offsets[stop]), panel.offsets[start:stop] - panel.offsets[start]


def _running(values: np.ndarray, first: Ints) -> np.ndarray:
    """The cumulative sum of `values`, restarting at each index in `first`."""
    totals = values.cumsum()
    return totals - np.r_[0, totals][first].repeat(np.diff(first, append=len(values)))
