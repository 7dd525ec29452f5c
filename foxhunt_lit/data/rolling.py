"""Trailing windows. The value at t covers the `span` bars up to t, or as many as there are."""

import numpy as np

from foxhunt_lit.data.bars import Floats


def lag(values: Floats, bars: int, fill: float = 0.0) -> Floats:
    """The value `bars` earlier, or `fill` where there is none."""
    lagged = np.full_like(values, fill)
    lagged[bars:] = values[: max(len(values) - bars, 0)]
    return lagged


def _reduce(values: Floats, span: int, combine: np.ufunc, neutral: float) -> Floats:
    # Windows are joined by doubling. A running total would be quicker, but its rounding
    # would depend on where the file starts, and so would the decisions made from it.
    result, covered, width = np.full_like(values, neutral), 0, 1
    while covered < span:
        if span & width:
            result = combine(result, lag(values, covered, neutral))
            covered += width
        values = combine(values, lag(values, width, neutral))
        width *= 2
    return result


def total(values: Floats, span: int) -> Floats:
    return _reduce(values, span, np.add, 0.0)


def mean(values: Floats, span: int) -> Floats:
    return total(values, span) / np.minimum(np.arange(1, len(values) + 1), span)


def highest(values: Floats, span: int) -> Floats:
    return _reduce(values, span, np.maximum, -np.inf)


def lowest(values: Floats, span: int) -> Floats:
    return _reduce(values, span, np.minimum, np.inf)
