"""Reasons to distrust a result that passes the tests. docs/verdict.md lists them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foxhunt_lit.data.bars import DAY, Floats, iso
from foxhunt_lit.data.suspect_bars import suspect_rows
from foxhunt_lit.evaluation.evidence import Evidence
from foxhunt_lit.evaluation.significance import series_test
from foxhunt_lit.features.blanks import without_blanks
from foxhunt_lit.market.panel import Panel

FEW_BARS, MOST_OF_IT = 5, 0.5
# The share of the gain that must be lost to raise each doubt: without the flagged bars, when same-close fills are made
# a bar later, and when fills on stale prices are made a bar later.
GONE = {"flagged": 0.25, "same_close": 0.5, "stale": 0.3}
STALE_CORRELATION, STALE_T = 0.05, 3.0
COLUMN_SHARE, COLUMN_BINS, MOST_COLUMNS_NAMED, MOST_ENTRIES = 0.3, 10, 3, 1_000_000


class Doubt(NamedTuple):
    text: str
    rules_out: bool = False
    """Whether a result with this doubt cannot be an edge."""


def find_doubts(evidence: Evidence, late: Evidence, level: float) -> list[Doubt]:
    """`late` is the evidence for the same decisions one bar later.

    `level` is the passing p-value, allowing for tries.
    """
    return [*_flagged(evidence, level), *_late(evidence, late, level), *_columns(evidence), *_concentrated(evidence)]


def _flagged(evidence: Evidence, level: float) -> Iterator[Doubt]:
    panel = evidence.accounts[0].panel
    suspect = suspect_rows(panel.history)
    # An order decided on a bad price is executed in the next bar, so that bar is suspect too.
    if not (entries := np.flatnonzero(suspect[panel.row] | suspect[panel.row - 1])).size:
        return
    parts = evidence.whole.by_entry(evidence.accounts, "pnl", entries), evidence.excess.by_entry[entries]
    flagged = f"the {np.count_nonzero(suspect[panel.row]):,} bars that the reader flagged as jumps, spikes or splits"
    shares = []
    for whole, part in zip((evidence.whole.net, evidence.excess.by_period), parts, strict=True):
        rest = whole - np.bincount(panel.period[entries], part, len(whole))
        shares.append(part.sum() / whole.sum())
        if shares[-1] > GONE["flagged"] and series_test(rest, evidence.blocks).above >= level:
            worst = entries[part.argmax()]
            where = f"{_symbol(panel, panel.slot[worst])} at {iso(panel.period_time[panel.period[worst]])}"
            text = f"the gain goes once {flagged} are left out. The largest part is from {where}. Check those prices."
            yield Doubt(text, rules_out=True)
            return
    if max(shares) > GONE["flagged"]:
        yield Doubt(
            f"{max(shares):.0%} of the gain comes from {flagged}. Check those prices, and for others like them."
        )


def _late(evidence: Evidence, late: Evidence, level: float) -> Iterator[Doubt]:
    panel, kept = evidence.accounts[0].panel, late.gain / evidence.gain
    left = f"only {kept:.0%} of the gain is left" if kept >= 0.005 else "the gain is gone"
    daily_or_shorter = min(panel.history.symbols[symbol].usual_gap for symbol in panel.symbols) < 2 * DAY
    gone_when_late = kept < 1 - GONE["same_close"] and (late.p_value >= level or kept < 0.1)
    if panel.fill_model.same_close and daily_or_shorter and gone_when_late:
        yield Doubt(
            "its orders fill at the same close that they were decided on, which nobody can trade at, and a bar later "
            f"{left}.",
            rules_out=True,
        )
    if kept < 1 - GONE["stale"] and (correlation := _autocorrelation(panel)):
        cause = "stale or smoothed prices" if correlation > 0 else "a bid-ask bounce or bad prints"
        yield Doubt(
            f"returns have an autocorrelation of {correlation:.2f}, as with {cause}, and a bar later {left}. "
            "Check that these prices could really be traded."
        )


def _standard_moves(panel: Panel) -> Floats:
    """Each entry's return, standardised within its symbol and clipped at 5 standard deviations."""
    move, bars = panel.fill_model.move[panel.row], np.diff(panel.offsets)
    move -= (panel.by_symbol(move) / bars).repeat(bars)
    move /= np.sqrt(panel.by_symbol(move**2) / bars).clip(min=1e-300).repeat(bars)
    return move.clip(-5, 5, out=move)


