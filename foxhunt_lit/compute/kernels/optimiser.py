"""The kernels for `adam_step`, in two launches. The second can also shrink an agent's inputs and move its average."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from foxhunt_lit.compute import adam_state
from foxhunt_lit.compute.adam_state import AdamState
from foxhunt_lit.compute.kernels.launching import launch
from foxhunt_lit.compute.kernels.overlap import overlapping, wait_for_earlier

BETA1, BETA2 = tl.constexpr(adam_state.BETA1), tl.constexpr(adam_state.BETA2)
LOG_BETA1, LOG_BETA2 = tl.constexpr(math.log(adam_state.BETA1)), tl.constexpr(math.log(adam_state.BETA2))
EPSILON, DENORMAL_GUARD = tl.constexpr(adam_state.EPSILON), tl.constexpr(adam_state.DENORMAL_GUARD)
BLOCK = tl.constexpr(1024)
# Each block of `_step` adds up the gradient norm from at most this many partial sums, which saves a launch.
MOST_PARTS = 512


@dataclass(frozen=True)
class FirstLayers:
    """Where the first layers lie in a row of weights that holds `networks` networks, `apart` elements apart."""

    inputs: int
    width: int
    networks: int = 1
    apart: int = 0

    @property
    def padded_width(self) -> int:
        return triton.next_power_of_2(self.width)

    @property
    def columns(self) -> int:
        """The inputs that one Triton program handles."""
        return max(BLOCK.value // self.padded_width, 1)

    @property
    def programs_each(self) -> int:
        return triton.cdiv(self.inputs, self.columns)


class StepSettings(NamedTuple):
    """Each is [member, 1], except the mask `decaying`, which is [size]. All but the first three may be left out."""

    rate: Tensor
    decay: Tensor
    max_norm: Tensor
    decaying: Tensor | None = None
    pull: Tensor | None = None
    """How far the first layers' inputs are shrunk after the step, as in `MLP.shrink_inputs`."""
    averaged: Tensor | None = None
    """A moving average of the weights, [member, size], which then moves `average_rate` of the way to them."""
    average_rate: Tensor | None = None
    rounded: Tensor | None = None
    """A copy of the weights in bf16, [member, size], which is kept up to date."""

    @staticmethod
    def of_an_agent(numbers: Mapping[str, Tensor]) -> "StepSettings":
        return StepSettings(numbers["lr"], numbers["weight_decay"], numbers["max_grad_norm"], pull=numbers["pull"])


@triton.jit
def _squares(
    gradient: tl.tensor, updates: tl.tensor, sums: tl.tensor, size: int, span: int, overlaps: tl.constexpr
) -> None:
    """Writes partial sums of the squared gradient to `sums`, followed by a copy of the update count.

    `_step` reads that copy, since it overwrites the original while other blocks still need it.
    """
    wait_for_earlier(overlaps)
    part, member, parts = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.num_programs(0)
    gradient += member * size
    total = tl.zeros((BLOCK,), tl.float32)
    for first in range(0, span, BLOCK):
        place = tl.multiple_of(part * span + first, BLOCK) + tl.arange(0, BLOCK)
        values = tl.load(gradient + place, place < size, 0.0)
        total += values * values
    sums += member * (parts + 1)
    tl.store(sums + part, tl.sum(total))
    tl.store(sums + parts, tl.load(updates + member), part == 0)


@triton.jit
def _stepped(
    state: AdamState,
    settings: StepSettings,
    gradient: tl.tensor,
    column: tl.tensor,
    real: tl.tensor,
    member: tl.tensor,
    size: int,
    progress: tl.tuple,
) -> tl.tensor:
    """Moves Adam's moments on at some columns, and returns the new weights there."""
    norm, healthy, updates = progress
    place, grad = member * size + column, tl.load(gradient + column, real, 0.0)
    weights = tl.load(state.weights + place, real, 0.0)
    momentum, variance = tl.load(state.momentum + place, real, 0.0), tl.load(state.variance + place, real, 0.0)
    rate, decay = tl.where(healthy, tl.load(settings.rate + member), 0.0), tl.load(settings.decay + member)
    if settings.decaying is not None:
        decay = tl.where(tl.load(settings.decaying + column, real), decay, 0.0)

    clipping = tl.minimum(tl.load(settings.max_norm + member) / (norm + 1e-6), 1.0)
    grad = tl.where(norm < float("inf"), grad * clipping, 0.0) + DENORMAL_GUARD
    momentum += (1 - BETA1) * (grad - momentum)
    variance += (1 - BETA2) * (grad * grad - variance)
    tl.store(state.momentum + place, momentum, real)
    tl.store(state.variance + place, variance, real)
    count = tl.maximum(updates, 1.0)
    stride = rate * tl.sqrt(1 - tl.exp(count * LOG_BETA2)) / (1 - tl.exp(count * LOG_BETA1))
    return weights * (1 - rate * decay) - stride * momentum / (tl.sqrt(variance) + EPSILON)


