"""The signals that a run's folder holds for the closes that are to be decided at."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from foxhunt_lit.data.bars import Bars, Flags, History
from foxhunt_lit.experiment.folder import read_parquet
from foxhunt_lit.live.saved_run import SavedRun
from foxhunt_lit.portfolio.signal_table import TABLE, checksums, look_up

# A signal that is worked out again may differ by this share of the largest one, through single-precision rounding.
ROUNDING = 1e-5


@dataclass(frozen=True)
class StoredSignals:
    """The closes are laid end to end by symbol, as in a `DecisionWindow`.

    Attributes:
        views: Each seed's stored views, [seed, close, ...]. They mean something only where they were `found`.
        until: They are used before this time. From it on the model is asked, so that some closes have both.
        asked: Whether each close is at or after `until`.
    """

    views: np.ndarray
    found: Flags
    until: int
    asked: Flags

    @staticmethod
    def of(saved: SavedRun, bars: Mapping[str, Bars], since: int) -> "StoredSignals | None":
        """For the closes from the time `since` on. It is None if the folder has none that would save any work."""
        file, schema = saved.folder.table(TABLE), saved.model_file.schema
        # The user's own feature code may read more than the bars.
        if not file.is_file() or saved.code_has_changed or saved.has_own_features or saved.config.features.functions:
            return None
        # Bars that lack one of the run's columns are refused when their features are worked out.
        depths = {0 if each.book is None else each.book.shape[1] for each in bars.values()}
        if len(depths) > 1 or any(name not in each.extra for each in bars.values() for name in schema.columns):
            return None
        history = History(tuple(each.replaced(symbol=name) for name, each in bars.items()))
        decided = (time := history.column("time")) >= since
        table, time = read_parquet(file, ["seed", "signal", "checksum"]), time[decided]
        found, views = look_up(table, list(saved.predictors), checksums(history, schema)[decided])
        known = time if found.all() else time[time < time[~found].min()]
        if not known.size or (until := int(known.max())) == known.min():
            return None
        return StoredSignals(views, found, until, time >= until)

    def joined(self, recent: np.ndarray, inside: Flags) -> np.ndarray | None:
        """The stored views and then the `recent` ones, or None if they disagree at a close in the universe."""
        both = (self.found & inside)[self.asked]
        stored, again = self.views[:, self.asked][:, both], recent[:, both]
        slack = ROUNDING * np.abs(np.nan_to_num(again)).max(initial=0)
        if stored.shape != again.shape or not np.allclose(stored, again, 0, slack, equal_nan=True):
            return None
        views = self.views.astype(recent.dtype)
        views[:, self.asked] = recent
        return views
