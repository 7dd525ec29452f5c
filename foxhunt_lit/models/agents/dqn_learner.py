"""DQN's steps in plain PyTorch: acting, the target, the loss and the update."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from foxhunt_lit.compute.adam_state import AdamState
from foxhunt_lit.compute.optimiser import adam_step
from foxhunt_lit.market.protocol import Environment, Step
from foxhunt_lit.models.agents import exploring, replay
from foxhunt_lit.models.agents.qnetwork import QNetwork, expected, project
from foxhunt_lit.models.agents.replay import Replay, Transitions

# Beyond this, an error pulls no harder. It is wide, since it is the mean return that pays.
OUTLIER = 4.0


@dataclass(frozen=True)
class Learner:
    """The fixed choices of a DQN, and its steps as plain functions of tensors."""

    network: QNetwork
    sizes: tuple[int, ...]
    flat: bool
    double: bool

    def explore(
        self,
        environment: Environment,
        weights: Tensor,
        support: Tensor,
        state: Tensor,
        bonus: Tensor,
        exploration: "ExplorationNoise",
    ) -> tuple[Tensor, Tensor, Step]:
        """One step in every environment: the next state, the action, and what it led to."""
        values = expected(self.network.logits(weights, environment.observe(state)), support)
        action = torch.where(
            exploration.is_random, exploration.action, exploring.best_action(values, self.sizes, self.flat, bonus)
        )
        step = environment.step(state, action)
        # A flat head has an output for every way of not trading, and they should all learn alike.
        action = torch.where(step.mattered, action, exploration.action)
        return torch.where((step.terminated | step.truncated)[..., None], exploration.start, step.state), action, step

    def target(
        self, online: Tensor, averaged: Tensor, support: Tensor, later: Tensor, batch: Transitions
    ) -> tuple[Tensor, Tensor]:
        """The return to learn, [member, atom, sample], and how far the two networks are apart.

        It is the first branch's: the others are trained only on trades, so they do not value standing still.
        """
        logits = self.network.logits(averaged, later, first_branch=True)
        values = expected(logits, support)
        own = expected(self.network.logits(online, later, first_branch=True), support)
        best = (own if self.double else values).max(1, keepdim=True).indices
        chosen = logits.gather(1, best[:, :, None].expand(-1, -1, logits.shape[2], -1))[:, 0].float()
        apart = (own - values).abs().mean(1)
        reward, discount = batch.reward[:, None], batch.discount[:, None]
        spread = own.amax(1) - own.amin(1)
        if self.network.atoms == 1:
            return reward + discount * chosen, torch.stack([spread, apart])
        return project(chosen.softmax(1), reward + discount * support, support), torch.stack([spread, apart])

    def prepare(
        self,
        environment: Environment,
        held: Transitions,
        priorities: Tensor,
        online: Tensor,
        averaged: Tensor,
        numbers: Mapping[str, Tensor],
        uniform: Tensor,
        normal: Tensor,
    ) -> "TDBatch":
        """Draws a batch, and works out all that needs no gradient."""
        rows, importance = replay.draw(priorities, uniform, numbers["correction"])
        batch, network = held.at(rows), self.network
        online, averaged = network.perturbed(online, normal[:, 1]), network.perturbed(averaged, normal[:, 2])
        target, figures = self.target(online, averaged, numbers["atoms"], environment.observe(batch.later), batch)
        outputs = exploring.outputs_of(batch.action, self.sizes, self.flat)
        shares = importance[:, None] * batch.mattered.mT[:, : outputs.shape[1]]
        return TDBatch(rows, environment.observe(batch.state), outputs, shares, target, figures)

    def loss(
        self, weights: Tensor, support: Tensor, normal: Tensor, td_batch: "TDBatch"
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Summed over members; each sample's error; and the figures to monitor, [figure, member]."""
        logits = self.network.logits(self.network.perturbed(weights, normal[:, 0]), td_batch.observation)
        taken = logits.gather(1, td_batch.outputs[:, :, None].expand(-1, -1, logits.shape[2], -1)).float()
        if self.network.atoms == 1:
            losses = functional.huber_loss(
                taken[:, :, 0], td_batch.target.expand_as(taken[:, :, 0]), reduction="none", delta=OUTLIER
            )
            value, wanted = taken[:, 0, 0].detach(), td_batch.target[:, 0]
            at_edges = (value.abs() > support[:, 0].abs()).float()
        else:
            log_chances = taken.log_softmax(2)
            losses, chances = -(td_batch.target[:, None] * log_chances).sum(2), log_chances[:, 0].detach().exp()
            value, wanted = (chances * support).sum(1), (td_batch.target * support).sum(1)
            at_edges = td_batch.target[:, 0] + td_batch.target[:, -1]
        loss, error = (losses * td_batch.shares).sum(1), (wanted - value).abs()
        figures = torch.stack([loss.detach(), error, value, td_batch.figures[0], at_edges, td_batch.figures[1]])
        return loss.mean(1).sum(), error, figures.mean(-1)

    def follow_up(self, weights: Tensor, averaged: Tensor, numbers: Mapping[str, Tensor]) -> None:
        self.network.trunk.shrink_inputs(weights, numbers["pull"])
        averaged.lerp_(weights, numbers["target_rate"])