@triton.jit
def _keep(
    state: AdamState, settings: StepSettings, weights: tl.tensor, place: tl.tensor, real: tl.tensor, member: tl.tensor
) -> None:
    tl.store(state.weights + place, weights, real)
    if settings.rounded is not None:
        tl.store(settings.rounded + place, weights, real)
    if settings.averaged is not None:
        averaged = tl.load(settings.averaged + place, real)
        tl.store(
            settings.averaged + place, averaged + tl.load(settings.average_rate + member) * (weights - averaged), real
        )


@triton.jit(do_not_specialize=["parts"])
def _step(
    state: AdamState,
    settings: StepSettings,
    gradient: tl.tensor,
    sums: tl.tensor,
    norms: tl.tensor,
    size: int,
    parts: int,
    padded_parts: tl.constexpr,
    first: tl.constexpr,
    overlaps: tl.constexpr,
) -> None:
    """The first programs each take whole inputs of a first layer, which they can shrink. The others take the rest."""
    wait_for_earlier(overlaps)
    block, member, part = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.arange(0, padded_parts)
    gradient += member * size
    norm = tl.sqrt(tl.sum(tl.load(sums + member * (parts + 1) + part, part < parts, 0.0)))
    healthy = tl.load(state.healthy + member) & (norm < float("inf"))
    progress = norm, healthy, tl.load(sums + member * (parts + 1) + parts) + healthy.to(tl.float32)

    shrinking: tl.constexpr = first.networks * first.programs_each
    if block >= shrinking:
        column = (block - shrinking) * BLOCK + tl.arange(0, BLOCK)
        real = column < size
        for network in tl.static_range(tl.constexpr(first.networks)):
            real &= (column < network * first.apart) | (column >= network * first.apart + first.inputs * first.width)
        weights = _stepped(state, settings, gradient, column, real, member, size, progress)
        _keep(state, settings, weights, member * size + column, real, member)
    elif settings.pull is not None:
        own = block % first.programs_each * first.columns + tl.arange(0, first.columns)[None, :]
        unit = tl.arange(0, first.padded_width)[:, None]
        cell, inside = block // first.programs_each * first.apart + unit * first.inputs + own, own < first.inputs
        inside &= unit < first.width
        matrix = tl.where(inside, _stepped(state, settings, gradient, cell, inside, member, size, progress), 0.0)
        kept = 1 - tl.load(settings.pull + member) * tl.rsqrt(tl.sum(matrix * matrix, 0) / first.width + 1e-20)
        _keep(state, settings, matrix * tl.maximum(kept, 0.0)[None, :], member * size + cell, inside, member)
    if block == 0:
        tl.store(state.healthy + member, healthy)
        tl.store(state.updates + member, progress[2])
        tl.store(norms + member, norm)


def step(
    state: AdamState,
    gradient: Tensor,
    settings: StepSettings,
    first: FirstLayers | None = None,
    sums: Tensor | None = None,
) -> Tensor:
    """Takes a step and returns the gradient's norm. `first` goes with `settings.pull`.

    A kernel that makes the gradient can save a launch by giving its `sums`, in the form that `_squares` writes.
    """
    (members, size), first = gradient.shape, first or FirstLayers(0, 1, networks=0)
    gradient, options = gradient.contiguous(), overlapping(gradient.device)
    if sums is None:
        span = BLOCK.value * triton.cdiv(size, BLOCK.value * MOST_PARTS)
        sums = gradient.new_empty(members, triton.cdiv(size, span) + 1)
        launch(_squares, (sums.shape[1] - 1, members), gradient, state.updates, sums, size, span, **options)
    parts, norms = sums.shape[1] - 1, gradient.new_empty(members)
    given = state, settings, gradient, sums, norms, size, parts, triton.next_power_of_2(max(parts, MOST_PARTS)), first
    launch(_step, (first.networks * first.programs_each + triton.cdiv(size, BLOCK.value), members), *given, **options)
    return norms


def adam_step(
    state: AdamState, gradient: Tensor, rate: Tensor, decay: Tensor, max_norm: Tensor, decaying: Tensor | None = None
) -> Tensor:
    return step(state, gradient, StepSettings(rate, decay, max_norm, decaying))
