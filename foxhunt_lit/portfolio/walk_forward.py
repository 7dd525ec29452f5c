"""Runs a weight sizer through the test periods. Each fold has a new model, and so starts a new book."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch

from foxhunt_lit.data.bars import History, Ints
from foxhunt_lit.datamodule.walk_forward import WalkForward
from foxhunt_lit.market.actions import Decisions
from foxhunt_lit.market.playback import as_decisions
from foxhunt_lit.market.simulator import Simulator
from foxhunt_lit.portfolio.calendar import Calendar
from foxhunt_lit.portfolio.exposures import Exposures
from foxhunt_lit.portfolio.signal_table import SeedViews
from foxhunt_lit.portfolio.signals import Signals
from foxhunt_lit.portfolio.weights import Closes, WeightSizer

ViewsAt = Callable[[int, Ints], np.ndarray | None]
"""From a member and some rows to what `Signals.views` would hold for the closes of those rows, if it was trained."""


def calendar_of(data: WalkForward, fold: int) -> Calendar:
    return Calendar.of(data.history, int(data.history.timeline[data.folds[fold].validation[-1]]))


def book_starts(data: WalkForward) -> list[int]:
    """The time of the first close at which each fold's book decides, and then the time at which the last stops."""
    edges = [*(fold.test.start for fold in data.folds), data.folds[-1].test.stop]
    return [last_closes_before(data.history, int(data.history.timeline[edge - 1]) + 1) for edge in edges]


def last_closes_before(history: History, time: int) -> int:
    """The earliest time on the timeline from which no symbol has more than one bar before `time`."""
    earlier = [bars.time[count - 2] for bars in history.symbols if (count := np.searchsorted(bars.time, time)) > 1]
    return int(history.timeline[np.searchsorted(history.timeline, max(earlier), "right") if earlier else 0])


def size_tests(
    sizer: WeightSizer,
    signals: Signals,
    simulator: Simulator,
    data: WalkForward,
    views_at: ViewsAt,
    trial: int = 0,
    newest: list[SeedViews] | None = None,
) -> list[Decisions]:
    """One trial's weights, for each seed and symbol. What the last fold's books were given is added to `newest`.

    `signals` has nothing for a close that no bar of the same fold follows. Leaving that symbol out of the ranks would
    use the knowledge that it is about to end or be suspended, so `views_at` is asked for those closes.
    """
    history, fill_model, padded = data.history, simulator.fill_model.on_host, simulator.padded_rows["test"]
    time, close = history.column("time"), history.column("close")
    inside = np.concatenate([np.ones(len(b), bool) if b.universe is None else b.universe for b in history.symbols])
    blocked = ~fill_model.fills_any_market_order
    closing = np.roll(fill_model.closing & ~fill_model.outside, -1)
    closing[history.offsets[1:] - 1] = False
    weights = {member.seed: np.full(len(time), np.nan) for member in simulator.members}

    for fold, span in enumerate(pairwise(book_starts(data))):
        bounds = np.array([np.searchsorted(bars.time, span) for bars in history.symbols]) + history.offsets[:-1, None]
        rows = np.concatenate([np.arange(*own) for own in bounds])
        symbol = np.arange(len(bounds)).repeat(np.diff(bounds)[:, 0])
        closes = Closes(symbol, time[rows], close[rows], inside[rows], blocked[rows], closing[rows])
        calendar = calendar_of(data, fold)
        for index, member in enumerate(simulator.members):
            if (member.trial, member.fold) != (trial, fold):
                continue
            start, stop = (each[index].cpu().numpy()[symbol] for each in (padded.start, padded.stop))
            views = signals.views[index].cpu().numpy()[symbol, (rows + 1 - start).clip(0, padded.length - 1)]
            unknown = (rows + 1 >= stop) & closes.inside
            if unknown.any() and (asked := views_at(index, rows[unknown])) is not None:
                views[unknown] = asked
            if newest is not None and fold == len(data.folds) - 1:
                newest.append(SeedViews(member.seed, rows, views))
            book = sizer.book(calendar)
            for own, (offset, first) in enumerate(zip(history.offsets[:-1], bounds[:, 0], strict=True)):
                if first > offset:
                    book.remember(own, time[offset:first], close[offset:first])
            exposures = Exposures(simulator.holdings.tolist(), len(bounds))
            weights[member.seed][rows] = book.advance(closes, exposures.signals(closes, views)).weight

    decided_at = padded.rows()[0].cpu().numpy() - 1
    table = np.stack([weights[member.seed][own] for member, own in zip(simulator.members, decided_at, strict=True)])
    return as_decisions(simulator, torch.from_numpy(table), None, as_weights=True)[trial]
