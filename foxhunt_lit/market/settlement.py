"""Settles one account of many symbols, moment by moment. This is the sequential part of the simulation.

A position is stored as its value at its symbol's last close or, in contract sizing, as its size. It changes only with
the price and through orders, and the equity that is not in positions is cash. Several accounts can be settled in one
pass, and each is then called a *lane*.
"""

from collections import defaultdict
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from foxhunt_lit.data.bars import Floats, Ints
from foxhunt_lit.market.panel import Panel

# One moment takes about as long with NumPy as this many entries take with Python floats.
ENOUGH_FOR_ARRAYS = 24
ENTRIES_AT_ONCE = 2**17
# After this many moments, all amounts are divided by the equity, so that they neither overflow nor underflow.
RESCALE_EVERY = 16


class Orders(NamedTuple):
    """The orders of some accounts, each array as [lane, entry].

    `wanted` is the position for each unit of equity at the close where the order is decided, and NaN sends no order.
    The gains are what each unit traded has earned by the close, and are NaN where that side would not fill.
    """

    wanted: Floats
    sell_gain: Floats
    buy_gain: Floats


class Settled(NamedTuple):
    """The settled accounts. Positions are shares of the equity before their moment, and all is zero after a ruin."""

    returns: Floats
    """The return of each moment: [lane, moment]."""
    held: Floats
    """The position carried into each entry: [lane, entry]."""
    after: Floats
    """The position after any order has filled, and before the bar's price move: [lane, entry]."""


class _Bars(NamedTuple):
    """The entries of some consecutive moments, in order of time. The orders' fields are [entry, lane]."""

    slot: np.ndarray
    wanted: Floats
    sell_gain: Floats
    buy_gain: Floats
    growth: Floats
    short_earns: Floats
    long_earns: Floats


class _Accounts:
    """The running state of the accounts, as [slot, lane]. `basis` is the equity that sizes each symbol's next order."""

    def __init__(self, panel: Panel, lanes: int, follows_equity: bool) -> None:
        self.equity, self.follows_equity = np.ones(lanes), follows_equity
        self.positions, self.basis = np.zeros((len(panel.symbols), lanes)), np.ones((len(panel.symbols), lanes))
        self.joins: dict[int, list[int]] = defaultdict(list)
        for slot, moment in enumerate(panel.joins.tolist()):
            self.joins[moment].append(slot)
        self.exits: dict[int, list[tuple[int, float, float]]] = defaultdict(list)
        for entry, earns, cost in zip(
            panel.ends, *panel.fill_model.delisting(panel.row[panel.ends]).tolist(), strict=True
        ):
            self.exits[int(panel.moment[entry])].append((int(panel.slot[entry]), earns, cost))

    def on_arrays(self, bars: _Bars, first: int, counts: Ints) -> tuple[Floats, Floats, Floats, Floats]:
        """Settles all lanes with NumPy.

        Returns each moment's gain and the equity before it, and each entry's position before and after its order.
        """
        slots, wanted, sell_gain, buy_gain, growth, short_earns, long_earns = bars
        positions, basis, sell_loss = self.positions, self.basis, -sell_gain
        gains, equities = np.empty((2, len(counts), len(self.equity)))
        brought, afterwards = np.empty((2, *wanted.shape))
        for index, (start, stop) in enumerate(pairwise([0, *counts.cumsum().tolist()])):
            own, moment = slice(start, stop), first + index
            slot = slots[own]
            held, asked = positions.take(slot, 0), wanted[own] * basis.take(slot, 0)
            traded = (asked - held) * np.where(asked > held, buy_gain[own], sell_loss[own])
            unfilled = np.isnan(traded)
            brought[own], afterwards[own] = held, (after := np.where(unfilled, held, asked))
            traded[unfilled] = 0
            gain = (held * np.where(held > 0, long_earns[own], short_earns[own]) + traded).sum(0)
            positions[slot] = after * growth[own]
            for ended, earns, cost in self.exits.get(moment, ()):
                gain += positions[ended] * earns - np.abs(positions[ended]) * cost
                positions[ended] = 0
            gains[index], equities[index] = gain, self.equity
            self.equity += gain
            if self.follows_equity:
                basis[slot] = self.equity
                if moment in self.joins:
                    basis[self.joins[moment]] = self.equity
            if moment % RESCALE_EVERY == 0:
                for money in (positions, basis, self.equity):
                    money /= self.equity
        return gains, equities, brought, afterwards

    def on_floats(self, bars: _Bars, first: int, counts: Ints, lane: int) -> tuple[list[float], ...]:
        """Does what `on_arrays` does, for one lane and with Python floats.

        It is faster when moments have few entries.
        """
        slots, *columns = bars.slot.tolist(), *(each[:, min(lane, each.shape[1] - 1)].tolist() for each in bars[1:])
        entries, closed = zip(slots, *columns, strict=True), iter(slots)
        positions, basis, equity = (
            self.positions[:, lane].tolist(),
            self.basis[:, lane].tolist(),
            float(self.equity[lane]),
        )
        joins, exits, follows_equity = self.joins, self.exits, self.follows_equity
        gains, equities, brought, afterwards = [], [], [], []
        for moment, count in enumerate(counts.tolist(), first):
            gain = 0.0
            for slot, wanted, sell_gain, buy_gain, growth, short_earns, long_earns in islice(entries, count):
                after = held = positions[slot]
                asked = wanted * basis[slot]
                traded = (asked - held) * (buy_gain if asked > held else -sell_gain)
                gain += held * (long_earns if held > 0.0 else short_earns)
                if traded == traded:
                    gain, after = gain + traded, asked
                positions[slot] = after * growth
                brought.append(held)
                afterwards.append(after)
            if moment in exits:
                for slot, earns, cost in exits[moment]:
                    gain += positions[slot] * earns - abs(positions[slot]) * cost
                    positions[slot] = 0.0
            gains.append(gain)
            equities.append(equity)
            equity += gain
            if follows_equity:
                for slot in islice(closed, count):
                    basis[slot] = equity
                if moment in joins:
                    for slot in joins[moment]:
                        basis[slot] = equity
            if equity > 1e100 or 0.0 < equity < 1e-100:
                positions, basis, equity = [each / equity for each in positions], [each / equity for each in basis], 1.0
        self.positions[:, lane], self.basis[:, lane], self.equity[lane] = positions, basis, equity
        return gains, equities, brought, afterwards


