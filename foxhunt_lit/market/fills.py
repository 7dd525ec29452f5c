"""The tables from which orders are priced and positions are carried, built from the bars and the market's settings."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from foxhunt_lit.data import rolling
from foxhunt_lit.data.bars import FIELDS, YEAR, Bars, Flags, Floats, History, Ints
from foxhunt_lit.data.price_limits import locked_direction
from foxhunt_lit.market.actions import MARKET
from foxhunt_lit.market.costs import Costs
from foxhunt_lit.market.hours import fill_and_close_masks
from foxhunt_lit.market.pricing import CostTerms, Pricing, RowTables
from foxhunt_lit.market.settings import Market
from foxhunt_lit.market.ticks import ticks_at
from foxhunt_lit.market.weights import symbol_weights, unweighted_warnings

SPAN_BARS = 20
# A gap between bars may fall this far short of the usual one, as February does, or a day on which the clocks change.
SHORT_GAP = 0.9


class Quotes(Pricing[np.ndarray]):
    """The prices and costs that apply to orders in some bars, as NumPy arrays."""

    def __init__(self, history: History, market: Market, costs: list[Costs], prices: Floats | None = None) -> None:
        self.history, self.costs, self.compounds = history, costs, market.contracts is None
        self.prices = history.stacked(FIELDS[:4]) if prices is None else prices
        self.same_close, by_row = market.fill == "same_close", self._by_row
        by_symbol = np.array([_terms(each) for each in costs]).T.copy()
        self.terms = CostTerms(*(np.broadcast_to(x[0], len(x)) if (x == x[0]).all() else x for x in by_symbol))
        self.signed_units = np.array([bars.unit if bars.signed else 0.0 for bars in history.symbols])
        fills, closing = by_row(lambda bars, _: _hours(bars, market.for_symbol(bars.symbol)), axis=1)
        self.outside = by_row(lambda bars, _: False if bars.universe is None else rolling.lag(~bars.universe, 1))
        """Marks the rows whose symbol was outside the universe at the previous close, where the decision is made."""
        self.closing = closing | self.outside
        """Marks the rows in which any order is replaced by one that closes the position."""
        self.tables = RowTables(
            symbol=np.arange(len(costs), dtype=np.int32).repeat(np.diff(history.offsets)),
            factor=by_row(lambda bars, _: 1.0 if bars.factor is None else bars.factor),
            tick=by_row(_tick),
            least_spread=by_row(_least_half_spread),
            closes_only=by_row(lambda bars, _: bars.prices == "closes"),
            worth=by_row(_points_to_equity),
            traded=fills & by_row(lambda bars, _: (bars.volume > 0) | (not bars.volume.any())),
            locked=by_row(lambda bars, _: locked_direction(bars).astype(np.int8)),
        )
        self._span: Floats | None = None

    def _by_row(self, column: Callable[[Bars, Costs], np.ndarray | float], axis: int = 0) -> np.ndarray:
        """Evaluates `column` for each symbol, and joins the results into one array by row.

        A symbol may give one value for all of its rows. If all symbols give the same value, it is stored only once.
        """
        parts = [column(bars, costs) for bars, costs in zip(self.history.symbols, self.costs, strict=True)]
        if all(np.isscalar(part) and part == parts[0] for part in parts):
            return np.broadcast_to(parts[0], len(self.prices))
        pairs = zip(parts, self.history.symbols, strict=True)
        arrays = [part if isinstance(part, np.ndarray) else np.full(len(bars), part) for part, bars in pairs]
        return np.concatenate(arrays, axis)

    def span(self) -> Floats:
        if self._span is None:
            self._span = self._by_row(lambda bars, _: rolling.mean(bars.high - bars.low, SPAN_BARS))
        return self._span

    @cached_property
    def fills_any_market_order(self) -> Flags:
        """For each row, whether a market order would fill on both sides."""
        return np.roll(self.tables.traded & (self.tables.locked == 0), int(self.same_close))

    def blocked_by_a_limit(self, row: Ints, order: np.ndarray) -> Flags:
        """Whether the bar in which an order would fill is locked at a price limit."""
        return self.tables.locked[row - (self.same_close & (order == MARKET))] != 0


class FillModel(Quotes):
    """Adds to `Quotes` what a position earns while it is held: price moves, carry, rolls and delisting."""

    def __init__(
        self,
        history: History,
        market: Market,
        prices: Floats | None = None,
        training: Ints | None = None,
        costs: list[Costs] | None = None,
    ) -> None:
        """If the `training` rows are given, [fold, symbol, 2], symbols are weighted by `market.weights`.

        `costs` are for bars that continue a run, whose costs have been worked out and checked already.
        """
        super().__init__(history, market, costs or market.costs(history), prices)
        self.warnings, by_row = [] if costs else market.warnings(history, self.costs), self._by_row
        self._delisting_return, close, worth = market.delisting_return, self.prices[:, 3], self.tables.worth
        before = worth if self.compounds else by_row(lambda bars, _: rolling.lag(bars.close, 1, bars.close[0]))
        self.growth = close / before if self.compounds else np.ones(len(close))
        """The factor by which each row's price move multiplies an exposure."""
        self.move = self.growth - 1 if self.compounds else (close - before) / worth
        self.notional = np.broadcast_to(1.0, len(close)) if self.compounds else np.abs(close) / worth
        """The value of one unit of exposure at each close, as a share of equity."""
        self.earns = self.move[:, None].repeat(2, 1)
        """What each unit of signed exposure earns by being held into a row, after carry: [row, short or long]."""
        if any(_has_carry(*pair) for pair in zip(history.symbols, self.costs, strict=True)):
            carry = by_row(_carry) * (np.abs(before) / worth)[:, None]
            rolls = by_row(lambda bars, _: 0.0 if bars.roll is None else bars.roll)
            rows = np.flatnonzero(rolls)
            carry[rows] += (2 * rolls[rows] * self._taker_cost(rows, rows - 1) / worth[rows])[:, None]
            self.earns += (self._a_row_later(carry) if self.same_close else carry) * [1, -1]
        if training is None:
            self.weights = np.ones((1, len(history.symbols)))
        else:
            self.weights = symbol_weights(history, market, self.move, training)
            self.warnings += unweighted_warnings(history, market, self.weights, training)

    def _a_row_later(self, carry: Floats) -> Floats:
        """Moves each bar's carry to the next row, for orders that fill at the same close.

        Such an order fills before its bar's carry accrues, so the carry is due on the position after the order, which
        is the one held into the next row. A symbol's last row has no next row, so it also pays its own carry.
        """
        later, last = np.roll(carry / self.growth[:, None], 1, 0), self.history.offsets[1:] - 1
        later[last] += carry[last]
        return later

    @cached_property
    def ends_early(self) -> np.ndarray:
        """For each symbol, whether its series stops early: another bar was due before the data's end."""
        history = self.history.by_close
        last = history.moments[history.offsets[1:] - 1]
        due = history.timeline[-1] - history.timeline[last] >= [SHORT_GAP * bars.usual_gap for bars in history.symbols]
        return due & (history.periods[last] < history.periods[-1])

    def delisting(self, rows: Ints) -> Floats:
        """The delisting return and closing cost per unit of exposure closed at these rows' closes: [2, row]."""
        close = self.prices[rows, 3]
        unit = close if self.compounds else self.tables.worth[rows]
        return np.stack([self._delisting_return * close, self._taker_cost(rows, rows)]) / unit


