"""Distributions of returns. They mirror `softmax`, `expected` and `project`.

Samples lie on the last axis, so that each inner loop is long enough to be vectorised.
"""

import math

import numpy as np

from foxhunt_lit.models.agents.dqn_cpu.compiling import ONE, ZERO, Floats, kernel

LOG_2 = np.float32(math.log(2))
# Anything less counts for nothing beside 1, and its products could be denormal numbers, which are slow.
LEAST_EXPONENT = np.float32(-50)
TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))


@kernel
def exp(x: np.float32) -> np.float32:
    """For x up to 0. The C library's would keep a loop from being vectorised."""
    # exp(x) is 2 ** twos * exp(rest), with a small rest. A NaN stays in the rest, and out of the whole number.
    twos = np.rint((x if x > LEAST_EXPONENT else LEAST_EXPONENT) * (ONE / LOG_2))
    rest, series = (ZERO if x < LEAST_EXPONENT else x - twos * LOG_2), ZERO
    for coefficient in TAYLOR:
        series = series * rest + coefficient
    # These are the bits of 2 ** twos.
    return series * np.int32((np.int32(twos) + 127) << 23).view(np.float32)


@kernel
def softmax(logits: Floats, bias: Floats) -> tuple[Floats, Floats]:
    """Turns `logits`, [atom, sample], plus a `bias` for each atom, into chances, in place.

    Returns each sample's highest logit and its total. A log chance is logit - highest - log(total).
    """
    atoms, samples = logits.shape
    highest, total = np.empty(samples, np.float32), np.empty(samples, np.float32)
    for sample in range(samples):
        highest[sample], total[sample] = -np.inf, ZERO
    for atom in range(atoms):
        offset = bias[atom]
        for sample in range(samples):
            logit = logits[atom, sample] = logits[atom, sample] + offset
            # `max` would compile to a masked store, which is slow on AMD's processors.
            highest[sample] = np.fmax(highest[sample], logit)
    for atom in range(atoms):
        for sample in range(samples):
            odds = logits[atom, sample] = exp(logits[atom, sample] - highest[sample])
            total[sample] += odds
    for atom in range(atoms):
        for sample in range(samples):
            logits[atom, sample] /= total[sample]
    return highest, total


@kernel
def expected(chances: Floats, support: Floats) -> Floats:
    """[atom, sample], [atom] -> [sample]."""
    values = np.zeros(chances.shape[1], np.float32)
    for atom in range(len(support)):
        value = support[atom]
        for sample in range(len(values)):
            values[sample] += chances[atom, sample] * value
    return values


@kernel
def project(chances: Floats, reward: Floats, discount: Floats, support: Floats) -> Floats:
    """The distribution of `reward` plus `discount` times a return with these `chances`: [atom, sample]."""
    projected, last = np.zeros(chances.shape, np.float32), len(support) - 1
    lowest, spacing = support[0], support[1] - support[0]
    for atom in range(len(support)):
        for sample in range(len(reward)):
            place = (reward[sample] + discount[sample] * support[atom] - lowest) / spacing
            # NaN fails this comparison, and so goes to the first atom.
            place = min(place, np.float32(last)) if place > ZERO else ZERO
            lower = min(int(place), last - 1)
            upper_share = chances[atom, sample] * (place - np.float32(lower))
            projected[lower, sample] += chances[atom, sample] - upper_share
            projected[lower + 1, sample] += upper_share
    return projected
