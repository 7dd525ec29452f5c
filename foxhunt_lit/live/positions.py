"""Each seed's holdings and open orders in each symbol, by the rules of the simulator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from foxhunt_lit.data.bars import Bars, Flags, History, Ints
from foxhunt_lit.data.price_limits import LIMIT_BARS
from foxhunt_lit.experiment.model_file import SymbolInfo
from foxhunt_lit.live.costs import LiveCosts
from foxhunt_lit.live.plans import holdings_after, orders_that_fill
from foxhunt_lit.market.actions import AGGRESSIVE, MARKET, ORDERS, URGENCIES
from foxhunt_lit.market.costs import Costs
from foxhunt_lit.market.fills import SPAN_BARS, Quotes
from foxhunt_lit.market.settings import Market

LOOK_BACK = max(SPAN_BARS, LIMIT_BARS + 1) + 1


class TrainedMarket:
    """A run's market `settings`, and for each of its symbols what training found out and the `costs` in force."""

    def __init__(self, market: Market, symbols: Sequence[SymbolInfo]) -> None:
        self.settings, self.known = market, {each.symbol: each for each in symbols}
        self.index = {symbol: index for index, symbol in enumerate(self.known)}
        self.costs = {each.symbol: LiveCosts(each, market) for each in symbols}
        own = [each.market for each in self.costs.values()]
        self.closes_out = any(each.flat_at_close for each in own)
        self.fills_in_any_bar = market.fill == "next" and not any(each.session or each.no_fills for each in own)

    def costs_on(self, history: History) -> list[Costs]:
        return [self.costs[bars.symbol].of(bars) for bars in history.symbols]


def with_next_bar(bars: Bars, first: int, time: int) -> Bars:
    """The bars from the row `first` on, and then a stand-in for the bar to come, of which only the `time` is known."""
    rows = np.arange(first, len(bars) + 1)
    rows[-1] -= 1
    longer = bars[rows]
    longer.time[-1] = time
    return replace(longer, known_gap=bars.usual_gap, known_unit=bars.unit)


class DecisionWindow:
    """The closes at which to decide: the last `counts` bars of some symbols, laid end to end."""

    def __init__(
        self, symbols: Sequence[Bars], counts: Sequence[int], next_time: int | None, market: TrainedMarket
    ) -> None:
        self.symbols, self.counts, self._next_time, self._market = symbols, np.array(counts), next_time, market
        self.indices = np.array([market.index[bars.symbol] for bars in symbols])
        """Each symbol's place among those of the run."""
        self.last = self.counts.cumsum() - 1
        self.first = self.last + 1 - self.counts

    def column(self, name: str) -> np.ndarray:
        """A field of the bars, for each close."""
        pairs = zip(self.symbols, self.counts.tolist(), strict=True)
        return np.concatenate([getattr(bars, name)[-count:] for bars, count in pairs])

    @cached_property
    def inside(self) -> Flags:
        """For each close, whether the symbol is in the universe."""
        pairs = zip(self.symbols, self.counts.tolist(), strict=True)
        return np.concatenate([np.ones(n, bool) if x.universe is None else x.universe[-n:] for x, n in pairs])

    @cached_property
    def quotes(self) -> Quotes:
        recent = (
            with_next_bar(
                bars, max(len(bars) - count - LOOK_BACK, 0), self._next_time or bars.time[-1] + bars.usual_gap
            )
            for bars, count in zip(self.symbols, self.counts.tolist(), strict=True)
        )
        history = History(tuple(recent))
        return Quotes(history, self._market.settings, self._market.costs_on(history))

    @cached_property
    def rows(self) -> Ints:
        """Each close's row in `quotes`."""
        return np.arange(self.counts.sum()) + (self.quotes.history.offsets[1:] - 2 - self.last).repeat(self.counts)

    def cost(self) -> Tensor:
        return torch.from_numpy(self.quotes.expected_cost(self.rows + 1))

    def closing(self) -> Flags:
        """For each close, whether any position must be closed next."""
        return self.quotes.closing[self.rows + 1] if self._market.closes_out else ~self.inside

    def blocked(self) -> Flags:
        """For each bar, whether a market order on one side or the other would have failed to fill."""
        if self._market.fills_in_any_bar:
            # A bar with trades and a range is neither idle nor locked. Most are so, and `quotes` takes time to build.
            ordinary = (self.column("volume") > 0) & (self.column("high") > self.column("low"))
            if ordinary.all():
                return ~ordinary
        return ~(self.quotes.fills_any_market_order[self.rows] & self._traded(self.rows - self.quotes.same_close))

    def fills(self) -> Flags:
        """Which orders would have filled in each bar: [bar, sell or buy, order, urgency]."""
        needed = self.rows[:, None] - (self.quotes.same_close & (np.arange(len(ORDERS)) == MARKET))
        return orders_that_fill(self.quotes, self.rows) & self._traded(needed)[:, None, :, None]

    def _traded(self, rows: Ints) -> Flags:
        """`quotes` alone would take a few idle bars for a series that has no volume."""
        known = self._market.known
        by_symbol = [(x.volume > 0) | (not known[x.symbol].has_volume) for x in self.quotes.history.symbols]
        return np.concatenate(by_symbol)[rows]


