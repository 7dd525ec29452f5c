"""What the models in force decide for the new bars. They read the bars as `predict` does."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from foxhunt_lit.data.bars import Bars, Flags, Floats, History, Ints, from_iso
from foxhunt_lit.evaluation.health import FeatureValues
from foxhunt_lit.live.plans import holdings_after, orders_that_fill
from foxhunt_lit.live.saved_run import SavedRun, batch_of
from foxhunt_lit.market.actions import AGGRESSIVE, MARKET
from foxhunt_lit.models.inference import Prediction
from foxhunt_lit.portfolio.exposures import Exposures
from foxhunt_lit.portfolio.signal_table import SeedViews, signal_table
from foxhunt_lit.portfolio.weights import Closes, WeightSizer
from foxhunt_lit.updating.account import Record
from foxhunt_lit.updating.state import State, Tenure


class ModelInForce:
    """One fold's model, with the features of its symbols' bars before the time `stop`.

    A *close* is a row of those bars. The record has other rows, since it has more symbols and its write-offs.
    """

    def __init__(self, saved: SavedRun, tenure: Tenure, stop: int, history: History, record: Record) -> None:
        self.saved, self.tenure = saved, tenure
        feeds, given = saved.new_feeds(), {bars.symbol: bars for bars in history.symbols}
        self.bars: dict[str, Bars] = {name: given[name][: np.searchsorted(given[name].time, stop)] for name in feeds}
        feeds.extend(self.bars)
        self._batch, traded = batch_of(feeds, saved.names), record.panel.history
        self.offsets, self.time = self._batch.history.offsets, self._batch.history.column("time")
        self.inside: Flags = np.concatenate(
            [np.ones(len(bars), bool) if bars.universe is None else bars.universe for bars in self.bars.values()]
        )
        index = {bars.symbol: number for number, bars in enumerate(traded.symbols)}
        pairs = ((index[name], bars) for name, bars in self.bars.items())
        self.row: Ints = np.concatenate(
            [traded.offsets[own] + np.searchsorted(traded.symbols[own].time, bars.time) for own, bars in pairs]
        )
        """The record's row for each close."""

    @torch.inference_mode()
    def predict(self, closes: Ints, cost: Tensor) -> list[Prediction]:
        seeds = [self.saved.predictors[seed] for seed in sorted(self.saved.predictors)]
        return seeds[0].predict_seeds(seeds, replace(self._batch, rows=torch.from_numpy(closes), cost=lambda: cost))

    def features(self, recent_from: int) -> dict[str, FeatureValues]:
        """Each feature's range in this model's training, and its values from the time `recent_from` on."""
        first, last = (from_iso(self.tenure.periods["train"][name]) for name in ("first_ts", "last_ts"))
        trained, recent = (
            torch.from_numpy(self.inside & own)
            for own in ((self.time >= first) & (self.time <= last), self.time >= recent_from)
        )
        found: dict[str, FeatureValues] = {}
        whole = next(iter(self.saved.predictors.values())).state
        for state in whole.parts.values() or [whole]:
            table = self._batch.seen_by(state).features
            low, high = (each.tolist() for each in table[trained].aminmax(dim=0))
            found |= dict(zip(state.features, map(FeatureValues, low, high, table[recent].numpy().T), strict=True))
        return found


