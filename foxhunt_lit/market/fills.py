"""Whether an order fills in a bar, and at what price. docs/market.md gives the rules and their reasons."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foxhunt_lit.data import rolling
from foxhunt_lit.data.bars import FIELDS, YEAR, Bars, History, Ints
from foxhunt_lit.market.actions import IOC, LIMIT, MARKET
from foxhunt_lit.market.costs import Costs, Market
from foxhunt_lit.market.hours import opening
from foxhunt_lit.market.weights import symbol_weights

SPAN_BARS = 20
# Prices that differ by less than this share are equal, so that a tie falls the same way at every scale.
TIE = 1e-12


class Fill(NamedTuple):
    """`gain` is what each unit of exposure traded has earned by the close, after `cost`."""

    filled: Tensor
    price: Tensor
    gain: Tensor
    cost: Tensor


class Terms(NamedTuple):
    """The costs that an order meets. Rates are shares of the price, and points are in its units."""

    fee_rate: Tensor
    maker_rate: Tensor
    fee_points: Tensor
    spread_rate: Tensor
    spread_points: Tensor
    slippage_rate: Tensor
    slippage_points: Tensor
    tick: Tensor


class Quotes:
    """The prices and costs that orders meet. A row here is the bar in which an order works.

    A unit of exposure is the whole equity or, in contract sizing, the whole number of contracts.
    """

    def __init__(self, history: History, market: Market, costs: list[Costs], prices: Tensor | None = None) -> None:
        self.history, self.costs, self.compounds = history, costs, market.contracts is None
        if prices is None:
            prices = torch.from_numpy(np.stack([history.column(name) for name in FIELDS], axis=-1))
        self.prices, by_row = prices, self._by_row
        self._symbol = torch.from_numpy(np.arange(len(costs)).repeat(np.diff(history.offsets))).to(prices.device)
        self._span = by_row(lambda bars, _: rolling.mean(bars.high - bars.low, SPAN_BARS))
        self._factor = by_row(lambda bars, _: _or(bars.factor, 1.0, bars))
        self._least_spread = by_row(_least_half_spread)
        self._terms = prices.new_tensor([_terms(costs) for costs in self.costs])
        self._worth = by_row(_points_to_equity)
        hours = market.timezone, market.session, market.no_fills, market.flat_at_close
        fills, self.closing = by_row(lambda bars, _: np.column_stack(opening(bars, *hours))).T
        """The rows in which any order gives way to one that closes the position."""
        self._traded = fills & by_row(lambda bars, _: (bars.volume > 0) | (not bars.volume.any()))

    def _by_row(self, column: Callable[[Bars, Costs], np.ndarray]) -> Tensor:
        parts = [column(bars, costs) for bars, costs in zip(self.history.symbols, self.costs, strict=True)]
        return torch.from_numpy(np.concatenate(parts)).to(self.prices.device)

    def expected_cost(self, row: Tensor) -> Tensor:
        """What an aggressive market order costs, as it looks at the close before, in the units of a forecast return."""
        units = self.prices.new_tensor([bars.unit * bars.signed for bars in self.history.symbols])[self._symbol[row]]
        return self._taking(row) / torch.where(units > 0, units, self.prices[row - 1, 3])

    def _taking(self, row: Tensor) -> Tensor:
        terms = self._terms_at(row)
        rates = terms.fee_rate + terms.spread_rate + terms.slippage_rate
        return rates * self.prices[row - 1, 3].abs() + terms.fee_points + terms.spread_points + terms.slippage_points

    def _terms_at(self, row: Tensor) -> Terms:
        terms, factor = Terms(*self._terms[self._symbol[row]].unbind(-1)), self._factor[row]
        # Ticks belong to the prices as quoted.
        terms = terms._replace(
            **{
                name: getattr(terms, name) * factor
                for name in ("fee_points", "spread_points", "slippage_points", "tick")
            }
        )
        least, decided_at = self._least_spread[row - 1], self.prices[row - 1, 3].abs()
        if self.compounds:
            return terms._replace(spread_rate=torch.maximum(terms.spread_rate, least / decided_at))
        points = terms.spread_points + torch.maximum(terms.spread_rate * decided_at, least)
        return terms._replace(spread_rate=torch.zeros_like(points), spread_points=points)

    def worst_price(self, row: Tensor, side: Tensor, order: Tensor, urgency: Tensor) -> Tensor:
        """As quoted: a limit order's limit, or the furthest open at which an ioc still fills. NaN for any other."""
        decided_at, span, haste = self.prices[row - 1, 3], self._span[row - 1], 0.25 * urgency.double()
        terms = self._terms_at(row)
        reach = _onto_grid(side * decided_at + haste * span, terms.tick, decided_at)
        price = torch.where(order == LIMIT, _limit(decided_at, span, terms, side, haste), reach)
        return torch.where((order != MARKET) & (side != 0), side * price / self._factor[row], torch.nan)

    def fill(self, row: Tensor, side: Tensor, order: Tensor, urgency: Tensor) -> Fill:
        """`side` is 1 to buy and -1 to sell. The arguments broadcast against each other."""
        open_, high, low, close, _ = self.prices[row].unbind(-1)
        decided_at, span, terms = self.prices[row - 1, 3], self._span[row - 1], self._terms_at(row)
        haste, tie, tick = 0.25 * urgency.double(), TIE * decided_at.abs(), terms.tick

        def crossing(quote: Tensor, slip: Tensor | float) -> Tensor:
            rate, points = (
                terms.spread_rate + slip * terms.slippage_rate,
                terms.spread_points + slip * terms.slippage_points,
            )
            return quote * (1 + side * quote.sign() * rate) + side * points

        at_open = 0.5 + haste
        market_quote = at_open * open_ + (1 - at_open) * close
        market_price = crossing(market_quote, at_open)

        limit = _limit(decided_at, span, terms, side, haste)
        traded_through = torch.where(side > 0, low, -high) < limit - tick / 2 - tie
        limit_price = side * torch.minimum(limit, side * open_)

        within_reach = side * (open_ - decided_at) <= haste * span + tie
        ioc_quote = side * torch.maximum(side * open_, side * decided_at)

        def pick(for_market: Tensor, for_limit: Tensor, for_ioc: Tensor) -> Tensor:
            return torch.where(order == LIMIT, for_limit, torch.where(order == IOC, for_ioc, for_market))

        price = pick(market_price, limit_price, crossing(ioc_quote, 1.0))
        fees = pick(terms.fee_rate, terms.maker_rate, terms.fee_rate) * price.abs() + terms.fee_points
        return Fill(
            filled=pick(torch.ones_like(within_reach), traded_through, within_reach) & self._traded[row],
            price=price,
            gain=(side * (close - price) - fees) / self._worth[row],
            cost=(side * (price - pick(market_quote, limit_price, ioc_quote)) + fees) / self._worth[row],
        )


