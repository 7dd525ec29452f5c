"""Whether an order fills in a bar, and at what price. docs/market.md gives the rules and their reasons.

The arithmetic is written once, for the NumPy arrays of an account and for the tensors that models train on.
"""

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple

import numpy as np

from foxhunt_lit.market.actions import IOC, LIMIT, MARKET
from foxhunt_lit.market.arrays import Array, at_rows, library_of

# Prices that differ by less than this share count as equal, so that ties resolve the same way at every price scale.
TIE = 1e-12


class Fill(NamedTuple, Generic[Array]):
    """The outcome of orders. `gain` is what each unit of exposure traded has earned by the close, net of `cost`."""

    filled: Array
    price: Array
    gain: Array
    cost: Array


class CostTerms(NamedTuple, Generic[Array]):
    """The costs that apply to an order. Rates are shares of the price, and points are in units of the price."""

    fee_rate: Array
    maker_rate: Array
    fee_points: Array
    spread_rate: Array
    spread_points: Array
    slippage_rate: Array
    slippage_points: Array
    tick: Array


class RowTables(NamedTuple, Generic[Array]):
    """What the price of an order depends on, besides the bar's prices. Each table has a value for each row."""

    symbol: Array
    factor: Array
    tick: Array
    least_spread: Array
    """The floor on the half spread at each close, in price units."""
    closes_only: Array
    worth: Array
    """The price move at which one unit of exposure would earn 100% of the equity."""
    traded: Array
    locked: Array
    """The side that a price limit keeps from filling, or 0."""