class ExplorationNoise(NamedTuple):
    """The random numbers of one step: which parts of the action are random, their choices, and a new start."""

    is_random: Tensor
    action: Tensor
    start: Tensor


class TDBatch(NamedTuple):
    """`shares` is each branch's weight in the loss, which is 0 where its choice did not matter."""

    rows: Tensor
    observation: Tensor
    outputs: Tensor
    shares: Tensor
    target: Tensor
    figures: Tensor


class PlainUpdates:
    """Runs a learner's updates on batches from a replay. `fuse` may compile a function."""

    def __init__(
        self,
        environment: Environment,
        learner: Learner,
        memory: Replay,
        fuse: Callable[[Any], Any],
        adam: Callable[..., Tensor] = adam_step,
    ) -> None:
        self._environment, self._learner, self._replay, self._adam_step = environment, learner, memory, adam
        kind = type(learner)
        self._prepare, self._loss, self._follow_up = fuse(kind.prepare), fuse(kind.loss), fuse(kind.follow_up)
        self._reprioritise = fuse(replay.reprioritise)

    def run(
        self, state: AdamState, averaged: Tensor, numbers: Mapping[str, Tensor], uniforms: Tensor, normals: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Makes an update for each of `uniforms` and `normals`. Returns their figures and their gradients' norms."""
        priorities, figures, norms = self._replay.priorities, [], []
        for uniform, normal in zip(uniforms, normals, strict=True):
            gradient, rows, error, own = self.gradient(state.weights, averaged, priorities, numbers, uniform, normal)
            norms.append(self.step_down(state, averaged, gradient, numbers))
            self._reprioritise(priorities, rows, error, numbers["priority"])
            figures.append(own)
        return figures, norms

    def gradient(
        self,
        weights: Tensor,
        averaged: Tensor,
        priorities: Tensor,
        numbers: Mapping[str, Tensor],
        uniform: Tensor,
        normal: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Draws a batch. Returns the loss's gradient, the rows that were drawn, their errors, and the figures."""
        learner, held, trained = self._learner, self._replay.held, weights.detach().requires_grad_()
        batch = self._prepare(learner, self._environment, held, priorities, weights, averaged, numbers, uniform, normal)
        with torch.enable_grad():
            loss, error, figures = self._loss(learner, trained, numbers["atoms"], normal, batch)
        return torch.autograd.grad(loss, trained)[0], batch.rows, error, figures

    def step_down(self, state: AdamState, averaged: Tensor, gradient: Tensor, numbers: Mapping[str, Tensor]) -> Tensor:
        """Takes a step of AdamW, shrinks the inputs and moves the target network. Returns the gradient's norm."""
        norm = self._adam_step(state, gradient, numbers["lr"], numbers["weight_decay"], numbers["max_grad_norm"])
        self._follow_up(self._learner, state.weights, averaged, numbers)
        return norm