def _autocorrelation(panel: Panel) -> float | None:
    """The lag-1 autocorrelation of the bars' returns, or None unless it clearly differs from zero."""
    move = _standard_moves(panel)
    products = panel.by_period(move * panel.before(move))
    correlation = float(products.sum() / max(move @ move, 1.0))
    clear = abs(correlation) > STALE_CORRELATION and abs(products.sum()) > STALE_T * np.linalg.norm(products)
    return correlation if clear else None


def _columns(evidence: Evidence) -> Iterator[Doubt]:
    """Doubts about the user's extra columns that account for much of the gain, and so might leak the future.

    Each column is tried as a level, a change and a ratio to the close. Its share of the gain is what the part of the
    positions that it explains would earn.
    """
    panel = evidence.accounts[0].panel
    if not (names := list(panel.history.symbols[0].extra)):
        return
    # A bar's position was decided at the previous close or, with closes alone, at the close before that.
    lag = 2 if panel.history.symbols[0].prices == "closes" and not panel.fill_model.same_close else 1
    position, move = evidence.whole.by_entry(evidence.accounts, "brought", slice(None)), _standard_moves(panel)
    position -= (panel.by_symbol(position) / np.diff(panel.offsets))[panel.slot]
    entries = np.flatnonzero(panel.slot[2:] == panel.slot[:-2])
    entries = entries[~panel.fill_model.outside[panel.row[entries + 1]]][:: -(-len(panel) // MOST_ENTRIES)]
    entries = entries[panel.slot[(entries + 3).clip(max=len(panel) - 1)] == panel.slot[entries]]
    # Each of `entries` is a bar at whose close a decision is made. That position is carried into the second bar after.
    position, before, after = position[entries + 2], move[entries], move[entries + lag]
    if (gain := position @ after) <= 0:
        return
    found, close = [], panel.history.column("close")[panel.row[entries]]
    filled = without_blanks(panel.history)
    for name in names:
        column = np.concatenate([bars.extra[name] for bars in filled.symbols])
        level = column[panel.row[entries]]
        change = level - column[panel.row[entries] - 1]
        forms = {"It": level, "Its change": change, "Its ratio to the close": level / np.where(close == 0, 1, close)}
        shares = {form: _explained(position, values) @ after / gain for form, values in forms.items()}
        form = max(shares, key=lambda form: shares[form] + COLUMN_SHARE * (form == "It"))
        past, future = (_correlation(forms[form], each) for each in (before, after))
        found.append((float(shares[form]), name, form, past, future))
    for share, name, form, past, future in sorted(found, reverse=True)[:MOST_COLUMNS_NAMED]:
        if share > COLUMN_SHARE:
            yield Doubt(
                f"the gain rests on your column {name!r}. {form} has a correlation of {past:.2f} with the return "
                f"before it, and of {future:.2f} with the return after. Check that each value was known at its bar's "
                "close."
            )


def _explained(position: Floats, values: Floats) -> Floats:
    """For each bar, the mean position over the bars whose `values` fall in the same quantile bin."""
    like = np.searchsorted(np.quantile(values, np.arange(1, COLUMN_BINS) / COLUMN_BINS), values)
    return (np.bincount(like, position) / np.bincount(like).clip(min=1))[like]


def _correlation(first: Floats, second: Floats) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-300))


def _concentrated(evidence: Evidence) -> Iterator[Doubt]:
    panel, gains = evidence.accounts[0].panel, evidence.excess.by_period
    if (share := np.sort(gains)[-FEW_BARS:].sum() / evidence.gain) > MOST_OF_IT:
        yield Doubt(f"{share:.0%} of the gain over holding comes from {FEW_BARS} of its {len(gains):,} bars.")
    if _stands_out(by_symbol := panel.by_symbol(evidence.excess.by_entry) / evidence.gain, len(panel.symbols)):
        symbol = _symbol(panel, by_symbol.argmax())
        yield Doubt(f"{by_symbol.max():.0%} of the gain over holding comes from one symbol, {symbol}.")
    year = panel.period_time.astype("datetime64[ns]").astype("datetime64[Y]").astype(np.int64) + 1970
    by_year, bars = np.bincount(year - year[0], gains) / evidence.gain, np.bincount(year - year[0])
    if _stands_out(by_year, len(gains) / bars[by_year.argmax()]):
        yield Doubt(f"{by_year.max():.0%} of the gain over holding comes from one year, {year[0] + by_year.argmax()}.")


def _stands_out(shares: Floats, parts: float) -> bool:
    """Whether the largest share is most of the gain, and also nearly twice an even split among `parts`."""
    return bool(parts >= 2 and shares.max() > max(MOST_OF_IT, 1.8 / parts))


def _symbol(panel: Panel, slot: int | np.integer) -> str:
    return panel.history.symbols[panel.symbols[slot]].symbol