class Pricing(ABC, Generic[Array]):
    """Prices orders from tables. A row here is the bar in which an order is executed.

    One unit of exposure is the whole equity or, in contract sizing, the full number of contracts.

    Attributes:
        prices: The open, high, low and close, which other columns may follow: [row, field].
        terms: Each symbol's costs. Those that depend on the tick are in ticks.
        signed_units: Each symbol's unit of return if its prices may be negative, and otherwise 0.
    """

    prices: Array
    tables: RowTables[Array]
    terms: CostTerms[Array]
    signed_units: Array
    compounds: bool
    same_close: bool

    @abstractmethod
    def span(self) -> Array:
        """The recent bars' mean range, at each row. Market orders do not need it."""

    def expected_cost(self, row: Array) -> Array:
        """An aggressive market order's cost, estimated at the previous close, in the units of a forecast return."""
        units = self.signed_units[self.tables.symbol[row]]
        return self._taker_cost(row, row - 1) / library_of(row).where(units > 0, units, self.prices[row - 1, 3])

    def cost_at_close(self, row: Array) -> Array:
        """As `expected_cost`, for an order decided at the close of `row`, which may be a symbol's last."""
        # A contract may close at zero.
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._taker_cost(row, row) / self.prices[row, 3]

    def _taker_cost(self, row: Array, decided: Array) -> Array:
        terms = self._terms_at(row, decided)
        rates = terms.fee_rate + terms.spread_rate + terms.slippage_rate
        return rates * abs(self.prices[decided, 3]) + terms.fee_points + terms.spread_points + terms.slippage_points

    def _close_at(self, row: Array) -> Array:
        return at_rows(self.prices, row)[..., 3]

    def _terms_at(self, row: Array, decided: Array) -> CostTerms[Array]:
        xp, tables = library_of(row), self.tables
        symbol, factor = at_rows(tables.symbol, row), at_rows(tables.factor, row)
        terms = CostTerms(*(at_rows(term, symbol) for term in self.terms))
        tick, in_ticks = at_rows(tables.tick, decided), ("spread_points", "slippage_points", "tick")
        # Ticks and per-contract fees refer to quoted prices, so they are scaled as the adjusted prices are.
        terms = terms._replace(
            fee_points=terms.fee_points * factor, **{name: getattr(terms, name) * tick * factor for name in in_ticks}
        )
        least, decided_at = at_rows(tables.least_spread, decided), abs(self._close_at(decided))
        if self.compounds:
            return terms._replace(spread_rate=xp.maximum(terms.spread_rate, least / decided_at))
        points = terms.spread_points + xp.maximum(terms.spread_rate * decided_at, least)
        return terms._replace(spread_rate=xp.zeros_like(points), spread_points=points)

    def worst_price(self, row: Array, side: Array, order: Array, urgency: Array) -> Array:
        """The worst price that an order accepts, in quoted (unadjusted) prices.

        It is a limit order's limit, or the furthest open at which an immediate-or-cancel order still fills. It is NaN
        for a market order, and where there is no order.
        """
        xp, aggression = library_of(row), _aggression(urgency)
        decided_at, span, terms = self.prices[row - 1, 3], self.span()[row - 1], self._terms_at(row, row - 1)
        reach = _onto_grid(side * decided_at + aggression * span, terms.tick, decided_at)
        price = xp.where(order == LIMIT, _limit(decided_at, span, terms, side, aggression), reach)
        return xp.where((order != MARKET) & (side != 0), side * price / self.tables.factor[row], np.nan)

    def fill(self, row: Array, side: Array, order: Array, urgency: Array) -> Fill[Array]:
        """Simulates orders. `side` is 1 to buy and -1 to sell, and the arguments broadcast against each other."""
        xp, tables = library_of(row), self.tables
        open_, high, low, close = xp.moveaxis(at_rows(self.prices, row), -1, 0)[:4]
        before, side, aggression = row - 1, xp.asarray(side, dtype=xp.float64), _aggression(urgency)
        decided_at, terms, worth = self._close_at(before), self._terms_at(row, before), at_rows(tables.worth, row)

        def crossing(quote: Array, slip: Array | float) -> Array:
            rate, points = (
                terms.spread_rate + slip * terms.slippage_rate,
                terms.spread_points + slip * terms.slippage_points,
            )
            return quote * (1 + side * (xp.sign(quote) * rate)) + side * points

        def can_trade(bar: Array) -> Array:
            return at_rows(tables.traded, bar) & (at_rows(tables.locked, bar) != side)

        # A less urgent order fills partly at the close. That gains nothing where the only price is a close anyway.
        at_open = xp.where(at_rows(tables.closes_only, row) | self.same_close, 1.0, 0.5 + aggression)
        quote = decided_at if self.same_close else at_open * open_ + (1 - at_open) * close
        filled, price, fee_rate = (
            can_trade(before if self.same_close else row),
            crossing(quote, at_open),
            terms.fee_rate,
        )

        if xp.any(order != MARKET):
            span, tie = self.span()[before], TIE * abs(decided_at)
            limit = _limit(decided_at, span, terms, side, aggression)
            traded_through = xp.where(side > 0, low, -high) < limit - terms.tick / 2 - tie
            # Bars of closes alone show no opening gap, so they fill at the limit. A better price would only be the
            # bid-ask bounce.
            limit_price = side * xp.where(tables.closes_only[row], limit, xp.minimum(limit, side * open_))
            within_reach = side * (open_ - decided_at) <= aggression * span + tie
            ioc_quote = side * xp.maximum(side * open_, side * decided_at)

            def pick(for_market: Array, for_limit: Array, for_ioc: Array) -> Array:
                return xp.where(order == LIMIT, for_limit, xp.where(order == IOC, for_ioc, for_market))

            filled = pick(filled, traded_through & can_trade(row), within_reach & can_trade(row))
            price, quote = pick(price, limit_price, crossing(ioc_quote, 1.0)), pick(quote, limit_price, ioc_quote)
            fee_rate = pick(fee_rate, terms.maker_rate, fee_rate)

        fees = fee_rate * abs(price) + terms.fee_points
        gain, cost = (side * (close - price) - fees) / worth, (side * (price - quote) + fees) / worth
        shape = np.broadcast_shapes(filled.shape, gain.shape, order.shape)
        return Fill(*(xp.broadcast_to(each, shape) for each in (filled, price, gain, cost)))


def _aggression(urgency: Array) -> Array:
    xp = library_of(urgency)
    return 0.25 * xp.asarray(urgency, dtype=xp.float64)


def _limit(decided_at: Array, span: Array, terms: CostTerms[Array], side: Array, aggression: Array) -> Array:
    """A limit order's price, multiplied by `side` so that lower is always better and further from the market."""
    limit = side * decided_at * (1 - side * terms.spread_rate) - terms.spread_points - (0.5 - aggression) * span
    return _onto_grid(limit, terms.tick, decided_at)


def _onto_grid(price: Array, tick: Array, near: Array) -> Array:
    xp = library_of(price)
    return xp.where(tick > 0, xp.floor((price + TIE * abs(near)) / xp.where(tick > 0, tick, 1.0)) * tick, price)
