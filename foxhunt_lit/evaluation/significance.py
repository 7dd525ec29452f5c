"""Whether returns are more than luck. Ratios here are per bar, not annual."""

import math
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from foxhunt_lit.data.bars import Floats

LEVEL = 0.05
RESAMPLES = 10_000
FEWEST_BLOCKS, MOST_BLOCKS = 10, 200
OVERFITTING_BLOCKS = 16


class MeanTest(NamedTuple):
    """`above` and `below` are one-sided p-values."""

    t: float
    above: float
    below: float


def block_count(bars: int, holding_time: float, in_market: float = 1.0) -> int:
    """Blocks last the holding time and the cube root of the bars. One who is seldom `in_market` may have more."""
    return min(bars // math.ceil(max(holding_time, bars ** (1 / 3))), round(MOST_BLOCKS / max(in_market, 1 / 3)))


def block_sums(series: Floats, blocks: int) -> Floats:
    """[bar, ...] -> [block, ...]."""
    return np.add.reduceat(series, np.arange(blocks) * len(series) // blocks)


def block_moments(net: Floats, blocks: int = OVERFITTING_BLOCKS) -> Floats:
    """Each block's count, sum and sum of squares: [block, 3]."""
    return block_sums(np.column_stack([np.ones_like(net), net, net**2]), blocks)


def mean_test(sums: Floats) -> MeanTest:
    """A studentised bootstrap of block sums.

    It cannot resolve the far tail, which matters after many tries, so no p-value is below that of Student's t.
    """
    used = np.count_nonzero(sums)
    if used < FEWEST_BLOCKS or not np.ptp(sums):
        return MeanTest(0.0, 1.0, 1.0)
    t = float(_t(sums))
    resampled = _bootstrap(sums - sums.mean(), _t)
    above, below = np.mean(~(resampled < t)), np.mean(~(resampled > t))
    return MeanTest(t, float(max(above, special.stdtr(used - 1, -t))), float(max(below, special.stdtr(used - 1, t))))


def sharpe_interval(net: Floats, blocks: int) -> tuple[float, float]:
    """The middle 95% of the ratios of resampled blocks."""

    def ratio(moments: Floats) -> Floats:
        count, total, squares = moments.sum(-2).T
        return total / np.sqrt(count * squares - total**2)

    ratios = _bootstrap(block_moments(net, blocks), ratio)
    low, high = np.quantile(np.nan_to_num(ratios, posinf=0, neginf=0), [LEVEL / 2, 1 - LEVEL / 2])
    return float(low), float(high)


def _t(sums: Floats) -> Floats:
    return sums.mean(-1) / sums.std(-1, ddof=1) * math.sqrt(sums.shape[-1])


def _bootstrap(blocks: Floats, statistic: Callable[[Floats], Floats]) -> Floats:
    """Always with one seed, so that a ledger has one verdict."""
    picks = np.random.default_rng(0).integers(len(blocks), size=(RESAMPLES, len(blocks)))
    with np.errstate(divide="ignore", invalid="ignore"):
        return statistic(blocks[picks])


def after_tries(p_value: float, tries: int) -> float:
    """The chance that the best of so many independent tries does as well (Šidák)."""
    return -math.expm1(tries * math.log1p(-p_value)) if p_value < 1 else 1.0


def t_needed(tries: int = 1) -> float:
    return float(special.ndtri((1 - LEVEL) ** (1 / tries)))


def detectable_sharpe(years: float) -> float:
    """The smallest annual ratio that could be significant over a test this long, on the first try."""
    return t_needed() / math.sqrt(years)


def probabilistic_sharpe(ratio: float, bars: int, skew: float, kurtosis: float, threshold: float = 0.0) -> float:
    """The chance that the true ratio is above `threshold` (Bailey and López de Prado 2012)."""
    variance = (1 - skew * ratio + (kurtosis - 1) / 4 * ratio**2) / (bars - 1)
    return float(special.ndtr((ratio - threshold) / math.sqrt(max(variance, 1e-300))))


def luckiest_sharpe(tries: int, variance: float) -> float:
    """The best ratio to expect of tries with no skill. As a threshold, it deflates (Bailey and López de Prado 2014)."""
    if tries < 2:
        return 0.0
    near, far = special.ndtri([1 - 1 / tries, 1 - 1 / (tries * math.e)])
    return float(math.sqrt(variance) * ((1 - np.euler_gamma) * near + np.euler_gamma * far))


def halves() -> Floats:
    """Every way of choosing half of the blocks: [split, block]."""
    chosen = np.array(list(combinations(range(OVERFITTING_BLOCKS), OVERFITTING_BLOCKS // 2)))
    return np.eye(OVERFITTING_BLOCKS)[chosen].sum(1)


def overfitting(moments: Floats) -> float:
    """How often the best trial on half of the blocks is in the worse half on the rest (Bailey et al. 2017).

    `moments` is [trial, block, 3]. A trial exactly in the middle counts half.
    """

    def ratios(splits: Floats) -> Floats:
        count, total, squares = splits @ moments.transpose(2, 1, 0)
        spread = np.sqrt(np.maximum(count * squares - total**2, 0))
        return np.divide(total, spread, out=np.zeros_like(total), where=spread > 0)

    outcomes = []
    for splits in np.array_split(halves(), len(moments) // 100 + 1):
        later = ratios(1 - splits)
        winner = np.take_along_axis(later, ratios(splits).argmax(1)[:, None], 1)
        outcomes.append(np.sign(np.sign(later - winner).sum(1)))
    return float((np.concatenate(outcomes).mean() + 1) / 2)
