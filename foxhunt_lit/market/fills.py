"""Whether an order fills in a bar, and at what price. docs/market.md gives the rules and their reasons."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foxhunt_lit.data import rolling
from foxhunt_lit.data.bars import FIELDS, History
from foxhunt_lit.market.actions import IOC, LIMIT
from foxhunt_lit.market.costs import Market

SPAN_BARS = 20
# Prices that differ by less than this share are equal, so that a tie falls the same way at every scale.
TIE = 1e-12


class Fill(NamedTuple):
    """`gain` is what each unit of exposure traded has earned by the close, after `cost`."""

    filled: Tensor
    price: Tensor
    gain: Tensor
    cost: Tensor


class Tape:
    """The prices and costs that orders meet. A row here is the bar in which an order works."""

    def __init__(self, history: History, market: Market, prices: Tensor | None = None) -> None:
        self.history = history
        self.costs = market.costs(history)
        if prices is None:
            prices = torch.from_numpy(np.stack([history.column(name) for name in FIELDS], axis=-1))
        self.prices = prices

        def by_row(parts: list[np.ndarray]) -> Tensor:
            return torch.from_numpy(np.concatenate(parts)).to(prices.device)

        symbols = history.symbols
        self.growth = by_row([bars.close / rolling.lag(bars.close, 1, bars.close[0]) for bars in symbols])
        self._span = by_row([rolling.mean(bars.high - bars.low, SPAN_BARS) for bars in symbols])
        self._traded = by_row([(bars.volume > 0) | (not bars.volume.any()) for bars in symbols])
        self._symbol = by_row([np.full(len(bars), index, np.int32) for index, bars in enumerate(symbols)])
        self._rates = prices.new_tensor(
            [[c.fee_bps, c.maker_fee_bps, c.half_spread_bps, c.slippage_bps] for c in self.costs]
        ).div(1e4)
        self._ticks = prices.new_tensor([[c.tick_size, c.tick_size / 2 * c.spread_assumed] for c in self.costs])

    def expected_cost(self, row: Tensor) -> Tensor:
        """What an aggressive market order costs for each unit of exposure, as it looks at the close before."""
        fee, _, _, slippage = self._rates[self._symbol[row]].unbind(-1)
        return fee + self._half_spread(row) + slippage

    def _half_spread(self, row: Tensor) -> Tensor:
        symbol = self._symbol[row]
        return torch.maximum(self._rates[symbol, 2], self._ticks[symbol, 1] / self.prices[row - 1, 3])

    def fill(self, row: Tensor, side: Tensor, order: Tensor, urgency: Tensor) -> Fill:
        """`side` is 1 to buy and -1 to sell. The arguments broadcast against each other."""
        open_, high, low, close, _ = self.prices[row].unbind(-1)
        decided_at, span = self.prices[row - 1, 3], self._span[row - 1]
        fee, maker_fee, _, slippage = self._rates[self._symbol[row]].unbind(-1)
        tick, half_spread = self._ticks[self._symbol[row], 0], self._half_spread(row)
        haste, tie = 0.25 * urgency.double(), TIE * decided_at

        at_open = 0.5 + haste
        market_quote = at_open * open_ + (1 - at_open) * close
        market_price = market_quote * (1 + side * (half_spread + at_open * slippage))

        # Multiplied by `side`, a lower price is always the better one, and "away from the market" is down.
        limit = side * decided_at * (1 - side * half_spread) - (0.5 - haste) * span
        limit = torch.where(tick > 0, ((limit + tie) / tick).floor() * tick, limit)
        traded_through = torch.where(side > 0, low, -high) < limit - tick / 2 - tie
        limit_price = side * torch.minimum(limit, side * open_)

        within_reach = side * (open_ - decided_at) <= haste * span + tie
        ioc_quote = side * torch.maximum(side * open_, side * decided_at)
        ioc_price = ioc_quote * (1 + side * (half_spread + slippage))

        def pick(for_market: Tensor, for_limit: Tensor, for_ioc: Tensor) -> Tensor:
            return torch.where(order == LIMIT, for_limit, torch.where(order == IOC, for_ioc, for_market))

        price = pick(market_price, limit_price, ioc_price)
        fees = pick(fee, maker_fee, fee) * price
        return Fill(
            filled=pick(torch.ones_like(within_reach), traded_through, within_reach) & self._traded[row],
            price=price,
            gain=(side * (close - price) - fees) / decided_at,
            cost=(side * (price - pick(market_quote, limit_price, ioc_quote)) + fees) / decided_at,
        )
