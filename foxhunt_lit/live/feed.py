"""Each symbol's recent bars and their features. Many bars at once and one at a time go the same way."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from foxhunt_lit.data.bars import PRICE_FIELDS, SECOND, Bars, History, iso
from foxhunt_lit.errors import InputError
from foxhunt_lit.experiment.model_file import SymbolInfo
from foxhunt_lit.features.blanks import without_blanks
from foxhunt_lit.features.feature_set import FeatureSet, Table
from foxhunt_lit.features.labels import target_so_far
from foxhunt_lit.features.regimes import REGIME_MEMORY, new_detector, regime_features
from foxhunt_lit.features.stream import FeatureStream
from foxhunt_lit.models.forecasters.book import level_features
from foxhunt_lit.models.rules.signal import COLUMN, PREFIX, signal_feature_set

# The bars that labels, order books and fills look back over. The feature set and the regimes keep their own.
MEMORY = 512
# Fills, and the labels of returns and volatility, look back less far.
SHORT_MEMORY = 128
# The time of the bar that stands in for a symbol that has none yet. It is after every real one, so nothing sees it.
NEVER = 2**63 - 2**59


class Feed:
    def __init__(self, known: SymbolInfo, names: list[str], window: int, target: str, has_regimes: bool) -> None:
        """`names` are the features wanted, and `target` is what the one called `target` is of."""
        self.known, self._names, self._target, self.count = known, names, target, 0
        self._detector = new_detector() if has_regimes else None
        self.window = window
        self._memory = window + (
            SHORT_MEMORY if target in ("return", "volatility") and "book/move" not in names else MEMORY
        )
        self._closes = np.zeros(0)
        one, extra = np.ones(1), [] if target in ("return", "volatility") else [target]
        self.bars = self._as_trained(Bars("", np.array([NEVER]), one, one, one, one, one, dict.fromkeys(extra, one)))
        self.table = np.zeros((1, len(names)), np.float32)

    def check(self, new: Bars) -> None:
        known, levels = self.known, 0 if new.book is None else new.book.shape[1]
        if known.levels and levels != known.levels:
            raise InputError(
                f"{known.symbol} was trained on {known.levels} levels of a book, and these bars have {levels}."
            )
        if len(PRICE_FIELDS[new.prices]) < len(PRICE_FIELDS[known.prices]):
            needed = "opens, highs, lows and closes" if known.prices == "ohlc" else "closes"
            raise InputError(f"{known.symbol} was trained on {needed}, and these bars lack them.\nAdd those columns.")
        if self.count and new.time[0] <= self.bars.time[-1]:
            raise InputError(
                f"{known.symbol}: the bar at {iso(new.time[0])} is not after the one at {iso(self.bars.time[-1])}.\n"
                "Give each bar once, in order. `predict` starts afresh."
            )
        if new.low.min() <= 0 and not known.signed:
            raise InputError(f"{known.symbol} has prices at or below zero, and was trained on none.\nTrain on some.")

    def check_size(self, bar: Bars) -> None:
        gap, shortest = int(bar.time[0] - self.bars.time[-1]), self.known.shortest_gap or 0
        if self.count and 0 < gap < shortest / 1.5:
            raise InputError(
                f"the bar at {iso(bar.time[0])} comes {gap / SECOND:g} s after the last, and {self.known.symbol} was "
                f"trained on bars {shortest / SECOND:g} s apart or more.\nGive finished bars of that size."
            )

    def as_in_training(self, new: Bars) -> Bars:
        """The bars without whatever the run's own did not have."""
        known, count = self.known, len(new)
        factor = np.ones(count) if new.factor is None else new.factor
        return self._as_trained(
            new.closes_only() if known.prices == "closes" else new,
            factor=factor,
            book=new.book if known.levels else None,
            roll=None,
            funding=None,
            volume=new.volume * known.has_volume,
        )

    def for_decisions(self, new: Bars, count: int) -> Bars:
        """What a new feed would keep of these bars, in order to decide at the last `count` of them."""
        return self.as_in_training(new)[-count - self.window - self._memory :]

    def extend(self, new: Bars, table: Table, names: list[str]) -> None:
        """`table` has the features called `names` for the last of the new bars, or for all of them.

        Features that a model adds are worked out here. The feed keeps features only as far back as a window reaches.
        """
        count, added = len(table), dict[str, np.ndarray]()
        if self.count:
            self.bars = bars = self._as_trained(Bars.joined([self.bars[-self._memory :], new]))
        else:
            self.bars = bars = new[-count - self._memory :]
        if self._detector:
            self._closes = close = np.concatenate([self._closes[-REGIME_MEMORY - 1 :], new.close])
            closes = Bars("", np.arange(len(close)), close, close, close, close, close)
            added |= regime_features(self._as_trained(closes), self._detector, len(new))
        if "book/move" in self._names:
            added |= level_features(without_blanks(History((bars,))).symbols[0])
        if "target" in self._names:
            added["target"] = target_so_far(History((bars,)), self._target)
        if added or names != self._names:
            columns = dict(zip(names, table.T, strict=True)) | {x: own[len(own) - count :] for x, own in added.items()}
            table = np.array([columns[name] for name in self._names], np.float32).reshape(len(self._names), count).T
        self.table = np.concatenate([self.table[-self.window :], table]) if self.count else table
        self.count += len(new)

    def _as_trained(self, bars: Bars, **changes: Any) -> Bars:
        known = self.known
        facts: dict[str, Any] = {
            "symbol": known.symbol,
            "signed": known.signed,
            "known_gap": known.usual_gap,
            "known_unit": known.unit,
        }
        return bars.replaced(**facts | changes)


class Feeds(dict[str, Feed]):
    """Every symbol's feed, by the name that it had in training, and the one feature set that they share."""

    def __init__(self, feeds: Iterable[Feed], feature_set: FeatureSet, names: Iterable[str]) -> None:
        """`names` are the features wanted. A rule's signal among them is worked out by a set of its own."""
        super().__init__({feed.known.symbol: feed for feed in feeds})
        self._streams, self._names = [FeatureStream(feature_set)], list(feature_set.names)
        for name in (each for each in names if each.startswith(PREFIX)):
            own = signal_feature_set(feature_set, name.removeprefix(PREFIX))
            self._streams.append(FeatureStream(own))
            self._names += [name if each == COLUMN else each for each in own.names]

    def extend(self, new: Mapping[str, Bars], counts: Mapping[str, int] | None = None) -> None:
        """If any symbol's bars are refused, nothing changes.

        `counts` says at how many of each symbol's last bars to decide, so that earlier features are not worked out.
        A new symbol that it leaves out gets no features, and so cannot be decided at later.
        """
        for symbol, bars in new.items():
            self[symbol].check(bars)
        prepared = [self[symbol].as_in_training(bars) for symbol, bars in new.items()]
        wanted = [
            len(bars)
            if counts is None or self[symbol].count
            else min(len(bars), counts[symbol] + self[symbol].window if symbol in counts else 0)
            for symbol, bars in new.items()
        ]
        # A stream replaces its state and never changes it, so a shallow copy can be dropped if a later one refuses.
        streams = [copy.copy(stream) for stream in self._streams]
        tables = [stream.extend(prepared, wanted) for stream in streams]
        self._streams = streams
        for symbol, bars, *parts in zip(new, prepared, *tables, strict=True):
            self[symbol].extend(bars, parts[0] if len(parts) == 1 else np.hstack(parts), self._names)

    @property
    def lookback(self) -> int:
        return max(stream.features.lookback for stream in self._streams)
