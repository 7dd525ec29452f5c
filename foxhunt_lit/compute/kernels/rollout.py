"""A whole rollout of a categorical policy in the market, and its advantages, in one launch each."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from foxhunt_lit.compute.kernels.launching import launch
from foxhunt_lit.compute.kernels.policy import (
    STYLES,
    TILE,
    Observations,
    Shape,
    best_choice,
    choices_of,
    first_layer,
    later_layers,
    later_layers_in_blocks,
    load_first_layer,
    load_later_layers,
    log_softmax,
)


class MarketTables(NamedTuple):
    """The tensors that `MarketEnvironment.step` looks up, under the same names."""

    holdings: Tensor
    gains: Tensor
    growth: Tensor
    earns: Tensor
    closing: Tensor | None
    close_out: Tensor


class Steps(NamedTuple):
    """A rollout, as [member, time x env, ...]. `seen` and `reached` are the row and holding before and after a step."""

    seen: Tensor
    reached: Tensor
    action: Tensor
    mattered: Tensor
    log_prob: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor


@triton.jit
def _fields(state: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    row, end, holding = tl.load(state).to(tl.int32), tl.load(state + 1).to(tl.int32), tl.load(state + 2).to(tl.int32)
    return row, end, holding, tl.load(state + 3)


@triton.jit
def _settle(
    tables: MarketTables,
    row: tl.tensor,
    held: tl.tensor,
    exposure: tl.tensor,
    target: tl.tensor,
    style: tl.tensor,
    styles: tl.constexpr,
    compounds: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Mirrors `MarketEnvironment._trade` and then `settle`. Returns the holding, the net return and the exposure."""
    wanted, before, bar = tl.load(tables.holdings + target), tl.load(tables.holdings + held), row.to(tl.int64)
    gain = tl.load(tables.gains + (2 * bar + (wanted > before)) * styles + style)
    filled = gain == gain
    side = tl.where(filled, (wanted > before).to(tl.float64) - (wanted < before).to(tl.float64), 0.0)
    traded = tl.maximum(side * (wanted - exposure), 0.0)
    net = exposure * tl.load(tables.earns + 2 * bar + (exposure > 0)) + traded * tl.where(filled, gain, 0.0)
    after = (exposure + side * traded) * tl.load(tables.growth + bar)
    if compounds:
        after /= tl.where(net > -1, 1 + net, 1.0)
    return tl.where(filled, target, held), tl.maximum(net, -1.0), after


