"""Round trips: each position, from the order that opened it to the order that closed or reversed it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from foxhunt_lit.data.bars import Flags, Floats, Ints
from foxhunt_lit.market.account import Account
from foxhunt_lit.market.panel import CHUNK, Panel

SIDES = ("long", "short")


class _Trips(NamedTuple):
    """Some round trips. `first` and `last` are the entries of the panel in which each begins and ends."""

    first: Ints
    last: Ints
    still_open: Flags
    short: Flags
    pnl: Floats
    costs: Floats


def round_trips(accounts: Sequence[Account]) -> pa.Table:
    """The contents of round_trips.parquet, by seed, then symbol, then time.

    `pnl` and `costs` are money, as shares of all the seeds' starting capital, so `pnl` adds up to the total return.
    """
    panel = accounts[0].panel
    names = pa.array([panel.history.symbols[index].symbol for index in panel.symbols])
    time, batches = panel.history.column("time"), []
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        for account in accounts:
            equity = np.exp(account.log_equity) / len(accounts)
            batches += [_batch(account, _trips(account, equity, own), names, time) for own in _groups_of_symbols(panel)]
    return pa.Table.from_batches(batches)


def _batch(account: Account, trips: _Trips, names: pa.Array, time: Ints) -> pa.RecordBatch:
    panel, (first, last, still_open, short, pnl, costs) = account.panel, trips
    return pa.record_batch(
        {
            "symbol": pa.DictionaryArray.from_arrays(panel.slot[first], names),
            "seed": np.full(len(first), account.seed),
            "side": pa.DictionaryArray.from_arrays(short.view(np.int8), SIDES),
            "opened": pa.array(time[panel.row[first]], pa.timestamp("ns", "UTC")),
            "closed": pa.array(time[panel.row[last]], pa.timestamp("ns", "UTC"), mask=still_open),
            "bars": (last - first + still_open).astype(np.int32),
            "pnl": pnl,
            "costs": costs,
        }
    )


def _groups_of_symbols(panel: Panel) -> Iterator[Ints]:
    """The offsets of a few symbols at a time, whose entries fit in the CPU's cache."""
    edges = np.unique(np.searchsorted(panel.offsets, np.r_[0 : len(panel) : CHUNK, len(panel)]))
    return (panel.offsets[first : last + 1] for first, last in pairwise(edges))


def _trips(account: Account, equity: Floats, offsets: Ints) -> _Trips:
    """The round trips of the symbols whose entries lie between `offsets`. `equity` is that before each period."""
    own, symbol_ends = slice(offsets[0], offsets[-1]), offsets[1:] - offsets[0] - 1
    before = np.sign(account.brought[own]).astype(np.int8)
    after = np.roll(before, -1)
    after[symbol_ends] = np.sign(account.weight[own][symbol_ends])
    # A position that opens in its symbol's last bar, or in the bar of a ruin, is gone by that bar's close.
    fleeting = (before == 0) & (after == 0) & (account.turnover[own] > 0)
    first = np.flatnonzero(((after != 0) & (after != before)) | fleeting)
    closes = np.flatnonzero(((before != 0) & (after != before)) | fleeting)
    held_to_the_end = symbol_ends[after[symbol_ends] != 0]
    places = np.searchsorted(closes, held_to_the_end, "right")
    last, still_open = np.insert(closes, places, held_to_the_end), np.insert(np.zeros(len(closes), bool), places, True)

    # Each entry counts for the latest trip that has opened. A reversal then hands its closing part to the one before.
    scale = equity[account.panel.period[own]]
    pnl, costs = (np.add.reduceat(each[own] * scale, first) for each in (account.pnl, account.paid))
    reversals = np.flatnonzero(before[first] != 0)
    for total, part in zip((pnl, costs), _closing_part(account, first[reversals] + own.start), strict=True):
        part *= scale[first[reversals]]
        total[reversals] -= part
        total[reversals - 1] += part
    short = np.where(fleeting, account.choices.size[own] < 0, after < 0)[first]
    return _Trips(first + own.start, last + own.start, still_open, short, pnl, costs)


def _closing_part(account: Account, entries: Ints) -> tuple[Floats, Floats]:
    """In bars that reverse a position, the profit and the costs that belong to the old one, as shares of equity.

    It has the bar's move and carry, and its share of what the order gained and paid. The new position has the rest.
    """
    fill_model, row, held = account.panel.fill_model, account.panel.row[entries], account.brought[entries]
    earned = held * fill_model.earns.take(2 * row + (held > 0))
    carry = held * fill_model.move[row] - earned
    share = np.abs(held) * fill_model.notional[row] / account.turnover[entries]
    # Contracts at a price of zero have no value to share by.
    share = np.nan_to_num(share, nan=0.5)
    return earned + share * (account.pnl[entries] - earned), carry + share * (account.paid[entries] - carry)
