"""The record's account: the booked decisions, priced again to find its positions, and then the new ones.

A backtest closes a position at the last bar of a series that ends early. Only hindsight can tell that from a holiday,
so here the position is kept, at its last close, until the series has been silent for long enough to write it off.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foxhunt_lit.data.bars import DAY, FIELDS, Bars, Flags, Floats, History, Ints, iso
from foxhunt_lit.market.account import Account, trade
from foxhunt_lit.market.actions import AGGRESSIVE, MARKET, ORDERS, URGENCIES
from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.market.orders import Choices
from foxhunt_lit.market.panel import Panel
from foxhunt_lit.market.settings import Market, SymbolCosts
from foxhunt_lit.updating.refit import traded_timeline
from foxhunt_lit.updating.state import Listing, State

# A series is written off once it has been silent for this long, and for this many of its bars.
SILENT_TIME, SILENT_BARS = 90 * DAY, 5
# A booked row that is priced again may differ by this share of its allocation, from rounding.
ROUNDING = 1e-6


class RecordFills(FillModel):
    """A fill model whose series end only at the rows that `ends` marks."""

    def __init__(self, history: History, market: Market, ends: Flags, last_in_backtest: Flags) -> None:
        self.ends, self._pays_at_once = ends, ends | last_in_backtest
        super().__init__(history, market)

    @cached_property
    def ends_early(self) -> np.ndarray:
        return np.zeros(len(self.history.symbols), bool)

    def _a_row_later(self, carry: Floats) -> Floats:
        """The last row so far leaves its carry to the next update, unless the backtest has charged it already."""
        at_once = carry * self._pays_at_once[:, None]
        return np.roll((carry - at_once) / self.growth[:, None], 1, 0) + at_once


@dataclass(frozen=True)
class RecordPanel(Panel):
    fill_model: RecordFills

    @cached_property
    def ends(self) -> Ints:
        return np.flatnonzero(self.fill_model.ends[self.row])


@dataclass(frozen=True)
class Record:
    """Every seed's decisions, as [seed, row]. Those of the rows that are not `booked` are still to be filled in.

    Attributes:
        rows: The row of each line of the stored ledger.
        written_off: Marks the rows that are no real bars. Each stands for the day on which a series is written off.
        holding: What each seed held after each booked row.
    """

    panel: RecordPanel
    seeds: list[int]
    as_weights: bool
    rows: Ints
    booked: Flags
    written_off: Flags
    size: Floats
    order: np.ndarray
    urgency: np.ndarray
    holding: Floats

    @staticmethod
    def of(
        history: History, market: Market, state: State, ledger: pa.Table, periods: Ints, as_weights: bool
    ) -> "Record":
        """`periods` holds the first timestamp of each booked period."""
        history, written_off, ends, last_in_backtest = _as_traded(history, state, int(periods[0]))
        rows, time = _rows_of(ledger, history), history.column("time")
        booked = np.zeros(len(time), bool)
        booked[rows] = True
        _keep_periods(history, periods, booked)
        fill_model = RecordFills(history, _with_ticks(market, state), ends, last_in_backtest)
        names = [bars.symbol for bars in history.symbols]
        fill_model.weights = np.array([[own.get(name, 0.0) for name in names] for own in state.allocations])

        starts = [tenure.start for tenure in state.tenures[1:]]
        fold = state.tenures[0].fold + np.searchsorted(starts, time, "right")
        fold[rows] = ledger["fold"].to_numpy()
        whole = Panel.of(fill_model, np.arange(len(names)), _bounds(history, state, booked))
        panel = RecordPanel(fill_model, whole.symbols, whole.offsets, whole.row, fold[whole.row])

        seeds, seed = np.unique(ledger["seed"].to_numpy(), return_inverse=True)
        size, holding = np.full((len(seeds), len(time)), np.nan), np.zeros((len(seeds), len(time)))
        order, urgency = (np.full(size.shape, each, np.int8) for each in (MARKET, AGGRESSIVE))
        size[seed, rows], holding[seed, rows] = (ledger[name].to_numpy() for name in ("target", "holding"))
        for table, name, words in ((order, "order", ORDERS), (urgency, "urgency", URGENCIES)):
            table[seed, rows] = pc.index_in(ledger[name], pa.array(words)).to_numpy()
        if as_weights:
            # The ledger gives a weight on the scale of its allocation, and shows no order as a target of the holding.
            idle = pc.is_null(ledger["fill_price"]).to_numpy() & (size[seed, rows] == holding[seed, rows])
            size[seed[idle], rows[idle]] = np.nan
            size[:, panel.row] *= panel.scale
        return Record(panel, seeds.tolist(), as_weights, rows, booked, written_off, size, order, urgency, holding)

    def accounts(self) -> list[Account]:
        panel, parts = self.panel, (self.size, self.order, self.urgency)
        choices = [
            Choices(seed, size[panel.row], order[panel.row], urgency[panel.row], self.as_weights)
            for seed, size, order, urgency in zip(self.seeds, *parts, strict=True)
        ]
        accounts = trade(panel, choices)
        for account in accounts:
            # A series that ended was closed then, so there is nothing to sell when it comes back.
            account.fill_price[panel.before(panel.fill_model.ends[panel.row])] = np.nan
        return accounts

    def mismatches(self, ledger: pa.Table, accounts: Sequence[Account]) -> list[str]:
        """A warning, if the booked decisions no longer lead to the stored `ledger`."""
        seed, entry = np.searchsorted(self.seeds, ledger["seed"].to_numpy()), np.searchsorted(self.panel.row, self.rows)
        now = np.array([(each.net, each.exposure) for each in accounts])[seed, :, entry]
        error = np.abs(now - np.column_stack([ledger[name].to_numpy() for name in ("net", "exposure")])).max(1)
        if not (wrong := np.flatnonzero(error > ROUNDING)).size:
            return []
        time = self.panel.history.column("time")[self.rows[wrong]]
        symbol = ledger["symbol"][int(wrong[time.argmin()])].as_py()
        return [
            f"priced again, {len(wrong):,} earlier rows differ from the ledger by up to {error.max():.2g} of an "
            f"allocation, first in {symbol} at {iso(time.min())}. They stay as they were booked, and the new rows "
            "carry on from the positions as priced again."
        ]


def _as_traded(history: History, state: State, first_tested: int) -> tuple[History, Flags, Flags, Flags]:
    """The traded symbols, and the rows that write a series off, that end one, and that were last in the backtest.

    A symbol is put outside the universe wherever the account could not hold it, so that it has no allocation there.
    """
    timeline, symbols, marks = traded_timeline(history, state), [], []
    for bars in (bars for bars in history.symbols if bars.symbol in state.listings):
        listing = state.listings[bars.symbol]
        bars, written_off = _with_write_offs(replace(bars, known_gap=listing.gap), listing, state.chosen, timeline)
        ends, barred = written_off.copy(), written_off.copy()
        last = np.arange(len(bars)) == np.searchsorted(bars.time, state.chosen, "right") - 1
        if listing.closed_at is not None:
            last = bars.time == listing.closed_at
            ends |= last
            was_tested = listing.closed_at >= first_tested
            barred |= (bars.time >= (listing.closed_at if was_tested else bars.time[0])) & (bars.time <= state.chosen)
        if listing.joined is not None:
            barred |= bars.time < listing.joined
        if barred.any():
            bars = replace(bars, universe=~barred if bars.universe is None else bars.universe & ~barred)
        symbols.append(bars)
        marks.append([written_off, ends, last])
    written_off, ends, last = np.concatenate(marks, 1)
    return replace(history, symbols=tuple(symbols)), written_off, ends, last


def _with_write_offs(bars: Bars, listing: Listing, chosen: int, timeline: Ints) -> tuple[Bars, Flags]:
    """Adds a bar at the last close, with no volume, where a silence has grown too long. Also marks those bars."""
    due = np.searchsorted(timeline, bars.time + max(SILENT_TIME, SILENT_BARS * listing.gap), "right")
    time = timeline[due.clip(max=len(timeline) - 1)]
    silent = (due < len(timeline)) & (time < np.r_[bars.time[1:], timeline[-1] + 1]) & (time > chosen)
    if listing.closed_at is not None:
        silent &= bars.time > chosen
    if listing.joined is not None:
        silent &= bars.time >= listing.joined
    source = np.arange(len(bars)).repeat(1 + silent)
    if not (added := np.diff(source, prepend=-1) == 0).any():
        return bars, added
    bars = bars[source]
    columns: dict[str, Any] = {name: np.where(added, bars.close, getattr(bars, name)) for name in FIELDS[:3]}
    columns |= {
        name: own * ~added for name in ("volume", "roll", "funding") if (own := getattr(bars, name)) is not None
    }
    return replace(bars, time=np.where(added, time[source], bars.time), **columns), added


def _rows_of(ledger: pa.Table, history: History) -> Ints:
    symbol = pc.index_in(ledger["symbol"], pa.array([bars.symbol for bars in history.symbols])).to_numpy()
    moment, count = (
        np.searchsorted(history.timeline, ledger["timestamp"].cast(pa.int64()).to_numpy()),
        len(history.timeline),
    )
    places = np.arange(len(history.symbols)).repeat(np.diff(history.offsets)) * count + history.moments
    return np.searchsorted(places, symbol.astype(np.int64) * count + moment)


def _keep_periods(history: History, starts: Ints, booked: Flags) -> None:
    """Periods are found from the whole timeline, so the booked ones are put back, and the last of them is closed."""
    closes = history.by_close
    begins, last = np.diff(closes.periods, prepend=-1) != 0, int(closes.moments[booked].max())
    first = int(np.searchsorted(closes.timeline, starts[0]))
    begins[first : last + 1] = np.isin(closes.timeline[first : last + 1], starts)
    begins[last + 1 : last + 2] = True
    closes.periods[:] = begins.cumsum() - 1


def _with_ticks(market: Market, state: State) -> Market:
    symbols = {
        name: market.symbols.get(name, SymbolCosts()).model_copy(update={"tick_size": listing.tick})
        for name, listing in state.listings.items()
        if listing.tick is not None
    }
    return market.model_copy(update={"symbols": market.symbols | symbols})


def _bounds(history: History, state: State, booked: Flags) -> Ints:
    """Each symbol's first row in the account, and the row after its last."""
    firsts = []
    for bars, offset in zip(history.symbols, history.offsets, strict=False):
        own, start = booked[offset : offset + len(bars)], state.listings[bars.symbol].joined or state.chosen + 1
        firsts.append(offset + (own.argmax() if own.any() else max(int(np.searchsorted(bars.time, start)), 1)))
    return np.column_stack([firsts, history.offsets[1:]])
