"""The step after the gradient. It mirrors `adam_step` and `Learner.follow_up`."""

from typing import Any

import numpy as np

from foxhunt_lit.compute.adam_state import BETA1, BETA2, DENORMAL_GUARD, EPSILON
from foxhunt_lit.models.agents.dqn_cpu.compiling import ONE, ZERO, Floats, kernel


@kernel
def adam_step(state: Any, gradient: Floats, rate: np.float32, decay: np.float32, max_norm: np.float32) -> np.float32:
    """`state` is an `AdamState` of one member's arrays. Returns the gradient's norm."""
    weights, momentum, variance, updates, healthy = state
    squares = ZERO
    for index in range(len(gradient)):
        squares += gradient[index] * gradient[index]
    norm = np.sqrt(squares)
    healthy[0] = healthy[0] and norm < np.inf
    if not healthy[0]:
        return norm
    updates[0] += ONE
    clipping, kept = min(max_norm / (norm + np.float32(1e-6)), ONE), ONE - rate * decay
    size = np.float32(rate * np.sqrt(1 - BETA2 ** updates[0]) / (1 - BETA1 ** updates[0]))
    for index in range(len(gradient)):
        own = gradient[index] * clipping + np.float32(DENORMAL_GUARD)
        mean = momentum[index] = momentum[index] + np.float32(1 - BETA1) * (own - momentum[index])
        square = variance[index] = variance[index] + np.float32(1 - BETA2) * (own * own - variance[index])
        weights[index] = weights[index] * kept - size * mean / (np.sqrt(square) + np.float32(EPSILON))
    return norm


@kernel
def shrink(matrix: Floats, pull: np.float32) -> None:
    """The root mean square weight of each input, which is a column, falls by `pull`."""
    outputs, inputs = matrix.shape
    for column in range(inputs):
        squares = ZERO
        for row in range(outputs):
            squares += matrix[row, column] * matrix[row, column]
        kept = ONE - pull / np.sqrt(squares / np.float32(outputs) + np.float32(1e-20))
        for row in range(outputs):
            matrix[row, column] *= ZERO if kept < ZERO else kept


@kernel
def move_towards(averaged: Floats, weights: Floats, rate: np.float32) -> None:
    for index in range(len(weights)):
        averaged[index] += rate * (weights[index] - averaged[index])
