"""How many things have been scored on some bars. Each tracked run carries tags that say what it tried, and on what."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from mlflow.entities import ViewType

from foxhunt_lit.data.bars import Bars, History, from_iso, iso
from foxhunt_lit.tracking.store import Store

Tags = Mapping[str, str]
# All of a run's landmarks fit in one tag.
LANDMARKS, MOST_SYMBOLS = 128, 32
AGREEMENT = 0.8
# A pruned trial has no test figures, but it was tried.
SCORED = ("metrics.`test/turnover` >= 0", "tags.state = 'PRUNED'")


def try_tags(identity: Any, history: History, first_scored: int) -> dict[str, str]:
    """Runs of equal `identity` on equal bars are one try.

    Landmarks are a few times and prices, by which the same market is known under another name, length or bar size.
    """
    symbols = [bars for bars in history.symbols if bars.time[-1] >= first_scored]
    symbols = symbols[:: -(-len(symbols) // MOST_SYMBOLS)]
    landmarks = []
    for bars in symbols:
        rows = np.unique(np.linspace(0, len(bars) - 1, min(LANDMARKS // len(symbols), 48)).astype(int))
        prices = _as_quoted(bars, bars.open)[rows]
        landmarks.append(
            [[int(time), float(f"{price:.8g}")] for time, price in zip(bars.time[rows], prices, strict=True)]
        )
    digest = hashlib.sha256(json.dumps([identity, history.fingerprint], sort_keys=True).encode())
    return {
        "try.id": digest.hexdigest()[:16],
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
        shares = [
            _agreement(np.array(each, object), bars) for each in json.loads(landmarks) for bars in history.symbols
        ]
        known = [share for share in shares if share is not None]
        # Runs from earlier releases have no landmarks, and a short file may lie between two.
        return max(known) >= AGREEMENT if known else name == history.name

    tried = {own["try.id"]}
    for tags in (*_scored(store), *planned):
        first, last = (
            from_iso(tags.get("try.from") or tags.get("test.first_ts") or tags["data.first_ts"]),
            from_iso(tags["data.last_ts"]),
        )
        overlaps = first <= history.timeline[-1] and last >= since
        if overlaps and same_market(tags["data.fingerprint"], tags["data.name"], tags.get("try.landmarks", "[]")):
            tried.add(tags["try.id"])
    return len(tried)


def _scored(store: Store) -> Iterator[Tags]:
    client = store.client
    experiments = [each.experiment_id for each in client.search_experiments(ViewType.ALL, max_results=50_000)]
    for query in SCORED:
        page = None
        while page is None or page.token:
            page = client.search_runs(
                experiments, query, ViewType.ALL, page_token=page.token if page is not None else None
            )
            for run in page:
                # A study's own run repeats its holdout's figures.
                if "data.fingerprint" in run.data.tags and run.data.tags.get("study.part") != "study":
                    yield {"try.id": run.info.run_id} | run.data.tags


def _as_quoted(bars: Bars, prices: np.ndarray) -> np.ndarray:
    return prices if bars.factor is None else prices / bars.factor


def _agreement(landmarks: np.ndarray, bars: Bars) -> float | None:
    """The share of those within the bars' span whose price was traded then. Vendors' stamps may differ by a bar."""
    time, price = landmarks[:, 0].astype(np.int64), landmarks[:, 1].astype(float)
    if (within := (time >= bars.time[0]) & (time <= bars.time[-1])).sum() < 2:
        return None
    rows = np.searchsorted(bars.time, time[within], side="right")[:, None] - np.arange(3)
    near, slack = bars[rows.clip(0, len(bars) - 1).ravel()], 1e-6 * np.abs(price[within])
    low, high = (_as_quoted(near, each).reshape(rows.shape) for each in (near.low, near.high))
    return float(np.mean((low.min(1) - slack <= price[within]) & (price[within] <= high.max(1) + slack)))
