"""The tags by which a tracked run says what it tried, and on what."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from foxhunt_lit.data.bars import History, iso
from foxhunt_lit.market.actions import Decisions
from foxhunt_lit.tracking.landmarks import landmarks_of

# The start of a user's columns, or of their decisions, stays the same when later bars are added.
OPENING_BARS, OPENING_CHANGES = 512, 20


def try_tags(
    identity: Mapping[str, Any],
    history: History,
    first_scored: int,
    code: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    decisions: Sequence[Decisions] = (),
) -> dict[str, str]:
    """`identity` holds the settings, and may have a first `seed` and `seeds`. `code` is a digest of the user's model.

    `inputs` says how the bars were read and which features were made, and `decisions` are the user's own, to be priced
    or learned from.

    `try.id` stands for the settings on these very bars. `try.settings` stays the same on more bars, and on prices that
    are adjusted again. `try.contents` tells apart the user's columns and decisions on the same stretch of bars.
    """
    settings = {key: value for key, value in identity.items() if key not in ("seed", "seeds")}
    settings |= {"code": code} if code else {}
    seeds = f"{identity.get('seed', 0)}/{identity.get('seeds', 1)}"
    contents = _of_arrays([*_own_columns(history), *_whole(decisions)])
    bar_size = float(f"{min(bars.usual_gap for bars in history.symbols if len(bars) > 1):.1e}")
    opening = _of_arrays([*_own_columns(history, OPENING_BARS), *_opening(decisions, history)])
    lasting = {key: value for key, value in settings.items() if key != "decisions"}
    return {
        "try.id": f"{digest([settings, history.fingerprint])}/{seeds}",
        "try.settings": f"{digest([lasting, inputs or {}, bar_size, opening])}/{seeds}",
        "try.contents": contents,
        "try.from": iso(first_scored),
        "try.landmarks": landmarks_of(history, first_scored),
        "try.symbols": f"{len(history.symbols)}/{digest([bars.symbol for bars in history.symbols])}",
        **({"try.source": history.chosen_from} if history.chosen_from else {}),
        "data.name": history.name,
        "data.fingerprint": history.fingerprint,
        "data.first_ts": iso(history.timeline[0]),
        "data.last_ts": iso(history.timeline[-1]),
    }


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _of_arrays(arrays: Iterable[np.ndarray]) -> str:
    """In single precision, so that saving a file as text does not change it."""
    whole = hashlib.sha256()
    for array in arrays:
        whole.update(np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else None).data)
    return whole.hexdigest()[:16]


def _own_columns(history: History, bars: int | None = None) -> Iterable[np.ndarray]:
    """With `bars`, only so many, of the first symbol to begin."""
    for each in history.symbols if bars is None else [min(history.symbols, key=lambda each: each.time[0])]:
        columns = (*each.extra.values(), each.universe, each.half_spread_bps, each.funding)
        yield from (column[:bars] for column in columns if column is not None)


def _whole(decisions: Sequence[Decisions]) -> Iterable[np.ndarray]:
    return (part for each in decisions for part in (each.row[:1], each.target, each.order, each.urgency))


def _opening(decisions: Sequence[Decisions], history: History) -> Iterable[np.ndarray]:
    """The first few times at which any decision differs from its symbol's last, and what was decided then."""
    moments, sizes = [np.zeros(0, np.int64)], [np.zeros(0)]
    for each in decisions:
        sent = np.flatnonzero(~np.isnan(each.target))
        changes = sent[np.diff(each.target[sent], prepend=0) != 0][:OPENING_CHANGES]
        moments.append(history.moments[each.row[changes]])
        sizes.append(each.target[changes])
    moment = np.concatenate(moments)
    early = np.isin(moment, np.unique(moment)[:OPENING_CHANGES])
    return history.timeline[moment[early]], np.concatenate(sizes)[early]
