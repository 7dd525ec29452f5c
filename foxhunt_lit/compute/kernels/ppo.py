"""The gradient of PPO's clipped loss, in two launches.

The first runs the forward and backward passes on tiles of samples, and stores each layer's inputs and errors in scratch
memory. The second multiplies those into the gradient, one tile of weights at a time. No atomic additions are needed, so
a run repeats exactly.

With many wide members, the first launch stops at the outputs' errors, and `recomputed_gradient` does the rest.
"""

from functools import partial
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from foxhunt_lit.compute.kernels import recomputed_gradient
from foxhunt_lit.compute.kernels.launching import launch
from foxhunt_lit.compute.kernels.overlap import overlapping, wait_for_earlier
from foxhunt_lit.compute.kernels.policy import (
    TILE,
    Observations,
    Shape,
    activation_backward,
    choices_of,
    first_layer,
    later_layers,
    later_layers_in_blocks,
    load_first_layer,
    load_later_layers,
    log_softmax,
    matrix,
    observe,
    permuted_units,
    product,
    restore_order,
)

FIGURES = tl.constexpr(6)
# For up to this many members, summing the gradient's squares here saves a launch. With 64 it costs more than it saves.
MOST_SUMMED = 16


class Coefficients(NamedTuple):
    """The coefficients of PPO's loss, each [member, 1]."""

    clip: Tensor
    value_weight: Tensor
    entropy_bonus: Tensor


class Gradient(NamedTuple):
    """The `flat` gradient, [member, size], and any `sums` of its squares in the form that the optimiser takes."""

    flat: Tensor
    sums: Tensor | None
    updates: Tensor

    @staticmethod
    def of(updates: Tensor, shape: Shape) -> "Gradient":
        """`updates` is the optimiser's count, [member, 1], which is copied to the end of `sums`."""
        members, (_, tiles) = len(updates), _tiles_of_weights(shape)
        flat = updates.new_zeros(members, shape.size)
        if recomputed_gradient.is_faster(members, shape, updates.device):
            # The three columns are the actor's sum, the critic's sum and the count.
            return Gradient(flat, updates.new_zeros(members, 3), updates)
        return Gradient(flat, updates.new_zeros(members, 2 * tiles + 1) if members <= MOST_SUMMED else None, updates)


def _tiles_of_weights(shape: Shape) -> tuple[int, int]:
    """The side of the tiles in which one network's gradient is worked out, and their number."""
    side = min(64, shape.padded_width)
    across, *others = (triton.cdiv(each, side) for each in (shape.width, shape.inputs, shape.choices))
    return side, across * (across + sum(others))


class Scratch(NamedTuple):
    """What the first launch leaves for the second, each as [member, unit, sample].

    In `hidden` and `errors`, the unit axis runs over both networks, and within each network over its layers.
    If `hidden` is None, only the outputs' errors are written.
    """

    observation: Tensor
    hidden: Tensor | None
    errors: Tensor