class PositionTracker:
    """Follows the plans of a model that chooses among `market.targets`. Holdings are indices into those."""

    def __init__(self, market: TrainedMarket, seeds: int) -> None:
        self._holdings, self._index = np.array(market.settings.holdings), market.index
        self._close_out = np.array([market.settings.holdings.index(0), MARKET, AGGRESSIVE])
        self._orders = np.tile(self._close_out, (seeds, len(market.index), 1))
        self._held = self._orders[..., 0].copy()

    def hold(self, holdings: Mapping[str, float | np.ndarray]) -> None:
        """Whatever became of earlier orders, this is what is held in each symbol: by every seed, or by each."""
        for symbol, holding in holdings.items():
            own = self._index[symbol]
            self._orders[:, own] = self._close_out
            self._orders[:, own, 0] = self._held[:, own] = np.abs(self._holdings[:, None] - holding).argmin(0)

    def follow(self, window: DecisionWindow, plans: Sequence[Tensor]) -> dict[str, np.ndarray]:
        """From each seed's plan, [close, holding, 3], to columns of [seed, close]."""
        closing, closes = window.closing(), np.arange(window.counts.sum())
        plan = np.stack([each.numpy() for each in plans])
        plan[:, closing] = self._close_out
        held = self._holdings_at_closes(window, plan)
        chosen = plan[np.arange(len(plan))[:, None], closes, held]
        self._held[:, window.indices], self._orders[:, window.indices] = held[:, window.last], chosen[:, window.last]

        holding, wanted = self._holdings[held], self._holdings[chosen[..., 0]]
        side, price = np.sign(wanted - holding), np.full(holding.shape, np.nan)
        if ((chosen[..., 1] != MARKET) & (side != 0)).any():
            price = window.quotes.worst_price(window.rows + 1, side, chosen[..., 1], chosen[..., 2])
        words = {"order": np.take(ORDERS, chosen[..., 1]), "urgency": np.take(URGENCIES, chosen[..., 2])}
        return {"target": wanted, **words, "limit_price": price, "holding": holding}

    def _holdings_at_closes(self, window: DecisionWindow, plan: Ints) -> Ints:
        """[seed, close]."""
        held, orders = self._held[:, window.indices], self._orders[:, window.indices]
        if plan.shape[1] == len(window.counts) and (held == orders[..., 0]).all():
            return held
        # The order that works during a bar was chosen at the close before it.
        working = np.roll(plan, 1, 1)
        working[:, window.first] = orders[:, :, None]
        all_fill = (working[..., 1] == MARKET).all() and not window.blocked().any()
        return holdings_after(working, window.first, held, self._holdings, None if all_fill else window.fills())
