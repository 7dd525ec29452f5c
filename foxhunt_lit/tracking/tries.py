"""How many things have been scored on some bars. Each tracked run carries tags that say what it tried, and on what."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from foxhunt_lit.data.bars import Bars, History, from_iso, iso
from foxhunt_lit.tracking.store import Store, all_runs, whole_value

Tags = Mapping[str, str]
# A run has up to MOST_SYMBOLS x FEWEST_LANDMARKS, shared among its symbols.
FEWEST_LANDMARKS, MOST_LANDMARKS, MOST_SYMBOLS = 16, 48, 32
AGREEMENT, NEARBY = 0.8, 0.1
# A pruned trial has no test figures, but it was tried.
SCORED = ("metrics.`test/turnover` >= 0", "tags.state = 'PRUNED'")


def try_tags(
    identity: Mapping[str, Any], history: History, first_scored: int, code: str | None = None
) -> dict[str, str]:
    """Runs of equal `identity` and `code` on equal bars are one try. `identity` may have a first `seed`, and `seeds`.

    Landmarks are a few times and prices, by which the same market is known under another name, length or bar size.
    """
    symbols = [bars for bars in history.symbols if bars.time[-1] >= first_scored]
    symbols = symbols[:: -(-len(symbols) // MOST_SYMBOLS)]
    landmarks, count = [], min(FEWEST_LANDMARKS * MOST_SYMBOLS // len(symbols), MOST_LANDMARKS)
    for bars in symbols:
        marks = bars[np.unique(np.linspace(np.searchsorted(bars.time, first_scored), len(bars) - 1, count).astype(int))]
        pairs = zip(marks.time.tolist(), _as_quoted(marks, marks.open), strict=True)
        landmarks.append([[time, float(f"{price:.8g}")] for time, price in pairs])
    settings = {key: value for key, value in identity.items() if key not in ("seed", "seeds")}
    settings |= {"code": code} if code else {}
    digest = hashlib.sha256(json.dumps([settings, history.fingerprint], sort_keys=True).encode())
    return {
        "try.id": f"{digest.hexdigest()[:16]}/{identity.get('seed', 0)}/{identity.get('seeds', 1)}",
        "try.from": iso(first_scored),
        "try.landmarks": json.dumps(landmarks, separators=(",", ":")),
        "data.name": history.name,
        "data.fingerprint": history.fingerprint,
        "data.last_ts": iso(history.timeline[-1]),
    }


def count_tries(store: Store, own: Tags, history: History, since: int, planned: Iterable[Tags] = ()) -> int:
    """This try and every other, in any experiment and even if deleted, that was scored on these bars from `since`."""

    @cache
    def same_market(fingerprint: str, name: str, landmarks: str) -> bool:
        if fingerprint == history.fingerprint:
            return True
        if not landmarks:  # As in runs from earlier releases.
            return name == history.name
        return any(_agree(np.array(each, object), bars) for each in json.loads(landmarks) for bars in history.symbols)

    tried = {own["try.id"]}
    for tags in (*_scored(store), *planned):
        first = from_iso(tags.get("try.from") or tags.get("test.first_ts") or tags["data.first_ts"])
        overlaps = first <= history.timeline[-1] and from_iso(tags["data.last_ts"]) >= since
        if overlaps and same_market(tags["data.fingerprint"], tags["data.name"], whole_value(tags, "try.landmarks")):
            tried |= {tags["try.id"], *_picked_from(own["try.id"], tags["try.id"])}
    return len(tried)


def portable_tries(store: Store) -> list[dict[str, str]]:
    """All that `count_tries` needs of a store, to be counted on another machine."""
    return [{key: tags[key] for key in tags if key.startswith(("try.", "data.", "test."))} for tags in _scored(store)]


def _picked_from(own: str, other: str) -> list[str]:
    """A run shows each seed's result, so running some of those seeds again is a choice among them all."""
    settings, first, count = own.split("/")
    if other == own or not other.startswith(f"{settings}/"):
        return []
    start, size = map(int, other.split("/")[1:])
    within = start <= int(first) and int(first) + int(count) <= start + size
    return [f"{settings}/{seed}/1" for seed in range(start, start + size) if within]


def _scored(store: Store) -> Iterator[Tags]:
    for query in SCORED:
        for run in all_runs(store.client, query):
            # A study's own run repeats its holdout's figures.
            if "data.fingerprint" in run.data.tags and run.data.tags.get("study.part") != "study":
                yield {"try.id": run.info.run_id} | run.data.tags


def _as_quoted(bars: Bars, prices: np.ndarray) -> np.ndarray:
    return prices if bars.factor is None else prices / bars.factor


def _agree(landmarks: np.ndarray, bars: Bars) -> bool:
    """Whether the landmarks' prices were traded at their times. Vendors' stamps may differ by a bar."""
    time, price = landmarks[:, 0].astype(np.int64), landmarks[:, 1].astype(float)
    if not (within := (time >= bars.time[0]) & (time <= bars.time[-1])).any():
        # Bars that lie between two landmarks have only the level of their prices to go by.
        level = _as_quoted(bars[:1], bars.open[:1])[0]
        return bool(
            time[0] < bars.time[0] < time[-1] and np.isclose(np.interp(bars.time[0], time, price), level, NEARBY, 0)
        )
    rows = np.searchsorted(bars.time, time[within], side="right")[:, None] - np.arange(3)
    near, slack = bars[rows.clip(0, len(bars) - 1).ravel()], 1e-6 * np.abs(price[within])
    low, high = (_as_quoted(near, each).reshape(rows.shape) for each in (near.low, near.high))
    return bool(np.mean((low.min(1) - slack <= price[within]) & (price[within] <= high.max(1) + slack)) >= AGREEMENT)
