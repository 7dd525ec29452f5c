"""The forward pass of an actor and a critic with two hidden layers. Observations are built inside the kernels."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from foxhunt_lit.compute.kernels.launching import launch
from foxhunt_lit.datamodule import scaling

FEATURE_LIMIT = tl.constexpr(scaling.FEATURE_LIMIT)
# Each part of an action after the first has this many choices.
STYLES = tl.constexpr(3)
# The number of samples that one Triton program handles.
TILE = 64
# In float32, layers up to this wide are held whole.
WHOLE_IN_FLOAT32 = 32


@dataclass(frozen=True)
class Shape:
    """The sizes and options that a kernel is compiled for. A member's weights are the actor's, then the critic's."""

    features: int
    holdings: int
    width: int
    targets: int
    parts: int
    actor_size: int
    size: int
    relu: bool
    bf16: bool
    whole_layers: bool
    """Whether the later layers are held whole. That takes the fewest trips to memory, but in float32 it
    fits only narrow ones.
    """

    @property
    def inputs(self) -> int:
        return self.features + self.holdings

    @property
    def choices(self) -> int:
        return self.targets + STYLES.value * (self.parts - 1)

    @property
    def input_block(self) -> int:
        return min(self.padded_inputs, 32)

    @property
    def whole_first_layer(self) -> bool:
        """Whether the first layer is held whole, as two blocks of inputs. A wider one is read a block at a time."""
        return self.input_block < self.inputs <= 2 * self.input_block

    @property
    def last_block(self) -> int:
        return _padded(self.inputs - self.input_block)

    @property
    def unit_block(self) -> int:
        return min(self.padded_width, 64)

    @property
    def padded_inputs(self) -> int:
        return _padded(self.inputs)

    @property
    def padded_width(self) -> int:
        return _padded(self.width)

    @property
    def padded_choices(self) -> int:
        return _padded(self.choices)

    @property
    def padded_units(self) -> int:
        """The number of units in all three layers, with padding."""
        return 2 * self.padded_width + self.padded_choices

    @property
    def second(self) -> int:
        """The offset of the second layer's matrix within a network's weights."""
        return (self.inputs + 1) * self.width

    @property
    def last(self) -> int:
        return self.second + (self.width + 1) * self.width


def _padded(count: int) -> int:
    return max(triton.next_power_of_2(count), 16)


class Observations(NamedTuple):
    """What observations are built from: the features, [row, feature], and each member's scaler."""

    features: Tensor
    mean: Tensor
    gain: Tensor

    @staticmethod
    def of(features: Tensor, scaler: scaling.Scaler) -> "Observations":
        return Observations(features.contiguous(), scaler.mean.contiguous(), scaler.gain.contiguous())


@triton.jit
def product(left: tl.tensor, right: tl.tensor, total: tl.tensor | None, shape: tl.constexpr) -> tl.tensor:
    if shape.bf16:
        return tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16), total)
    else:  # noqa: RET505 - Triton compiles whatever follows a return
        return tl.dot(left, right, total)


@triton.jit
def matrix(
    start: tl.tensor, output: tl.tensor, column: tl.tensor, outputs: tl.tensor, inputs: tl.constexpr
) -> tl.tensor:
    """Loads a tile of a layer's weights, padded with zeros. The two indices broadcast, which sets its orientation."""
    return tl.load(start + output * inputs + column, (output < outputs) & (column < inputs), 0.0)


@triton.jit
def permuted_units(count: tl.constexpr, shape: tl.constexpr) -> tl.tensor:
    """The permuted order in which to compute a layer's units. `restore_order` undoes it.

    A GPU thread holds columns 2t and 2t + 1 of a matrix product, but must supply columns t and t + 4 to the next
    product in TF32. With the units in this order, it already holds the right ones.
    """
    unit = tl.arange(0, count)
    if not shape.whole_layers:
        unit = unit // 8 * 8 + unit % 2 * 4 + unit % 8 // 2
    return unit