@triton.jit
def _choices_made(experience: tl.tuple, index: tl.tensor, shape: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Which outputs were taken, and which belong to a part of the action that mattered: [sample, output]."""
    taken = tl.zeros((index.shape[0], tl.constexpr(shape.padded_choices)), tl.int1)
    counted = taken
    for part in tl.static_range(tl.constexpr(shape.parts)):
        choice, own = choices_of(part, shape)
        own &= tl.load(experience.mattered + index * shape.parts + part)[:, None]
        taken |= own & (choice == tl.load(experience.action + index * shape.parts + part)[:, None])
        counted |= own
    return taken, counted


@triton.jit
def _policy_error(
    logits: tl.tensor,
    log_prob: tl.tensor,
    advantage: tl.tensor,
    taken: tl.tensor,
    counted: tl.tensor,
    clip: tl.tensor,
    bonus: tl.tensor,
    shape: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """For each sample: the loss's gradient in the logits, the loss, the entropy, the KL and whether it was clipped."""
    log_probs, entropy, entropy_grad = tl.zeros_like(logits), tl.zeros_like(advantage), tl.zeros_like(logits)
    for part in tl.static_range(tl.constexpr(shape.parts)):
        own = choices_of(part, shape)[1]
        log_probs += log_softmax(logits, own)
        probs = tl.where(counted & own, tl.exp(log_probs), 0.0)
        own_entropy = -tl.sum(probs * log_probs, 1)
        entropy += own_entropy
        entropy_grad -= probs * (log_probs + own_entropy[:, None])
    log_ratio = tl.sum(tl.where(taken, log_probs, 0.0), 1) - log_prob
    log_prob_grad = taken.to(tl.float32) - tl.where(counted, tl.exp(log_probs), 0.0)
    ratio = tl.exp(log_ratio)
    clipped = tl.minimum(tl.maximum(ratio, 1 - clip), 1 + clip)
    binds = clipped * advantage < ratio * advantage
    error = -tl.where(binds, 0.0, ratio * advantage)[:, None] * log_prob_grad - bonus * entropy_grad
    loss = -tl.where(binds, clipped, ratio) * advantage
    return error, loss, entropy, ratio - 1 - log_ratio, (ratio != clipped).to(tl.float32)


@triton.jit
def _backward_in_blocks(
    network: tl.tensor,
    outputs: tl.tensor,
    error: tl.tensor,
    hidden: tl.tensor,
    errors: tl.tensor,
    batch: tl.constexpr,
    shape: tl.constexpr,
) -> None:
    """Backpropagates the output's error, and stores each hidden layer's.

    `hidden` and `errors` are pointers: [sample, 1].
    """
    unit, choice = tl.arange(0, shape.padded_width), tl.arange(0, shape.padded_choices)
    # TF32 needs this matrix transposed in shared memory, where wide loads cause bank conflicts. Declaring only a
    # float's 4 bytes of alignment makes Triton load one number at a time.
    middle = tl.multiple_of(network + shape.second, 4)
    # Wait for the other threads, which wrote the hidden layers.
    tl.debug_barrier()
    first = tl.zeros((error.shape[0], unit.shape[0]), tl.float32)
    for start in range(0, shape.padded_width, shape.unit_block):
        some = start + permuted_units(shape.unit_block, shape)
        weights = matrix(network + shape.last, choice[:, None], some[None, :], outputs, shape.width)
        place = (shape.padded_width + some) * batch
        second = activation_backward(tl.load(hidden + place), product(error, weights, None, shape), shape)
        tl.store(errors + place, second)
        some = start + tl.arange(0, shape.unit_block)
        weights = matrix(middle, some[:, None], unit[None, :], shape.width, shape.width)
        first = product(restore_order(second, shape), weights, first, shape)
    tl.store(errors + unit * batch, activation_backward(tl.load(hidden + unit * batch), first, shape))


@triton.jit(do_not_specialize=["rows_are_new"])
def _errors(
    weights: tl.tensor,
    observations: Observations,
    experience: tl.tuple,
    rows: tl.tensor,
    coefficients: Coefficients,
    scratch: Scratch,
    figures: tl.tensor,
    rows_are_new: int,
    real: tl.constexpr,
    batch: tl.constexpr,
    shape: tl.constexpr,
    tile: tl.constexpr,
    overlaps: tl.constexpr,
) -> None:
    """The forward and backward passes. Only the first `real` of the `batch` samples count, and the rest are padding."""
    if rows_are_new:
        wait_for_earlier(overlaps)
    sample, critic = tl.program_id(0) * tile + tl.arange(0, tile), tl.program_id(1)
    member, share = tl.program_id(2).to(tl.int64), tl.where(sample < real, 1.0 / real, 0.0)
    network = weights + member * shape.size + critic * shape.actor_size
    outputs, owner = tl.where(critic == 1, 1, shape.choices), 2 * member + critic
    unit, choice = tl.arange(0, shape.padded_width), tl.arange(0, shape.padded_choices)
    hidden, errors = None, scratch.errors + owner * shape.padded_units * batch + sample[:, None]
    if scratch.hidden is not None:
        hidden = scratch.hidden + owner * 2 * shape.padded_width * batch + sample[:, None]

    # A program's time is mostly spent waiting for memory, so the samples are read while the optimiser's last step is
    # still running. That is safe unless the kernel just before this one wrote `rows`.
    index = tl.load(rows + member * real + tl.minimum(sample, real - 1))
    row, holding = tl.load(experience.observation + 2 * index), tl.load(experience.observation + 2 * index + 1)
    goal = tl.load(tl.where(critic == 1, experience.value_target, experience.advantage) + index)
    log_prob = tl.load(experience.log_prob + index)
    taken, counted = _choices_made(experience, index, shape)
    clip, bonus = tl.load(coefficients.clip + member), tl.load(coefficients.entropy_bonus + member)
    weight = tl.load(coefficients.value_weight + member)
    wait_for_earlier(overlaps)
    if shape.whole_layers:
        layers = load_later_layers(network, outputs, shape)
    first = first_layer(network, load_first_layer(network, shape), observations, member, row, holding, shape)
    if shape.whole_layers:
        first = first.to(tl.bfloat16 if shape.bf16 else tl.float32)
        if hidden is not None:
            tl.store(hidden + unit * batch, first)
        second, output = later_layers(first, layers, shape)
        if hidden is not None:
            tl.store(hidden + (shape.padded_width + unit) * batch, second)
    else:
        output = later_layers_in_blocks(first, network, outputs, hidden, batch, shape)

    figure = tl.arange(0, 8)
    if critic == 1:
        miss = (tl.sum(output, 1) - goal)[:, None]
        error = tl.where(choice[None, :] == 0, 2 * weight * miss, 0.0)
        terms = tl.where(figure == 0, weight, (figure == 2).to(tl.float32))[None, :] * miss * miss
    else:
        error, loss, entropy, divergence, clipped = _policy_error(
            output, log_prob, goal, taken, counted, clip, bonus, shape
        )
        each, terms = (
            (loss - bonus * entropy, loss, 0 * loss, entropy, divergence, clipped),
            tl.zeros((tile, 8), tl.float32),
        )
        for number in tl.static_range(FIGURES):
            terms = tl.where(figure[None, :] == number, each[number][:, None], terms)
    # Each program fills one column of `figures`, [figure, member, program]. Their mean is the batch's figure.
    programs = 2 * tl.num_programs(0)
    figures += (figure * tl.num_programs(2) + member) * programs + 2 * tl.program_id(0) + critic
    tl.store(figures, programs * tl.sum(terms * share[:, None], 0), figure < FIGURES)

    error *= share[:, None]
    tl.store(errors + (2 * shape.padded_width + choice) * batch, error)
    if hidden is not None and shape.whole_layers:
        second_error = activation_backward(second, product(error, layers[2].T, None, shape), shape)
        tl.store(errors + (shape.padded_width + unit) * batch, second_error)
        tl.store(
            errors + unit * batch, activation_backward(first, product(second_error, layers[0].T, None, shape), shape)
        )
    elif hidden is not None:
        _backward_in_blocks(network, outputs, error, hidden, errors, batch, shape)
    if critic == 1:
        for start in range(0, shape.inputs, shape.input_block):
            column = start + tl.arange(0, shape.input_block)
            place = scratch.observation + (member * shape.inputs + column) * batch + sample[:, None]
            tl.store(place, observe(observations, member, row, holding, column, shape), column[None, :] < shape.inputs)


@triton.jit
def _gradient(
    result: Gradient,
    scratch: Scratch,
    batch: tl.constexpr,
    shape: tl.constexpr,
    side: tl.constexpr,
    depth: tl.constexpr,
    overlaps: tl.constexpr,
) -> None:
    """Computes one tile of one layer's weight gradient. The first tile of each row also computes the bias gradient."""
    wait_for_earlier(overlaps)
    number, critic = tl.program_id(0), tl.program_id(1)
    # Members are taken in reverse, since the last ones' scratch memory is still in the cache.
    member = (tl.num_programs(2) - 1 - tl.program_id(2)).to(tl.int64)
    across: tl.constexpr = (shape.width + side - 1) // side
    in_first: tl.constexpr = across * ((shape.inputs + side - 1) // side)
    owner, layer = 2 * member + critic, (number >= in_first).to(tl.int32) + (number >= in_first + across * across)
    number -= tl.where(layer > 0, in_first + (layer - 1) * across * across, 0)
    inputs = tl.where(layer > 0, shape.width, shape.inputs)
    outputs = tl.where(layer < 2, shape.width, tl.where(critic == 1, 1, shape.choices))
    in_a_row = tl.cdiv(inputs, side)
    output, column = number // in_a_row * side + tl.arange(0, side), number % in_a_row * side + tl.arange(0, side)

    errors = scratch.errors + (owner * shape.padded_units + layer * shape.padded_width) * batch
    signals = scratch.observation + member * shape.inputs * batch
    if layer > 0:
        signals = scratch.hidden + (2 * owner + layer - 1) * shape.padded_width * batch
    total, bias = tl.zeros((side, side), tl.float32), tl.zeros((side, 16), tl.float32)
    for start in range(0, batch, depth):
        sample = start + tl.arange(0, depth)
        error = tl.load(errors + output[:, None] * batch + sample, output[:, None] < outputs, 0.0)
        signal = tl.load(signals + column * batch + sample[:, None], column[None, :] < inputs, 0.0)
        total = product(error, signal, total, shape)
        # Summing by a product with ones lets the errors stay in shared memory.
        bias = product(error, tl.full((depth, 16), 1.0, tl.float32), bias, shape)
    squares = tl.sum(total * total, 1)
    gradient = result.flat + member * shape.size + critic * shape.actor_size
    gradient += tl.where(layer == 2, shape.last, layer * shape.second)
    tl.store(gradient + output[:, None] * inputs + column, total, (output[:, None] < outputs) & (column < inputs))
    if number % in_a_row == 0:
        of_bias = tl.sum(bias, 1) / 16
        tl.store(gradient + outputs * inputs + output, of_bias, output < outputs)
        squares += of_bias * of_bias
    if result.sums is not None:
        part, parts = 2 * tl.program_id(0) + critic, 2 * tl.num_programs(0)
        sums = result.sums + member * (parts + 1)
        tl.store(sums + part, tl.sum(squares))
        tl.store(sums + parts, tl.load(result.updates + member), part == 0)


def clipped_gradient(
    gradient: Gradient,
    weights: Tensor,
    observations: Observations,
    experience: tuple[Tensor, ...],
    rows: Tensor,
    coefficients: Coefficients,
    shape: Shape,
) -> Tensor:
    """Fills `gradient`, except its padding. Returns the loss's figures, [figure, member, n].

    Their mean over n is the batch's. `experience` is PPO's rollout data, with a row and a holding in place of
    each observation.
    """
    members, real = rows.shape
    options = overlapping(rows.device)
    (side, tiles), batch = _tiles_of_weights(shape), triton.cdiv(real, TILE) * TILE
    empty = partial(weights.new_empty, members, dtype=torch.bfloat16 if shape.bf16 else torch.float32)
    recomputes = recomputed_gradient.is_faster(members, shape, rows.device)
    hidden = None if recomputes else empty(4 * shape.padded_width, batch)
    scratch = Scratch(empty(shape.inputs, batch), hidden, empty(2 * shape.padded_units, batch))
    figures = gradient.flat.new_empty(FIGURES.value, members, 2 * batch // TILE)
    # A pass's minibatches are views of one tensor, which is written just before the first of them is used.
    rows_are_new = int(rows.storage_offset() == 0)
    given = (weights, observations, experience, rows, coefficients, scratch, figures, rows_are_new)
    launch(_errors, (batch // TILE, 2, members), *given, real, batch, shape, TILE, num_stages=1, **options)
    if recomputes:
        recomputed_gradient.fill_gradient(gradient, weights, scratch.observation, scratch.errors, shape)
    else:
        grid, depth = (tiles, 2, members), 64 if shape.bf16 else 32
        # With no more registers than this, four programs fit on each multiprocessor.
        launch(_gradient, grid, gradient, scratch, batch, shape, side, depth, num_stages=3, maxnreg=128, **options)
    return figures
