"""The network's passes. They mirror `QNetwork.logits` and its gradient."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from foxhunt_lit.models.agents.dqn_cpu.compiling import ZERO, Floats, Ints, kernel
from foxhunt_lit.models.agents.dqn_cpu.products import multiply, product, transposed
from foxhunt_lit.models.agents.qnetwork import QNetwork


class Layout(NamedTuple):
    """A `QNetwork` as numbers, so that one compiled kernel serves networks of every shape."""

    layers: Ints
    """Each layer's start in a row of weights, its outputs and its inputs: [layer, 3]. The last is the head."""
    branches: Ints
    """Each branch's first choice, and then the number of choices."""
    dueling: Floats
    """Each choice's logits as a weighted sum of the head's outputs: [choice, output]."""


def layout_of(network: QNetwork) -> Layout:
    starts = [0, *accumulate(network.trunk.pieces)][:-2:2]
    widths = [*network.trunk.widths, network.head.widths[-1]]
    layers = np.array([*zip([*starts, network.trunk.size], widths[1:], widths[:-1], strict=True)])
    dueling = network.duel(torch.eye(network.dueling + sum(network.branches)).view(1, -1), first_branch=False)[0]
    return Layout(layers, np.cumsum([0, *network.branches]), dueling.numpy())


@kernel
def layer(weights: Floats, place: Ints) -> tuple[Floats, Floats]:
    """Views of the matrix, [output, input], and of the bias of the layer that one row of `Layout.layers` places."""
    start, outputs, inputs = place[0], place[1], place[2]
    stop = start + outputs * inputs
    return weights[start:stop].reshape((outputs, inputs)), weights[stop : stop + outputs]


@kernel
def forward(layers: Ints, weights: Floats, observation: Floats) -> Floats:
    """Each hidden layer's output: [sample, feature] -> [layer, sample, unit]."""
    hidden = np.empty((len(layers) - 1, len(observation), layers[0, 1]), np.float32)
    for index in range(len(hidden)):
        matrix, bias = layer(weights, layers[index])
        signal = hidden[index]
        multiply(hidden[index - 1] if index else observation, transposed(matrix), signal)
        for sample in range(len(signal)):
            for unit in range(len(bias)):
                total = signal[sample, unit] + bias[unit]
                signal[sample, unit] = ZERO if total < ZERO else total
    return hidden


@kernel
def backward(
    layers: Ints, weights: Floats, observation: Floats, hidden: Floats, slope: Floats, gradient: Floats
) -> None:
    """Fills in the hidden layers' `gradient`, from the loss's `slope` in the last one's output, [sample, unit]."""
    for index in range(len(hidden) - 1, -1, -1):
        matrix_gradient, bias_gradient = layer(gradient, layers[index])
        for sample in range(len(slope)):
            for unit in range(len(bias_gradient)):
                own = slope[sample, unit] = slope[sample, unit] * np.float32(hidden[index, sample, unit] > ZERO)
                bias_gradient[unit] += own
        multiply(slope.T, hidden[index - 1] if index else observation, matrix_gradient)
        if index:
            slope = product(slope, layer(weights, layers[index])[0])


@kernel
def duel(layout: Layout, weights: Floats) -> tuple[Floats, Floats]:
    """The matrix, [choice x atom, unit], and the bias, [choice, atom], that give each choice its logits."""
    matrix, bias = _head(layout, weights)
    bias = product(layout.dueling, bias)
    return product(layout.dueling, matrix).reshape((bias.size, layout.layers[-1, 2])), bias


@kernel
def duel_backward(layout: Layout, matrix_slope: Floats, bias_slope: Floats, gradient: Floats) -> None:
    """Fills in the head's `gradient`, from the loss's slopes in what `duel` returned."""
    matrix_gradient, bias_gradient = _head(layout, gradient)
    multiply(layout.dueling.T, matrix_slope.reshape((len(bias_slope), matrix_gradient.shape[1])), matrix_gradient)
    multiply(layout.dueling.T, bias_slope, bias_gradient)


@kernel
def _head(layout: Layout, weights: Floats) -> tuple[Floats, Floats]:
    """Views of the head's matrix, [output, atom x unit], and of its bias, [output, atom]."""
    (matrix, bias), outputs = layer(weights, layout.layers[-1]), layout.dueling.shape[1]
    return matrix.reshape((outputs, matrix.size // outputs)), bias.reshape((outputs, bias.size // outputs))
