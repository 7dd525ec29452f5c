"""What the seeds would hold now if the simulator had filled their orders, and what they ask for at the newest close.

Units change only by orders, so a position depends on the equity and the price at its last order, which may be long
past. The test's own account is therefore run over the model's decisions, and its positions are scaled to the capital.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from foxhunt_lit.data.bars import Bars, Flags, Floats, History, Ints
from foxhunt_lit.errors import InputError
from foxhunt_lit.live.decisions import Decided
from foxhunt_lit.live.orders.opening import Opening
from foxhunt_lit.live.positions import LOOK_BACK, TrainedMarket, with_next_bar
from foxhunt_lit.market.account import Account, trade
from foxhunt_lit.market.actions import AGGRESSIVE, MARKET, ORDERS, URGENCIES
from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.market.orders import Choices
from foxhunt_lit.market.panel import Panel


class NextBar(NamedTuple):
    """When a symbol's next bar is due, and what a roll into it multiplies the adjustment factor by."""

    time: int
    roll_ratio: float


class SeedOrder(NamedTuple):
    """One seed's order in one symbol. `limit` is a quoted price, or NaN for a market order."""

    side: int
    order: int
    urgency: int
    limit: float


@dataclass(frozen=True)
class Wanted:
    """One symbol's position, netted over the seeds.

    Attributes:
        point_value: What the position earns when the quoted price rises by 1. It is units times the multiplier.
        orders: The seeds' orders at the newest close. With none, the seeds keep what they have.
    """

    point_value: float
    orders: list[SeedOrder]