def settle_accounts(panel: Panel, orders: Orders, follows_equity: bool, positions: bool = True) -> Settled:
    """Settles the orders, starting flat. If `follows_equity` is false, orders are sized on the starting capital.

    If `positions` is false, only the returns are kept.
    """
    lanes, (by_time, starts) = len(orders.wanted), panel.by_time
    accounts, growth, earns = _Accounts(panel, lanes, follows_equity), panel.fill_model.growth, panel.fill_model.earns
    returns = np.empty((lanes, len(starts) - 1))
    held, after = (np.empty((lanes, len(panel) * positions)) for _ in range(2))
    edges = np.searchsorted(starts, np.arange(0, len(panel), max(ENTRIES_AT_ONCE // lanes, 1)))
    # The figures after an account is ruined are meaningless, and are cleared below.
    with np.errstate(all="ignore"):
        for first, last in pairwise(np.unique([*edges, len(starts) - 1]).tolist()):
            entries, counts = by_time[starts[first] : starts[last]], np.diff(starts[first : last + 1])
            rows = panel.row[entries]
            sent = (np.ascontiguousarray(each.take(entries, 1).T) for each in orders)
            held_into = (growth[rows, None], *earns.take(rows, 0).T[..., None])
            bars = _Bars._make((panel.slot[entries].astype(np.intp), *sent, *held_into))
            if lanes * len(entries) >= ENOUGH_FOR_ARRAYS * len(counts):
                gains, equities, *kept = (each.T for each in accounts.on_arrays(bars, first, counts))
            else:
                by_lane = [accounts.on_floats(bars, first, counts, lane) for lane in range(lanes)]
                gains, equities, *kept = map(np.array, zip(*by_lane, strict=True))
            returns[:, first:last] = gains / equities
            if positions:
                equities = equities.repeat(counts, 1)
                for whole, part in zip((held, after), kept, strict=True):
                    for lane, values in enumerate(part / equities):
                        whole[lane, entries] = values
    for lane in np.flatnonzero((returns <= -1).any(1)).tolist():
        ruin = (returns[lane] <= -1).argmax()
        returns[lane, ruin], returns[lane, ruin + 1 :] = -1, 0
        later = by_time[starts[ruin + 1] :] if positions else by_time[:0]
        held[lane, later] = after[lane, later] = 0
    return Settled(returns + 0.0, held, after)


def period_returns(panel: Panel, returns: Floats) -> Floats:
    """Compounds the returns within each period: [..., moment] -> [..., period]."""
    if len(panel.period_starts) == returns.shape[-1]:
        return returns
    return np.multiply.reduceat(1 + returns, panel.period_starts, -1) - 1
