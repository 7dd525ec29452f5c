"""The bars that an account passes through, and each symbol's share of the account in each of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foxhunt_lit.data.bars import Floats, History, Ints
from foxhunt_lit.market.fills import FillModel

CHUNK = 2**15


@dataclass(frozen=True)
class Panel:
    """Consecutive rows of some symbols, laid end to end. An *entry* is an index into them.

    A *moment* is a time at which some symbol has a bar. A *period* groups the moments that fall within one bar's
    length. Both are numbered from the start of the panel.
    """

    fill_model: FillModel
    symbols: Ints
    offsets: Ints
    """Each symbol's first entry, and then the number of entries."""
    row: Ints
    fold: Ints

    @staticmethod
    def of(fill_model: FillModel, symbols: Ints, bounds: Ints, fold: Ints | int = 0) -> "Panel":
        """Builds a panel from `bounds`, each symbol's first row and the row after its last.

        Empty symbols are left out.
        """
        symbols, bounds = (each[bounds[:, 1] > bounds[:, 0]] for each in (symbols, bounds))
        row = np.concatenate([np.arange(start, stop) for start, stop in bounds])
        return Panel(fill_model, symbols, np.r_[0, np.diff(bounds).cumsum()], row, np.broadcast_to(fold, row.shape))

    def __len__(self) -> int:
        return len(self.row)

    @property
    def history(self) -> History:
        return self.fill_model.history

    @property
    def _by_close(self) -> History:
        return self.fill_model.history.by_close

    @property
    def first(self) -> Ints:
        return self.offsets[:-1]

    @cached_property
    def slot(self) -> np.ndarray:
        """Each entry's index into `symbols`."""
        return np.arange(len(self.symbols), dtype=np.int32).repeat(np.diff(self.offsets))

    @cached_property
    def on_timeline(self) -> Ints:
        """Each moment's position on the timeline of `history.by_close`."""
        present = np.zeros(len(self._by_close.timeline), bool)
        for moments in self._moments_by_symbol():
            present[moments] = True
        return np.flatnonzero(present)

    def _moments_by_symbol(self) -> Iterator[Ints]:
        bounds = zip(self.row[self.first].tolist(), self.row[self.offsets[1:] - 1].tolist(), strict=True)
        return (self._by_close.moments[first : last + 1] for first, last in bounds)

    @cached_property
    def moment(self) -> np.ndarray:
        """The moment of each entry."""
        number = np.zeros(self.on_timeline[-1] + 1, np.int32)
        number[self.on_timeline] = np.arange(len(self.on_timeline))
        return np.concatenate([number[moments] for moments in self._moments_by_symbol()])

    @cached_property
    def by_time(self) -> tuple[Ints, Ints]:
        """The entries by time, and the offsets at which each moment starts among them and the last ends."""
        # NumPy sorts small integers in linear time.
        order = np.argsort(self.moment.astype(np.min_scalar_type(len(self.on_timeline))), kind="stable")
        return order, np.r_[0, np.bincount(self.moment).cumsum()]

    @cached_property
    def period_starts(self) -> Ints:
        """Each period's first moment."""
        return np.flatnonzero(np.diff(self._by_close.periods[self.on_timeline], prepend=-1))

    @cached_property
    def period(self) -> np.ndarray:
        """The period of each entry."""
        if len(self.period_starts) == len(self.on_timeline):
            return self.moment
        return (np.searchsorted(self.period_starts, np.arange(len(self.on_timeline)), "right") - 1)[self.moment]

    @cached_property
    def period_time(self) -> Ints:
        """The first timestamp of each period."""
        return self._by_close.timeline[self.on_timeline[self.period_starts]]

    @cached_property
    def period_fold(self) -> Ints:
        order, starts = self.by_time
        return self.fold[order[starts[self.period_starts]]]

    def chunks(self) -> Iterator[slice]:
        """Slices of the entries, each small enough to stay in the CPU's cache."""
        return (slice(start, start + CHUNK) for start in range(0, len(self), CHUNK))

    def by_period(self, values: Floats) -> Floats:
        return np.bincount(self.period, values, len(self.period_starts)).astype(float, copy=False)

    def by_symbol(self, values: np.ndarray) -> Floats:
        return np.add.reduceat(values, self.first, dtype=float)

    def before(self, values: np.ndarray, at_first: float = 0) -> np.ndarray:
        """Lags `values` by one bar within each symbol, with `at_first` in each symbol's first entry: [..., entry]."""
        earlier = np.roll(values, 1, -1)
        earlier[..., self.first] = at_first
        return earlier

    @cached_property
    def joins(self) -> Ints:
        """For each symbol, the last moment that has closed when its first decision is made, or -1."""
        return np.searchsorted(self.on_timeline, self._by_close.moments[self.row[self.first] - 1], "right") - 1

    @cached_property
    def ends(self) -> Ints:
        """The last entries of the symbols whose series end within the panel, and before the data does."""
        last = self._by_close.moments[self.history.offsets[self.symbols + 1] - 1]
        return self.offsets[1:][self.fill_model.ends_early[self.symbols] & (last <= self.on_timeline[-1])] - 1

    @property
    def allocation(self) -> Floats:
        """The share of the account that a target of 1 stands for, at the close where each entry's decision is made."""
        return self._shares[0]

    @property
    def allocation_version(self) -> np.ndarray:
        """For each entry, a counter that rises whenever a symbol enters or leaves, or the symbols' weights change."""
        return self._shares[1]

    @cached_property
    def scale(self) -> Floats:
        """The allocation or, where that is zero, the symbol's last one.

        The ledger's per-symbol columns are shares of it.
        """
        if (has := self.allocation > 0).all():
            return self.allocation
        has[self.first] = True
        scale = self.allocation[np.maximum.accumulate(np.where(has, np.arange(len(self)), 0))]
        return np.where(scale > 0, scale, 1 / len(self.symbols))

    @cached_property
    def _shares(self) -> tuple[Floats, np.ndarray]:
        history, fill_model = self._by_close, self.fill_model
        weights, inside = fill_model.weights.take(self.symbols, 1), ~fill_model.outside[self.row]
        if len(self.symbols) == 1:
            return 1.0 * inside, np.zeros(len(self), np.int32)
        slot, (enters, leaves) = self._tradable_periods()
        count = history.periods[-1] + 2
        totals = np.cumsum(
            [np.bincount(enters, own[slot], count) - np.bincount(leaves, own[slot], count) for own in weights], 1
        )
        counted = (weights.sum(0)[slot] > 0) & (enters < leaves)
        changes = np.bincount(np.r_[enters[counted], leaves[counted]], minlength=count).astype(bool).cumsum()
        reweighted = np.r_[0, np.diff(weights, axis=0).any(1).cumsum()]

        allocation, allocation_version = np.zeros(len(self)), np.empty(len(self), np.int32)
        for chunk in self.chunks():
            decided_in = history.periods[history.moments[self.row[chunk] - 1]]
            fold = self.fold[chunk].clip(max=len(weights) - 1)
            own = weights.take(fold * len(self.symbols) + self.slot[chunk]) * inside[chunk]
            np.divide(own, totals.take(fold * count + decided_in), out=allocation[chunk], where=own > 0)
            allocation_version[chunk] = changes[decided_in] + reweighted[fold]
        return allocation, allocation_version

    def _tradable_periods(self) -> tuple[Ints, Ints]:
        """The runs of periods at whose closes a symbol can be traded: their slots, and their [start, stop) bounds."""
        history, slots, runs = self._by_close, [], []
        for slot, symbol in enumerate(self.symbols.tolist()):
            bars = history.symbols[symbol]
            edges = np.array([0, len(bars)])
            if bars.universe is not None:
                edges = np.flatnonzero(np.diff(bars.universe, prepend=False, append=False))
            periods = history.periods[history.moments[history.offsets[symbol] + edges.clip(max=len(bars) - 1)]]
            # A series that ends early leaves at its last close, and any other stays to the end.
            runs.append(
                np.where((edges < len(bars)) | self.fill_model.ends_early[symbol], periods, history.periods[-1] + 1)
            )
            slots += [slot] * (len(edges) // 2)
        return np.array(slots, np.int64), np.concatenate(runs).reshape(-1, 2).T