class Tape(Quotes):
    """Also what a position earns by being held."""

    def __init__(
        self, history: History, market: Market, prices: Tensor | None = None, training: Ints | None = None
    ) -> None:
        """With the `training` rows, [fold, symbol, 2], symbols are weighted as the market says."""
        super().__init__(history, market, market.costs(history), prices)
        self.warnings, by_row = market.warnings(history, self.costs), self._by_row
        before, close = by_row(lambda bars, _: rolling.lag(bars.close, 1, bars.close[0])), self.prices[:, 3]
        self.growth = close / before if self.compounds else torch.ones_like(close)
        """Of a position's size, as exposure counts it."""
        self.move = self.growth - 1 if self.compounds else (close - before) / self._worth
        self.notional = torch.ones_like(close) if self.compounds else close.abs() / self._worth
        """A unit of exposure at the close, as a share of equity."""
        carry = by_row(_carry) * (before.abs() / self._worth)[:, None]
        if (rolls := by_row(lambda bars, _: _or(bars.roll, 0.0, bars))).any():
            (rows,) = rolls.nonzero().T
            carry[rows] += (2 * rolls[rows] * self._taking(rows) / self._worth[rows])[:, None]
        self.earns = self.move[:, None] + carry * carry.new_tensor([1, -1])
        """What each unit of signed exposure earns by being held into a row, after carry: [row, short or long]."""
        if training is None:
            self.weights = np.ones((1, len(history.symbols)))
        else:
            self.weights = symbol_weights(history, market, self.move.cpu().numpy(), training)


def _limit(decided_at: Tensor, span: Tensor, terms: Terms, side: Tensor, haste: Tensor) -> Tensor:
    """Multiplied by `side`, a lower price is always the better one, and "away from the market" is down."""
    limit = side * decided_at * (1 - side * terms.spread_rate) - terms.spread_points - (0.5 - haste) * span
    return _onto_grid(limit, terms.tick, decided_at)


def _onto_grid(price: Tensor, tick: Tensor, near: Tensor) -> Tensor:
    return torch.where(tick > 0, ((price + TIE * near.abs()) / tick).floor() * tick, price)


def _or(column: np.ndarray | None, otherwise: float, bars: Bars) -> np.ndarray:
    return np.full(len(bars), otherwise) if column is None else column


def _terms(costs: Costs) -> list[float]:
    """In the order of Terms."""
    fees = [costs.fee_bps / 1e4, costs.maker_fee_bps / 1e4, costs.fee_per_contract / costs.multiplier]
    spread = [costs.half_spread_bps / 1e4, costs.half_spread_ticks * costs.tick_size]
    return [*fees, *spread, costs.slippage_bps / 1e4, costs.slippage_ticks * costs.tick_size, costs.tick_size]


def _least_half_spread(bars: Bars, costs: Costs) -> np.ndarray:
    """At each close, unless the user gave a spread: half a tick, or the book's own if that is more."""
    least = costs.tick_size / 2 * _or(bars.factor, 1.0, bars)
    return costs.spread_assumed * (
        least if bars.book is None else np.maximum(least, np.diff(bars.book[:, 0, :2])[:, 0] / 2)
    )


def _points_to_equity(bars: Bars, costs: Costs) -> np.ndarray:
    """The move in price that would earn a unit of exposure the whole equity."""
    if costs.contracts is None:
        return rolling.lag(bars.close, 1, bars.close[0])
    return costs.capital / (costs.contracts * costs.multiplier) * _or(bars.factor, 1.0, bars)


def _carry(bars: Bars, costs: Costs) -> np.ndarray:
    """The share of its value that a position pays for being held into each bar: [bar, short or long]."""
    years, funding = np.diff(bars.time, prepend=bars.time[0]) / YEAR, _or(bars.funding, 0.0, bars)
    return np.column_stack([costs.carry_short * years - funding, costs.carry_long * years + funding])