@triton.jit
def _roll_out(
    weights: tl.tensor,
    observations: Observations,
    tables: MarketTables,
    state: tl.tensor,
    gumbels: tl.tensor,
    starts: tl.tensor,
    steps: Steps,
    length: tl.constexpr,
    envs: tl.constexpr,
    compounds: tl.constexpr,
    shape: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    env, member, members = tl.program_id(0) * tile + tl.arange(0, tile), tl.program_id(1), tl.num_programs(1)
    real, env, member = env < envs, tl.minimum(env, envs - 1), member.to(tl.int64)
    choice = tl.arange(0, shape.padded_choices)[None, :]
    state += 4 * (member * envs + env)
    row, end, held, exposure = _fields(state)
    weights += member * shape.size
    layer = load_first_layer(weights, shape)
    if shape.whole_layers:
        layers = load_later_layers(weights, shape.choices, shape)
    for time in range(length):
        draw, place = time * members + member, (member * length + time) * envs + env
        gumbel = tl.load(gumbels + (draw * shape.choices + choice) * envs + env[:, None], choice < shape.choices, 0.0)
        new_row, new_end, new_held, new_exposure = _fields(starts + 4 * (draw * envs + env))
        closing = tl.zeros_like(real)
        if tables.closing is not None:
            closing = tl.load(tables.closing + row)
        # The network reads these back from memory. Otherwise Triton would keep the whole account in each of the
        # layouts that the network uses, and run out of registers.
        tl.store(steps.seen + 2 * place, row, real)
        tl.store(steps.seen + 2 * place + 1, held, real)
        tl.debug_barrier()
        seen = tl.load(steps.seen + 2 * place), tl.load(steps.seen + 2 * place + 1)
        first = first_layer(weights, layer, observations, member, seen[0], seen[1], shape)
        if shape.whole_layers:
            logits = later_layers(first, layers, shape)[1]
        else:
            logits = later_layers_in_blocks(first, weights, shape.choices, None, 0, shape)

        target, style, ordered, log_prob = held, tl.zeros_like(held), real, tl.zeros((tile,), tl.float32)
        for part in tl.static_range(tl.constexpr(shape.parts)):
            index, own = choices_of(part, shape)
            chosen, mattered = best_choice(logits + gumbel, part, shape), ordered
            log_prob += tl.where(
                mattered, tl.sum(tl.where(index == chosen[:, None], log_softmax(logits, own), 0.0), 1), 0.0
            )
            tl.store(steps.action + place * shape.parts + part, chosen, real)
            tl.store(steps.mattered + place * shape.parts + part, mattered, real)
            sent = tl.where(closing, tl.load(tables.close_out + part).to(tl.int32), chosen)
            if part == 0:
                target, ordered = sent, (chosen != held) & ~closing
            else:
                style = style * STYLES + sent
        styles: tl.constexpr = STYLES * STYLES if shape.parts > 1 else 1
        holding, net, exposure = _settle(tables, row, held, exposure, target, style, styles, compounds)

        terminated, truncated = net <= -1, row + 1 >= end
        tl.store(steps.reached + 2 * place, row + 1, real)
        tl.store(steps.reached + 2 * place + 1, holding, real)
        tl.store(steps.log_prob + place, log_prob, real)
        tl.store(steps.reward + place, net, real)
        tl.store(steps.terminated + place, terminated, real)
        tl.store(steps.truncated + place, truncated, real)
        ended = terminated | truncated
        row, end = tl.where(ended, new_row, row + 1), tl.where(ended, new_end, end)
        held, exposure = tl.where(ended, new_held, holding), tl.where(ended, new_exposure, exposure)
    tl.store(state, row, real)
    tl.store(state + 1, end, real)
    tl.store(state + 2, held, real)
    tl.store(state + 3, exposure, real)


def roll_out(
    weights: Tensor,
    observations: Observations,
    tables: MarketTables,
    state: Tensor,
    gumbels: Tensor,
    starts: Tensor,
    compounds: bool,
    shape: Shape,
) -> Steps:
    """Collects a rollout, and advances `state` in place.

    `gumbels` is the sampling noise, [time, member, choice, env]. `starts` holds the states that environments are reset
    to, [time, member, env, field].
    """
    length, members, envs, _ = starts.shape

    def empty(dtype: torch.dtype, *rest: int) -> Tensor:
        return torch.empty(members, length * envs, *rest, dtype=dtype, device=state.device)

    steps = Steps(
        seen=empty(torch.int32, 2),
        reached=empty(torch.int32, 2),
        action=empty(torch.int8, shape.parts),
        mattered=empty(torch.bool, shape.parts),
        log_prob=empty(torch.float32),
        reward=empty(torch.float64),
        terminated=empty(torch.bool),
        truncated=empty(torch.bool),
    )
    given = (weights, observations, tables, state, gumbels, starts, steps, length, envs, compounds, shape, TILE)
    launch(_roll_out, (triton.cdiv(envs, TILE), members), *given, num_stages=1)
    return steps


@triton.jit
def _carry_back(
    advantage: tl.tensor, carried: tl.tensor, length: tl.constexpr, envs: tl.constexpr, tile: tl.constexpr
) -> None:
    env, member = tl.program_id(0) * tile + tl.arange(0, tile), tl.program_id(1).to(tl.int64)
    later = tl.zeros((tile,), tl.float32)
    for back in range(length):
        place = (member * length + length - 1 - back) * envs + env
        later = tl.load(advantage + place, env < envs) + tl.load(carried + place, env < envs) * later
        tl.store(advantage + place, later, env < envs)


def carry_back(advantage: Tensor, carried: Tensor) -> None:
    members, length, envs = advantage.shape
    launch(_carry_back, (triton.cdiv(envs, 32), members), advantage, carried, length, envs, 32, num_warps=1)
