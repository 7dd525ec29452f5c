"""How many things have been scored on some bars, by the tags of the runs in a store."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from foxhunt_lit.data.bars import History, from_iso
from foxhunt_lit.tracking.landmarks import AGREEMENT, Recogniser
from foxhunt_lit.tracking.scored import scored_tags
from foxhunt_lit.tracking.store import Store, whole_value

Tags = Mapping[str, str]


def count_tries(
    store: Store, own: Tags, history: History, since: int, grid: Sequence[Tags] = (), sent: Iterable[Tags] = ()
) -> tuple[int, list[str]]:
    """This try and every other that bears on it, and the others' sketches of their returns, where they have one.

    Those are the tries that were scored on these bars from `since`, or on other symbols of the same file; the rest of
    any grid that one of them was in; and this run's own `grid`. `sent` holds tries from another store.
    """
    markets, stored = _Markets(history), [*scored_tags(store), *sent]
    time = cache(from_iso)

    def bears(tags: Tags) -> bool:
        first = time(tags.get("try.from") or tags.get("test.first_ts") or tags["data.first_ts"])
        overlaps = first <= history.timeline[-1] and time(tags["data.last_ts"]) >= since
        return overlaps and (tags.get("try.source") == history.chosen_from != "" or markets.shares_a_symbol(tags))

    near = [bears(tags) for tags in stored]
    grids = {tags.get("try.grid") for tags, bears_on_it in zip(stored, near, strict=True) if bears_on_it} - {None}
    others = [
        tags for tags, bears_on_it in zip(stored, near, strict=True) if bears_on_it or tags.get("try.grid") in grids
    ]
    count, sketches = _distinct(own, [*others, *grid], markets)
    # Whatever a grid varies is a choice, even where the bars end.
    return max(count, len({tags["try.id"] for tags in grid})), sketches


def _distinct(own: Tags, others: Sequence[Tags], markets: "_Markets") -> tuple[int, list[str]]:
    """The same settings on the same market are one try, unless their contents differ on one stretch of bars."""
    # Runs from earlier releases have only an id, which is enough to know one that has been run again since.
    by_id = {tags["try.id"]: tags for tags in (*others, own) if "try.settings" in tags}
    groups: dict[Hashable, dict[Hashable, dict[str, Tags]]] = defaultdict(lambda: defaultdict(dict))
    for tags in (*others, own):
        tags = tags if "try.settings" in tags else by_id.get(tags["try.id"], tags)
        key: Hashable = (tags["try.settings"], markets.name(tags)) if "try.settings" in tags else tags["try.id"]
        versions, contents = groups[key][tags.get("data.first_ts"), tags["data.last_ts"]], tags.get("try.contents", "")
        if tags is own or "try.returns" not in versions.get(contents, ()):
            versions[contents] = tags

    count, sketches, own_market = 0, [], markets.name(own)
    for key, spans in groups.items():
        fullest = max(
            reversed(spans.values()),
            key=lambda versions: (len(versions), any(each is own for each in versions.values())),
        )
        tries = list(fullest.values())
        if key == (own["try.settings"], own_market):
            tries = [tags for tags in tries if tags is not own] if any(tags is own for tags in tries) else tries[:-1]
        for tags in tries:
            seeds = int(tags.get("try.seeds", 0))
            count += 1 + seeds
            sketches += [*whole_value(tags, "try.returns").split(), *whole_value(tags, "try.seed_returns").split()]
    picked = {seed for tags in others for seed in _picked_from(own, tags, markets)}
    known = {key[0] for key in groups if isinstance(key, tuple) and key[1] == own_market}
    return 1 + count + len(picked - known), sketches


def _picked_from(own: Tags, other: Tags, markets: "_Markets") -> list[str]:
    """A run shows each seed's result, so running some of those seeds again is a choice among them all."""
    tag = "try.settings" if "try.settings" in other else "try.id"
    settings, first, count = own[tag].split("/")
    if other[tag] == own[tag] or not other[tag].startswith(f"{settings}/"):
        return []
    start, size = map(int, other[tag].split("/")[1:])
    within = start <= int(first) and int(first) + int(count) <= start + size
    if not within or (tag == "try.settings" and markets.name(other) != markets.name(own)):
        return []
    return [f"{own['try.settings'].partition('/')[0]}/{seed}/1" for seed in range(start, start + size)]


class _Markets:
    """What other tries' bars are to this history. Many tries share their bars, so each answer is kept."""

    def __init__(self, history: History) -> None:
        self._history, self._recogniser = history, Recogniser(history)
        self._matches = cache(lambda landmarks: list(self._recogniser.matches(landmarks)))

    @cached_property
    def _listings(self) -> np.ndarray:
        return np.sort([bars.time[0] for bars in self._history.symbols])

    def shares_a_symbol(self, tags: Tags) -> bool:
        if tags["data.fingerprint"] == self._history.fingerprint:
            return True
        if not (landmarks := whole_value(tags, "try.landmarks")):  # As in runs from earlier releases.
            return tags["data.name"] == self._history.name
        return any(each.size for each in self._matches(landmarks))

    def name(self, tags: Tags) -> Hashable:
        """The same for tries on the same symbols, however many bars they had."""
        if tags["data.fingerprint"] == self._history.fingerprint:
            return "all of these"
        matches, count = self._matches(whole_value(tags, "try.landmarks")), int(tags["try.symbols"].partition("/")[0])
        if np.mean([each.size > 0 for each in matches]) < AGREEMENT:
            return tags["try.symbols"], tags.get("try.source") or tags["data.fingerprint"]
        if count == np.searchsorted(self._listings, from_iso(tags["data.last_ts"]), "right"):
            return "all of these"
        return tuple(matches[0].tolist()) if count == 1 else tags["try.symbols"]


def portable_tries(store: Store) -> list[dict[str, str]]:
    """All that `count_tries` needs of a store, to be counted on another machine."""
    return list(scored_tags(store))
