"""The gradient of many members' actors and critics, from their observations and their outputs' errors alone.

Storing every hidden layer and its errors costs more than computing them again. So one Triton program takes a whole
network: it keeps the weights in shared memory and their gradient in registers, and goes through the batch in tiles.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from foxhunt_lit.compute.kernels.launching import launch
from foxhunt_lit.compute.kernels.policy import Shape, activate, activation_backward, matrix, product

# A program takes up a whole multiprocessor. With a smaller share of them at work, storing the layers is faster.
LEAST_OCCUPANCY = 0.6


def is_faster(members: int, shape: Shape, device: torch.device) -> bool:
    """Whether a network fits a multiprocessor, and is large and numerous enough for this kernel to be the faster."""
    fits = shape.padded_width == 128 and shape.padded_inputs <= 64 and shape.padded_choices == 16
    # Only compute capability 9 is known to have the shared memory, and to multiply matrices straight from it.
    if not fits or device.type != "cuda" or (card := torch.cuda.get_device_properties(device)).major != 9:
        return False
    programs, at_once = 2 * members, card.multi_processor_count
    return bool(programs >= LEAST_OCCUPANCY * at_once * triton.cdiv(programs, at_once))


@triton.jit
def _store_layer(
    start: tl.tensor, of_matrix: tl.tensor, of_bias: tl.tensor, outputs: tl.tensor, inputs: tl.constexpr
) -> tl.tensor:
    """Stores a layer's gradient without its padding, and returns the sum of its squares."""
    output, column = tl.arange(0, of_matrix.shape[0]), tl.arange(0, of_matrix.shape[1])
    tl.store(start + output[:, None] * inputs + column, of_matrix, (output[:, None] < outputs) & (column < inputs))
    tl.store(start + outputs * inputs + output, of_bias, output < outputs)
    return tl.sum(tl.sum(of_matrix * of_matrix, 1) + of_bias * of_bias)


@triton.jit
def _recomputed_gradient(
    result: tl.tuple,
    weights: tl.tensor,
    observations: tl.tensor,
    errors: tl.tensor,
    batch: tl.constexpr,
    shape: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Signals are [unit, sample] here, so that each warp holds its own units' rows of every matrix."""
    critic, member = tl.program_id(0), tl.program_id(1).to(tl.int64)
    offset, outputs = member * shape.size + critic * shape.actor_size, tl.where(critic == 1, 1, shape.choices)
    column, unit = tl.arange(0, shape.padded_inputs), tl.arange(0, shape.padded_width)
    choice, network = tl.arange(0, shape.padded_choices), weights + offset
    first_matrix = matrix(network, unit[:, None], column[None, :], shape.width, shape.inputs)
    first_bias = tl.load(network + shape.second - shape.width + unit, unit < shape.width, 0.0).to(tl.float32)
    second_matrix = matrix(network + shape.second, unit[:, None], unit[None, :], shape.width, shape.width)
    second_bias = tl.load(network + shape.last - shape.width + unit, unit < shape.width, 0.0).to(tl.float32)
    last_matrix = matrix(network + shape.last, choice[None, :], unit[:, None], outputs, shape.width)
    observations += (member * shape.inputs + column[:, None]) * batch
    errors += ((2 * member + critic) * shape.padded_units + 2 * shape.padded_width + choice[:, None]) * batch

    of_first, of_second = tl.zeros(first_matrix.shape, tl.float32), tl.zeros(second_matrix.shape, tl.float32)
    of_last, of_second_bias = tl.zeros(last_matrix.shape, tl.float32), tl.zeros_like(second_bias)
    for start in range(0, batch, tile):
        sample = start + tl.arange(0, tile)
        observation = tl.load(observations + sample, column[:, None] < shape.inputs, 0.0)
        error = tl.load(errors + sample)
        first = activate(product(first_matrix, observation, None, shape) + first_bias[:, None], shape).to(error.dtype)
        second = activate(product(second_matrix, first, None, shape) + second_bias[:, None], shape).to(error.dtype)

        of_last = product(second, error.T, of_last, shape)
        second_error = activation_backward(second, product(last_matrix, error, None, shape), shape)
        of_second_bias += tl.sum(second_error, 1)
        of_second = product(second_error, first.T, of_second, shape)
        first_error = activation_backward(first, product(second_matrix.T, second_error, None, shape), shape)
        of_first = product(first_error, observation.T, of_first, shape)

    # The loop above has no registers to spare for this sum.
    of_last_bias = tl.zeros((choice.shape[0], 512), tl.float32)
    for start in range(0, batch, 512):
        some = start + tl.arange(0, 512)
        of_last_bias += tl.load(errors + some, some < batch, 0.0)
    # Exactly one of a sample's holding inputs is 1, so together they act as the bias does.
    of_first_bias = tl.sum(tl.where(column[None, :] >= shape.features, of_first, 0.0), 1)
    gradient = result.flat + offset
    squares = _store_layer(gradient, of_first, of_first_bias, shape.width, shape.inputs)
    squares += _store_layer(gradient + shape.second, of_second, of_second_bias, shape.width, shape.width)
    squares += _store_layer(gradient + shape.last, of_last.T, tl.sum(of_last_bias, 1), outputs, shape.width)
    tl.store(result.sums + 3 * member + critic, squares)
    tl.store(result.sums + 3 * member + 2, tl.load(result.updates + member), critic == 0)


def fill_gradient(
    gradient: tuple[Tensor | None, ...], weights: Tensor, observations: Tensor, errors: Tensor, shape: Shape
) -> None:
    """Fills a `ppo.Gradient` that has one sum of squares for each network, from those parts of a `ppo.Scratch`."""
    members, _, batch = observations.shape
    # In float32 the second layer's matrix is held twice, once transposed, which leaves room only for smaller tiles.
    given = gradient, weights, observations, errors, batch, shape, 64 if shape.bf16 else 32
    launch(_recomputed_gradient, (2, members), *given, num_warps=8, num_stages=2)
