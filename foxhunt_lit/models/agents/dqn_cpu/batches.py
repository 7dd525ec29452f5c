"""Drawing batches from a replay. It mirrors `replay.draw`, `replay.reprioritise` and `MarketEnvironment.observe`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxhunt_lit.datamodule.scaling import FEATURE_LIMIT
from foxhunt_lit.models.agents.dqn_cpu.arrays import take
from foxhunt_lit.models.agents.dqn_cpu.compiling import ONE, ZERO, Floats, Ints, kernel
from foxhunt_lit.models.agents.replay import LEAST_ERROR, LEVELS


class Features(NamedTuple):
    """The market's raw features, [row, feature], a member's scaler, and the number of holdings."""

    raw: Floats
    mean: Floats
    gain: Floats
    holdings: int


class Batch(NamedTuple):
    """Some `Transitions`. A state is only the market's row and the holding: [sample, 2]."""

    state: NDArray[np.float64]
    taken: Ints
    """Each branch's choice, counted from its first, or -1 where it did not matter: [branch, sample]."""
    reward: Floats
    discount: Floats
    later: NDArray[np.float64]


@kernel
def draw(priorities: Floats, fan: int, noise: Floats) -> Ints:
    """Rows in proportion to their priorities, by descending a tree of sums. `noise` is [LEVELS, sample]."""
    rows = np.zeros(noise.shape[1], np.int64)
    for level in range(LEVELS):
        nodes = fan**level
        children = (priorities if level == LEVELS - 1 else _sums(priorities, nodes * fan)).reshape((nodes, fan))
        # The running sums are taken before or after the lookup, whichever has fewer rows.
        few = nodes < len(rows)
        through = _running_sums(children if few else take(children, rows))
        for sample in range(len(rows)):
            own = rows[sample] if few else sample
            place, passed = noise[level, sample] * through[own, fan - 1], 0
            for child in range(fan):
                passed += through[own, child] < place
            rows[sample] = fan * rows[sample] + min(passed, fan - 1)
    return rows


@kernel
def _sums(values: Floats, count: int) -> Floats:
    """The sums of `count` equal stretches of the values."""
    table, sums = values.reshape((count, len(values) // count)), np.empty(count, np.float32)
    for row in range(count):
        total = ZERO
        for column in range(table.shape[1]):
            total += table[row, column]
        sums[row] = total
    return sums


@kernel
def _running_sums(table: Floats) -> Floats:
    through = np.empty(table.shape, np.float32)
    for row in range(len(table)):
        total = ZERO
        for column in range(table.shape[1]):
            total = through[row, column] = total + table[row, column]
    return through


@kernel
def importance_of(priorities: Floats, rows: Ints, correction: np.float32) -> Floats:
    """The weights that undo the bias of the draw. They add up to 1."""
    importance, total = np.empty(len(rows), np.float32), ZERO
    for sample in range(len(rows)):
        priority = priorities[rows[sample]]
        importance[sample] = priority**-correction if priority > ZERO else ZERO
        total += importance[sample]
    for sample in range(len(rows)):
        importance[sample] /= total
    return importance


@kernel
def look_up(held: Any, rows: Ints, strides: Ints) -> Batch:
    """`strides` is [branch, part], and says how far a step in each part of the action moves a branch's choice."""
    states, taken = np.empty((2, len(rows), 2), np.float64), np.empty((len(strides), len(rows)), np.int64)
    reward, discount = np.empty(len(rows), np.float32), np.empty(len(rows), np.float32)
    for sample in range(len(rows)):
        row = rows[sample]
        states[0, sample, 0], states[0, sample, 1] = held.state[row, 0], held.state[row, 2]
        states[1, sample, 0], states[1, sample, 1] = held.later[row, 0], held.later[row, 2]
        reward[sample], discount[sample] = held.reward[row], held.discount[row]
        for branch in range(len(strides)):
            choice = 0
            for part in range(strides.shape[1]):
                choice += strides[branch, part] * held.action[row, part]
            taken[branch, sample] = (choice + 1) * held.mattered[row, branch] - 1
    return Batch(states[0], taken, reward, discount, states[1])


@kernel
def observe(features: Features, states: NDArray[np.float64]) -> Floats:
    """[sample, 2] -> [sample, feature]."""
    (raw, mean, gain, holdings), limit = features, np.float32(FEATURE_LIMIT)
    observation = np.zeros((len(states), len(mean) + holdings), np.float32)
    for sample in range(len(states)):
        row, holding = states[sample, 0], states[sample, 1]
        if not (1 <= row <= len(raw) and 0 <= holding < holdings):
            raise IndexError("a state in DQN's replay lies outside the market")
        before = int(row) - 1
        for feature in range(len(mean)):
            scaled = (raw[before, feature] - mean[feature]) * gain[feature]
            scaled = limit if scaled > limit else scaled
            observation[sample, feature] = -limit if scaled < -limit else scaled
        observation[sample, len(mean) + int(holding)] = ONE
    return observation


@kernel
def reprioritise(priorities: Floats, rows: Ints, errors: Floats, exponent: np.float32) -> None:
    for sample in range(len(rows)):
        error = errors[sample] if errors[sample] < np.inf else ONE
        priorities[rows[sample]] = (error + np.float32(LEAST_ERROR)) ** exponent