def _terms(costs: Costs) -> list[float]:
    """One symbol's costs, in the order of the fields of `CostTerms`. Those that depend on the tick are in ticks."""
    fees = [costs.fee_bps / 1e4, costs.maker_fee_bps / 1e4, costs.fee_per_contract / costs.multiplier]
    spread = [costs.half_spread_bps / 1e4, costs.half_spread_ticks]
    return [*fees, *spread, costs.slippage_bps / 1e4, costs.slippage_ticks, 1.0]


def _tick(bars: Bars, costs: Costs) -> np.ndarray | float:
    """The tick that is in force at each close, in quoted prices."""
    return ticks_at(bars.time, costs.tick_changes) if costs.tick_changes else costs.tick_size


def _hours(bars: Bars, market: Market) -> np.ndarray:
    return np.stack(fill_and_close_masks(bars, market.timezone, market.session, market.no_fills, market.flat_at_close))


def _least_half_spread(bars: Bars, costs: Costs) -> np.ndarray | float:
    """The floor on the half spread at each close, in price units.

    It is the user's column if there is one. Otherwise, unless the user set a spread, it is the larger of half a tick
    and the order book's half spread.
    """
    if bars.half_spread_bps is not None:
        return bars.half_spread_bps / 1e4 * np.abs(bars.close)
    if not costs.spread_assumed:
        return 0.0
    least = _tick(bars, costs) / 2 * (1.0 if bars.factor is None else bars.factor)
    return least if bars.book is None else np.maximum(least, np.diff(bars.book[:, 0, :2])[:, 0] / 2)


def _points_to_equity(bars: Bars, costs: Costs) -> np.ndarray | float:
    """The price move at which one unit of exposure would earn 100% of the equity."""
    if costs.contracts is None:
        return rolling.lag(bars.close, 1, bars.close[0])
    return costs.capital / (costs.contracts * costs.multiplier) * (1.0 if bars.factor is None else bars.factor)


def _has_carry(bars: Bars, costs: Costs) -> bool:
    return bool(costs.carry_long or costs.carry_short) or bars.funding is not None or bars.roll is not None


def _carry(bars: Bars, costs: Costs) -> np.ndarray:
    """The share of its value that a position pays for being held into each bar: [bar, short or long]."""
    years, funding = np.diff(bars.time, prepend=bars.time[0]) / YEAR, 0.0 if bars.funding is None else bars.funding
    return np.column_stack([costs.carry_short * years - funding, costs.carry_long * years + funding])