@triton.jit
def restore_order(signal: tl.tensor, shape: tl.constexpr) -> tl.tensor:
    if not shape.whole_layers:
        signal = signal.reshape(signal.shape[0], signal.shape[1] // 8, 4, 2).permute(0, 1, 3, 2).reshape(signal.shape)
    return signal


@triton.jit
def observe(
    observations: Observations,
    member: tl.tensor,
    row: tl.tensor,
    holding: tl.tensor,
    column: tl.tensor,
    shape: tl.constexpr,
) -> tl.tensor:
    """Computes some columns of `MarketEnvironment.observe`: [sample, column]."""
    own, feature = member * shape.features + column, column < shape.features
    raw = tl.load(
        observations.features + (row.to(tl.int64)[:, None] - 1) * shape.features + column, feature[None, :], 0.0
    )
    scaled = (raw - tl.load(observations.mean + own, feature, 0.0)) * tl.load(observations.gain + own, feature, 0.0)
    scaled = tl.minimum(tl.maximum(scaled, -FEATURE_LIMIT), FEATURE_LIMIT)
    return tl.where(column[None, :] == shape.features + holding[:, None], 1.0, scaled)


@triton.jit
def activate(signal: tl.tensor, shape: tl.constexpr) -> tl.tensor:
    # Unlike `tl.maximum`, this ReLU passes NaN on, so that the optimiser's check for non-finite gradients sees it.
    return tl.where(signal < 0, 0.0, signal) if shape.relu else 2 * tl.sigmoid(2 * signal) - 1


@triton.jit
def activation_backward(activation: tl.tensor, error: tl.tensor, shape: tl.constexpr) -> tl.tensor:
    if shape.relu:
        error = tl.where(activation > 0, error, 0.0)
    else:
        error *= 1 - activation.to(tl.float32) * activation.to(tl.float32)
    return error


@triton.jit
def load_first_layer(network: tl.tensor, shape: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The first layer's bias and, if the layer is held whole, its two blocks of weights, each [input, unit]."""
    unit = permuted_units(shape.padded_width, shape)
    bias = tl.load(network + shape.second - shape.width + unit, unit < shape.width, 0.0)
    if shape.whole_first_layer:
        leading, last = tl.arange(0, shape.input_block), shape.input_block + tl.arange(0, shape.last_block)
        return (
            bias,
            matrix(network, unit[None, :], leading[:, None], shape.width, shape.inputs),
            matrix(network, unit[None, :], last[:, None], shape.width, shape.inputs),
        )
    else:  # noqa: RET505 - Triton compiles whatever follows a return
        return (bias,)


@triton.jit
def first_layer(
    network: tl.tensor,
    layer: tl.tuple,
    observations: Observations,
    member: tl.tensor,
    row: tl.tensor,
    holding: tl.tensor,
    shape: tl.constexpr,
) -> tl.tensor:
    """The first hidden layer, [sample, unit], with its units in the order of `permuted_units`.

    `layer` is what `load_first_layer` gave.
    """
    unit = permuted_units(shape.padded_width, shape)
    first = tl.zeros((row.shape[0], unit.shape[0]), tl.float32)
    if shape.whole_first_layer:
        leading, last = tl.arange(0, shape.input_block), shape.input_block + tl.arange(0, shape.last_block)
        first = product(observe(observations, member, row, holding, leading, shape), layer[1], first, shape)
        if shape.features > shape.input_block:
            rest = observe(observations, member, row, holding, last, shape)
        else:
            rest = (last[None, :] == shape.features + holding[:, None]).to(tl.float32)
        first = product(rest, layer[2], first, shape)
    else:
        for start in range(0, shape.inputs, shape.input_block):
            column = start + tl.arange(0, shape.input_block)
            weights = matrix(network, unit[None, :], column[:, None], shape.width, shape.inputs)
            first = product(observe(observations, member, row, holding, column, shape), weights, first, shape)
    return activate(first + layer[0], shape)


@triton.jit
def load_later_layers(network: tl.tensor, outputs: tl.tensor, shape: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The matrix, [input, output], and the bias of the second layer, and then those of the last."""
    unit, choice = tl.arange(0, shape.padded_width), tl.arange(0, shape.padded_choices)
    return (
        matrix(network + shape.second, unit[None, :], unit[:, None], shape.width, shape.width),
        tl.load(network + shape.last - shape.width + unit, unit < shape.width, 0.0),
        matrix(network + shape.last, choice[None, :], unit[:, None], outputs, shape.width),
        tl.load(network + shape.last + outputs * shape.width + choice, choice < outputs, 0.0),
    )


@triton.jit
def later_layers(first: tl.tensor, layers: tl.tuple, shape: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The second hidden layer and the outputs, from what `load_later_layers` gave."""
    second = activate(product(first, layers[0], None, shape) + layers[1], shape).to(first.dtype)
    return second, product(second, layers[2], None, shape) + layers[3]


@triton.jit
def forward(
    network: tl.tensor,
    outputs: tl.tensor,
    observations: Observations,
    member: tl.tensor,
    row: tl.tensor,
    holding: tl.tensor,
    shape: tl.constexpr,
) -> tl.tensor:
    """One network's outputs: [sample, output]."""
    first = first_layer(network, load_first_layer(network, shape), observations, member, row, holding, shape)
    if shape.whole_layers:
        output = later_layers(first, load_later_layers(network, outputs, shape), shape)[1]
    else:
        output = later_layers_in_blocks(first, network, outputs, None, 0, shape)
    return output


@triton.jit
def later_layers_in_blocks(
    first: tl.tensor,
    network: tl.tensor,
    outputs: tl.tensor,
    kept: tl.tensor | None,
    batch: tl.constexpr,
    shape: tl.constexpr,
) -> tl.tensor:
    """The outputs. If `kept`, [sample, 1], is given, both hidden layers are stored there, each as [unit, batch]."""
    if kept is not None:
        tl.store(kept + permuted_units(shape.padded_width, shape) * batch, first)
    first, unit, choice = (
        restore_order(first, shape),
        tl.arange(0, shape.padded_width),
        tl.arange(0, shape.padded_choices),
    )
    output = tl.zeros((first.shape[0], choice.shape[0]), tl.float32)
    for start in range(0, shape.padded_width, shape.unit_block):
        some = start + permuted_units(shape.unit_block, shape)
        weights = matrix(network + shape.second, some[None, :], unit[:, None], shape.width, shape.width)
        bias = tl.load(network + shape.last - shape.width + some, some < shape.width, 0.0)
        second = activate(product(first, weights, None, shape) + bias, shape)
        if kept is not None:
            tl.store(kept + (shape.padded_width + some) * batch, second)
        second, some = restore_order(second, shape), start + tl.arange(0, shape.unit_block)
        weights = matrix(network + shape.last, choice[None, :], some[:, None], outputs, shape.width)
        output = product(second, weights, output, shape)
    return output + tl.load(network + shape.last + outputs * shape.width + choice, choice < outputs, 0.0)


@triton.jit
def choices_of(part: tl.constexpr, shape: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Each output's index within one part of the action, and whether it belongs to that part: [1, choice]."""
    index, count = tl.arange(0, shape.padded_choices)[None, :], shape.targets
    if part > 0:
        index, count = index - shape.targets - STYLES * (part - 1), STYLES
    return index, (index >= 0) & (index < count)


@triton.jit
def log_softmax(logits: tl.tensor, own: tl.tensor) -> tl.tensor:
    """The log-softmax over the outputs marked `own`. The other outputs are set to zero."""
    logits = tl.where(own, logits, -float("inf"))
    logits -= tl.max(logits, 1)[:, None]
    return tl.where(own, logits - tl.log(tl.sum(tl.exp(logits), 1))[:, None], 0.0)


@triton.jit
def best_choice(scores: tl.tensor, part: tl.constexpr, shape: tl.constexpr) -> tl.tensor:
    index, own = choices_of(part, shape)
    scores = tl.where(own, scores, -float("inf"))
    # A member with non-finite scores has no best choice, but must still return a valid index.
    best = own & ~(scores < tl.max(scores, 1)[:, None])
    return tl.min(tl.where(best, index, shape.choices), 1)


@triton.jit
def _plan(
    weights: tl.tensor,
    observations: Observations,
    rows: tl.tensor,
    actions: tl.tensor,
    count: int,
    shape: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    sample, member = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile), tl.program_id(1).to(tl.int64)
    bar, holding = member * count + sample // shape.holdings, (sample % shape.holdings).to(tl.int32)
    real = sample // shape.holdings < count
    row = tl.load(rows + bar, real, 1)
    logits = forward(weights + member * shape.size, shape.choices, observations, member, row, holding, shape)
    for part in tl.static_range(tl.constexpr(shape.parts)):
        tl.store(
            actions + (bar * shape.holdings + holding) * shape.parts + part, best_choice(logits, part, shape), real
        )


def plan(weights: Tensor, observations: Observations, rows: Tensor, shape: Shape) -> Tensor:
    """The likeliest action at each row, for each possible holding: [member, ...] -> [member, ..., holding, part]."""
    actions, count = rows.new_empty(*rows.shape, shape.holdings, shape.parts, dtype=torch.int8), rows[0].numel()
    grid = triton.cdiv(count * shape.holdings, TILE), len(rows)
    launch(_plan, grid, weights, observations, rows.contiguous(), actions, count, shape, TILE, num_stages=1)
    return actions


@triton.jit
def _values(
    weights: tl.tensor,
    observations: Observations,
    seen: tl.tensor,
    result: tl.tensor,
    samples: tl.constexpr,
    shape: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    sample, member = tl.program_id(0) * tile + tl.arange(0, tile), tl.program_id(1).to(tl.int64)
    place, real = member * samples + sample, sample < samples
    row, holding = tl.load(seen + 2 * place, real, 1), tl.load(seen + 2 * place + 1, real, 0)
    outputs = forward(weights + member * shape.size + shape.actor_size, 1, observations, member, row, holding, shape)
    tl.store(result + place, tl.sum(outputs, 1), real)


def values(weights: Tensor, observations: Observations, seen: Tensor, shape: Shape) -> Tensor:
    """The critic's value for each pair of row and holding: [member, sample, 2] -> [member, sample]."""
    members, samples, _ = seen.shape
    result = torch.empty(members, samples, device=weights.device)
    grid = triton.cdiv(samples, TILE), members
    launch(_values, grid, weights, observations, seen, result, samples, shape, TILE, num_stages=1)
    return result