class PaperAccount:
    """The seeds' accounts from the first decision to the newest close."""

    def __init__(
        self,
        market: TrainedMarket,
        bars: Mapping[str, Bars],
        decided: Decided,
        next_bars: Mapping[str, NextBar],
        training: tuple[int, int],
    ) -> None:
        """A symbol that has no entry in `next_bars` has ended. `training` is the period that allocations go by."""
        window, self._decided, self._as_weights = decided.window, decided, "weight" in decided.columns
        self._closes = {
            each.symbol: slice(first, last + 1)
            for each, first, last in zip(window.symbols, window.first.tolist(), window.last.tolist(), strict=True)
        }
        self._bars = {name: own for name, own in bars.items() if name in self._closes or name in next_bars}
        self._next_bars, settings = next_bars, market.settings
        settings = settings.model_copy(update={"weights": "equal"}) if self._as_weights else settings
        symbols, firsts = [], []
        for name, own in self._bars.items():
            first = len(own) - self._count(name)
            skipped = 0 if settings.weights == "inverse_volatility" else max(first - LOOK_BACK, 0)
            symbols.append(_continued(replace(own, symbol=name), skipped, next_bars.get(name)))
            # The bar of the first decision is the one in which the opening position is taken.
            firsts.append(max(first - skipped, 1))
        history = History(tuple(symbols))
        trained = np.array([np.searchsorted(each.time, [training[0], training[1] + 1]) for each in symbols])
        rows = (trained + history.offsets[:-1, None])[None]
        fill_model = FillModel(history, settings, training=rows, costs=market.costs_on(history))
        bounds = np.column_stack([history.offsets[:-1] + firsts, history.offsets[1:]])
        self._panel = Panel.of(fill_model, np.arange(len(symbols)), bounds)
        self._names = [symbols[index].symbol for index in self._panel.symbols]
        self.follows_equity = fill_model.compounds or self._as_weights
        """False where a target is a fixed number of contracts for the capital, whatever has been won or lost."""

    def wanted(self, opening: Opening, start: int, capital: float) -> dict[str, Wanted]:
        """By symbol, for those that have a next bar and a decision."""
        panel = self._panel
        kept = [slot for slot, name in enumerate(self._names) if name in self._next_bars and name in self._closes]
        last = panel.offsets[1:][kept] - 1
        accounts = trade(panel, self._choices(opening))
        position, side, ordered = map(np.array, zip(*(self._after_order(each, last) for each in accounts), strict=True))

        scale = np.full(len(accounts), capital / len(accounts))
        if self.follows_equity:
            at_start, now = (
                np.searchsorted(panel.period_time, start, "right"),
                panel.period[last].min(initial=panel.period.max()),
            )
            equity = np.exp([each.log_equity[[min(at_start, now), now]] for each in accounts])
            scale = opening.shares / np.where(equity[:, 0] > 0, equity[:, 0], np.inf)
            if not (total := scale @ equity[:, 1]) > 0:
                raise InputError(
                    "the model has lost all of its simulated account, so it asks for no positions.\n"
                    "Train it again, or start a new account with --from DATE."
                )
            scale *= capital / total
        point_value = scale @ position * self._point_values(last)

        order, urgency = (
            np.array([getattr(x.choices, part)[last] for x in accounts], np.int64) for part in ("order", "urgency")
        )
        limit = np.full(side.shape, np.nan)
        if (order != MARKET).any():
            limit = panel.fill_model.worst_price(panel.row[last], side, order, urgency)
        by_symbol = zip(*(each.T.tolist() for each in (ordered, side, order, urgency, limit)), strict=True)
        return {
            self._names[slot]: Wanted(value, [SeedOrder(*parts) for sent, *parts in zip(*own, strict=True) if sent])
            for slot, value, own in zip(kept, point_value.tolist(), by_symbol, strict=True)
        }

    def _count(self, name: str) -> int:
        closes = self._closes.get(name, slice(0, 0))
        return int(closes.stop - closes.start)

    def _choices(self, opening: Opening) -> list[Choices]:
        """Each decision, at the entry of the bar in which it works."""
        panel, columns, seeds = self._panel, self._decided.columns, len(opening.shares)
        size = np.full((seeds, len(panel)), np.nan)
        order, urgency = (np.full(size.shape, each, np.int8) for each in (MARKET, AGGRESSIVE))
        closes, entries = [], []
        for name, first, stop in zip(self._names, panel.first.tolist(), panel.offsets[1:].tolist(), strict=True):
            # The last decision of a series that has ended has no bar to work in.
            count = max(self._count(name) - (name not in self._next_bars), 0)
            closes.append(self._closes.get(name, slice(0, 0)).start + np.arange(count))
            entries.append(np.arange(stop - count, stop))
            if stop - count > first and name in opening.sizes:
                size[:, first] = opening.sizes[name]
        close, entry = np.concatenate(closes), np.concatenate(entries)
        size[:, entry] = columns["weight" if self._as_weights else "target"][:, close]
        if not self._as_weights:
            for table, part, words in ((order, "order", ORDERS), (urgency, "urgency", URGENCIES)):
                table[:, entry] = (columns[part][:, close, None] == np.array(words)).argmax(-1)
        return [Choices(seed, size[seed], order[seed], urgency[seed], self._as_weights) for seed in range(seeds)]

    def _after_order(self, account: Account, last: Ints) -> tuple[Floats, Ints, Flags]:
        """The position in money if the newest order fills, that order's side, and whether there is such an order."""
        panel, equity, size = self._panel, np.exp(account.log_equity), account.choices.size[last]
        fill_model, row = panel.fill_model, panel.row[last]
        held = account.brought[last] * equity[panel.period[last]]
        decided_at = panel.history.by_close.column("time")[row - 1]
        basis = equity[np.searchsorted(panel.period_time, decided_at, "right")] if self.follows_equity else 1.0
        if self._as_weights:
            asked, ordered = size * basis / fill_model.notional[row - 1], ~np.isnan(size)
        else:
            asked, change = size * basis * panel.allocation[last], size - panel.before(account.holding)[last]
            # An order trades only in its own direction, even if the position has drifted past its target.
            ordered = (change * (asked - held) > 0) | account.resized[last]
        after = np.where(ordered, asked, held)
        return after, np.sign(after - held).astype(np.int64), ordered

    def _point_values(self, last: Ints) -> Floats:
        """What each unit of the account's positions earns when the next bar's quoted price rises by 1."""
        fill_model, row = self._panel.fill_model, self._panel.row[last]
        if fill_model.compounds:
            return fill_model.tables.factor[row] / fill_model.prices[row - 1, 3]
        costs = [fill_model.costs[index] for index in self._panel.symbols[self._panel.slot[last]]]
        return np.array([(each.contracts or 0) * each.multiplier / each.capital for each in costs])


def _continued(bars: Bars, first: int, next_bar: NextBar | None) -> Bars:
    if next_bar is None:
        return replace(bars[first:], known_gap=bars.usual_gap, known_unit=bars.unit)
    longer = with_next_bar(bars, first, next_bar.time)
    # A position is resized only in a bar that has trades, and the next bar may have some even if the last had none.
    longer.volume[-1] = longer.volume.max()
    if longer.factor is not None:
        longer.factor[-1] *= next_bar.roll_ratio
    return longer
