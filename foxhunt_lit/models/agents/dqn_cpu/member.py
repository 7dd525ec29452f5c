"""One member's updates, from the draw to the step. It mirrors `PlainUpdates.run`."""

from typing import Any, NamedTuple

import numpy as np

from foxhunt_lit.models.agents.dqn_cpu import batches, optimiser
from foxhunt_lit.models.agents.dqn_cpu.compiling import Floats, Ints
from foxhunt_lit.models.agents.dqn_cpu.distributions import project
from foxhunt_lit.models.agents.dqn_cpu.gradient import best_return, loss_gradient, returns
from foxhunt_lit.models.agents.dqn_cpu.network import Layout, layer


class Numbers(NamedTuple):
    """A member's settings in this iteration."""

    lr: np.float32
    weight_decay: np.float32
    max_grad_norm: np.float32
    pull: np.float32
    target_rate: np.float32
    priority: np.float32
    correction: np.float32


def run_updates(
    layout: Layout,
    strides: Ints,
    double: bool,
    fan: int,
    features: batches.Features,
    held: Any,
    state: Any,
    numbers: Numbers,
    priorities: Floats,
    averaged: Floats,
    support: Floats,
    uniforms: Floats,
    figures: Floats,
    norms: Floats,
) -> None:
    """Makes an update for each of `uniforms`, and fills in its `figures` and the norm of its gradient.

    `held` and `state` are the member's `Transitions` and `AdamState`, as arrays. The first four arguments are the same
    for every member.
    """
    weights = state.weights
    for update in range(len(uniforms)):
        rows = batches.draw(priorities, fan, uniforms[update])
        importance = batches.importance_of(priorities, rows, numbers.correction)
        batch = batches.look_up(held, rows, strides)

        later = batches.observe(features, batch.later)
        own = returns(layout, weights, support, later)[1]
        chances, values = returns(layout, averaged, support, later)
        chances = best_return(chances, values, own, double, figures[update])
        target = project(chances, batch.reward, batch.discount, support)

        now = batches.observe(features, batch.state)
        gradient, errors = loss_gradient(
            layout, weights, support, now, batch.taken, importance, target, figures[update]
        )

        norms[update] = optimiser.adam_step(state, gradient, numbers.lr, numbers.weight_decay, numbers.max_grad_norm)
        optimiser.shrink(layer(weights, layout.layers[0])[0], numbers.pull)
        optimiser.move_towards(averaged, weights, numbers.target_rate)
        batches.reprioritise(priorities, rows, errors, numbers.priority)