def decide_targets(model: ModelInForce, record: Record) -> None:
    """Follows each seed's plan through the model's new rows, from what the seed holds, with the simulator's fills."""
    panel, fill_model, holdings = record.panel, record.panel.fill_model, model.saved.config.market.holdings
    rows = panel.row[(panel.fold == model.tenure.fold) & ~(record.booked | record.written_off)[panel.row]]
    if not rows.size:
        return
    # A write-off is no close, so the row after one is decided at the last real close.
    by_row = np.argsort(model.row)
    closes = by_row[np.searchsorted(model.row[by_row], rows - 1, "right") - 1]
    predictions = model.predict(closes, torch.from_numpy(fill_model.expected_cost(rows)))
    plan, sizes = np.stack([each.plan.numpy() for each in predictions if each.plan is not None]), np.array(holdings)
    plan[:, fill_model.closing[rows]] = holdings.index(0), MARKET, AGGRESSIVE

    def held_before(rows: Ints) -> Ints:
        return np.asarray(np.abs(record.holding[:, rows - 1, None] - sizes).argmin(-1))

    first, fills = np.flatnonzero(np.diff(rows, prepend=-1) != 1), orders_that_fill(fill_model, rows)
    record.holding[:, rows] = sizes[holdings_after(plan, first, held_before(rows[first]), sizes, fills)]
    chosen = plan[np.arange(len(plan))[:, None], np.arange(len(rows)), held_before(rows)]
    record.size[:, rows] = sizes[chosen[..., 0]]
    record.order[:, rows], record.urgency[:, rows] = chosen[..., 1], chosen[..., 2]


def pending_weights(record: Record, state: State) -> Floats:
    """The weights as decided at each row's close, [seed, row], with only those that the last update left."""
    history, decided = record.panel.history, np.full(record.size.shape, np.nan)
    for bars, offset in zip(history.symbols, history.offsets, strict=False):
        if bars.symbol in state.pending:
            last = offset + np.searchsorted(bars.time, state.through, "right") - 1
            decided[:, last] = np.array(state.pending[bars.symbol], float)
    return decided


def decide_weights(model: ModelInForce, record: Record, sizer: WeightSizer, state: State, decided: Floats) -> pa.Table:
    """Runs the fold's book from its first close, as the backtest did, and writes its weights into `decided`.

    Returns the table of the model's signals.
    """
    fill_model, calendar, saved = record.panel.fill_model, model.saved.model_file.calendar, model.saved
    assert calendar is not None
    closes = np.flatnonzero(model.time >= model.tenure.book_start)
    rows, time, symbol = model.row[closes], model.time[closes], np.searchsorted(model.offsets, closes, "right") - 1
    joined = np.array([state.listings[name].joined or time.min() for name in model.bars])
    closing = np.roll(fill_model.closing & ~fill_model.outside, -1)
    closing[record.panel.history.offsets[1:] - 1] = False
    blocked, inside = ~fill_model.fills_any_market_order, model.inside[closes] & (time >= joined[symbol])
    seen = Closes(symbol, time, fill_model.prices[rows, 3], inside, blocked[rows], closing[rows])
    # The book does not know that the account closed a series that seemed to end, so its next close sends an order.
    was_barred = fill_model.outside[rows] & inside & (time > state.chosen)
    predictions = model.predict(closes, torch.from_numpy(fill_model.cost_at_close(rows)))
    for seed, prediction in enumerate(predictions):
        book = sizer.book(calendar)
        for number, bars in enumerate(model.bars.values()):
            if count := np.searchsorted(bars.time, model.tenure.book_start):
                book.remember(number, bars.time[:count], bars.close[:count])
        signals = Exposures(saved.config.market.holdings, len(model.bars)).signals(seen, prediction.views)
        weight, holding = book.advance(seen, signals)
        decided[seed, rows] = np.where(np.isnan(weight) & was_barred & (holding != 0), holding, weight)
    views = [SeedViews(seed, closes, each.views) for seed, each in zip(record.seeds, predictions, strict=True)]
    return signal_table(History(tuple(model.bars.values())), saved.model_file.schema, views)


def send_weights(record: Record, decided: Floats) -> dict[str, list[float | None]]:
    """Gives each new row the weight decided at the close before it. Returns those that no row has taken yet."""
    panel, history = record.panel, record.panel.history
    rows = panel.row[~(record.booked | record.written_off)[panel.row]]
    record.size[:, rows] = decided[:, rows - 1]
    last = decided[:, history.offsets[1:] - 1].T.tolist()
    return {
        bars.symbol: [None if np.isnan(each) else each for each in own]
        for bars, own in zip(history.symbols, last, strict=True)
        if not np.isnan(own).all()
    }
