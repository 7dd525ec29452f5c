"""The target and the loss's gradient, without autograd. They mirror `Learner.target` and `Learner.loss`."""

import numpy as np

from foxhunt_lit.models.agents.dqn_cpu.arrays import add_at, places_of, take
from foxhunt_lit.models.agents.dqn_cpu.compiling import ZERO, Floats, Ints, kernel
from foxhunt_lit.models.agents.dqn_cpu.distributions import expected, softmax
from foxhunt_lit.models.agents.dqn_cpu.network import Layout, backward, duel, duel_backward, forward
from foxhunt_lit.models.agents.dqn_cpu.products import multiply, product, transposed

# The places of the figures, in the order of `dqn.MONITORED`. Each is summed over the batch.
LOSS, ERROR, VALUE, SPREAD, AT_EDGES, APART = FIGURES = range(6)


@kernel
def returns(layout: Layout, weights: Floats, support: Floats, observation: Floats) -> tuple[Floats, Floats]:
    """The first branch's chances, [choice x atom, sample], and its Q-values, [choice, sample]."""
    (matrix, bias), choices, atoms = duel(layout, weights), layout.branches[1], len(support)
    chances = product(matrix[: choices * atoms], transposed(forward(layout.layers, weights, observation)[-1]))
    values = np.empty((choices, len(observation)), np.float32)
    for choice in range(choices):
        own = chances[choice * atoms : (choice + 1) * atoms]
        softmax(own, bias[choice])
        for sample, value in enumerate(expected(own, support)):
            values[choice, sample] = value
    return chances, values


@kernel
def best_return(chances: Floats, values: Floats, own: Floats, double: bool, figures: Floats) -> Floats:
    """The target network's `chances` for the best choice: [atom, sample]. `own` are the trained network's values."""
    (choices, samples), judged = values.shape, own if double else values
    atoms = len(chances) // choices
    chosen, spread, apart = np.empty((atoms, samples), np.float32), ZERO, ZERO
    for sample in range(samples):
        best, lowest, highest = 0, own[0, sample], own[0, sample]
        for choice in range(choices):
            best = choice if judged[choice, sample] > judged[best, sample] else best
            lowest, highest = min(lowest, own[choice, sample]), max(highest, own[choice, sample])
            apart += abs(own[choice, sample] - values[choice, sample])
        spread += highest - lowest
        for atom in range(atoms):
            chosen[atom, sample] = chances[best * atoms + atom, sample]
    figures[SPREAD], figures[APART] = spread, apart / choices
    return chosen


@kernel
def loss_gradient(
    layout: Layout,
    weights: Floats,
    support: Floats,
    observation: Floats,
    taken: Ints,
    importance: Floats,
    target: Floats,
    figures: Floats,
) -> tuple[Floats, Floats]:
    """The gradient, and each sample's error. A choice's logits are worked out only for the samples that took it."""
    hidden, (matrix, bias) = forward(layout.layers, weights, observation), duel(layout, weights)
    matrix_slope, bias_slope = np.zeros(matrix.shape, np.float32), np.zeros(bias.shape, np.float32)
    hidden_slope, errors = np.zeros(hidden[-1].shape, np.float32), np.zeros(len(observation), np.float32)
    wanted = expected(target, support)
    for branch in range(len(taken)):
        for choice in range(layout.branches[branch], layout.branches[branch + 1]):
            samples = places_of(choice - layout.branches[branch], taken[branch])
            if not len(samples):
                continue
            own, inputs = slice(choice * len(support), (choice + 1) * len(support)), take(hidden[-1], samples)
            logits = product(matrix[own], transposed(inputs))
            slope, loss = _cross_entropy(logits, bias[choice], samples, target, importance, bias_slope[choice])
            multiply(slope, inputs, matrix_slope[own])
            add_at(hidden_slope, samples, product(slope.T, matrix[own]))
            figures[LOSS] += loss * len(observation)
            if branch == 0:
                for index, value in enumerate(expected(logits, support)):
                    sample = samples[index]
                    errors[sample] = abs(wanted[sample] - value)
                    figures[ERROR] += errors[sample]
                    figures[VALUE] += value
                    figures[AT_EDGES] += target[0, sample] + target[-1, sample]
    gradient = np.zeros(len(weights), np.float32)
    duel_backward(layout, matrix_slope, bias_slope, gradient)
    backward(layout.layers, weights, observation, hidden, hidden_slope, gradient)
    return gradient, errors


@kernel
def _cross_entropy(
    logits: Floats, bias: Floats, samples: Ints, target: Floats, importance: Floats, bias_slope: Floats
) -> tuple[Floats, np.float32]:
    """The slope of some samples' loss in their `logits`, [atom, sample], and that loss. The logits become chances."""
    slope, shares, loss = np.empty(logits.shape, np.float32), np.empty(len(samples), np.float32), ZERO
    for index in range(len(samples)):
        shares[index] = importance[samples[index]]
    for atom in range(len(bias)):
        for index in range(len(samples)):
            wanted = slope[atom, index] = target[atom, samples[index]]
            loss -= shares[index] * wanted * (logits[atom, index] + bias[atom])
    highest, total = softmax(logits, bias)
    for index in range(len(samples)):
        loss += shares[index] * (highest[index] + np.log(total[index]))
    # The slope of a cross-entropy in its logits is the chances less the target.
    for atom in range(len(bias)):
        summed = ZERO
        for index in range(len(samples)):
            own = slope[atom, index] = shares[index] * (logits[atom, index] - slope[atom, index])
            summed += own
        bias_slope[atom] = summed
    return slope, loss
