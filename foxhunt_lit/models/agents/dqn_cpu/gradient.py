"""The loss's gradient without autograd. It mirrors `Learner.target`, `project` and `Learner.loss`.

A CPU gathers and scatters one number at a time, so here a choice is picked out by a one-hot mask, which is vectorised.
"""

import torch
from torch import Tensor

from foxhunt_lit.models.agents import exploring
from foxhunt_lit.models.agents.dqn_cpu.batches import Batch
from foxhunt_lit.models.agents.dqn_cpu.network import BITS, Layers, Returns
from foxhunt_lit.models.agents.dqn_learner import Learner


class Gradient:
    """For some members and batches of `size`. Its buffers and views are made once, since each call to torch is dear."""

    def __init__(self, learner: Learner, weights: Tensor, averaged: Tensor, support: Tensor, size: int) -> None:
        network, members = learner.network, len(weights)
        branches, atoms = network.branches, network.atoms
        self._online, self._averaged = Layers(network, weights), Layers(network, averaged, first_branch=True)
        self._double, self._support = learner.double, support

        self._later = Returns(2, support, branches[0], size)
        self._choices = torch.arange(branches[0], dtype=torch.float32)[:, None]
        self._is_best = torch.empty(members, branches[0], size)

        self._lowest, self._spacing = support[:, :1], support[:, 1:2] - support[:, :1]
        # A return on the last atom gives a share of 0 to the spare one above it.
        self._projected = torch.empty(members, atoms + 1, size)
        self._atom, self._atom_above = self._projected[:, :-1], self._projected[:, 1:]

        logits = torch.empty(members, sum(branches), atoms, size)
        self._logits, self._is_taken = logits.flatten(1, 2), torch.empty(members, sum(branches), size)
        self._taken = torch.empty(len(branches), members, atoms, size)
        masks = self._is_taken[:, :, None].split(branches, 1)
        self._branches = list(zip(logits.split(branches, 1), masks, self._taken, strict=True))
        strides, self._places = _numbering(learner)
        self._strides = strides.expand(members, -1, -1)

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The gradient, [member, size]; each sample's error; and the figures to monitor, [figure, member]."""
        self._online.refresh()
        self._averaged.refresh()
        target, spread, apart = self._target(batch)

        signals = self._online.forward(batch.observation, self._logits)
        torch.bmm(self._strides, batch.action, out=self._is_taken).eq_(self._places)
        for logits, is_taken, own in self._branches:
            torch.sum(logits.mul_(is_taken), 1, out=own)
        taken = self._taken.sub_(self._taken.amax(2, keepdim=True))
        shares = batch.shares[:, : len(taken)].transpose(0, 1)
        matched = (taken * target).sum(2)
        total = taken.exp2_().sum(2)
        loss = total.log().sub_(matched, alpha=1 / BITS).mul_(shares).sum(0)
        chances = taken.div_(total[:, :, None])
        value = (chances[0] * self._support).sum(1)
        error = (target * self._support).sum(1).sub_(value).abs_()
        figures = torch.stack([loss, error, value, spread, target[:, 0] + target[:, -1], apart]).mean(2)

        # The slope of a cross-entropy in its logits is the chances less the target. It is written over the logits.
        chances.sub_(target).mul_(shares[:, :, None] / error.shape[1])
        for logits, is_taken, own in self._branches:
            torch.mul(is_taken, own[:, None], out=logits)
        return self._online.backward(signals, self._logits), error, figures

    def _target(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The return to learn, the spread of the choices' values, and how far the two networks are apart."""
        later = self._later
        for layers, logits in zip((self._online, self._averaged), later.logits, strict=True):
            layers.forward(batch.later, logits, first_branch=True)
        own, values = later.expected().unbind()
        best = (own if self._double else values).max(1, keepdim=True).indices
        torch.eq(best.float(), self._choices, out=self._is_best).div_(later.totals[1])
        chances = later.odds[1].mul_(self._is_best[:, :, None]).sum(1)
        return self._project(chances, batch), own.amax(1).sub_(own.amin(1)), values.sub_(own).abs_().mean(1)

    def _project(self, chances: Tensor, batch: Batch) -> Tensor:
        place = torch.addcmul(batch.reward - self._lowest, batch.discount, self._support).div_(self._spacing)
        lower = place.nan_to_num_().clamp_(0, place.shape[1] - 1).long()
        upper_share = place.frac_().mul_(chances)
        self._projected.zero_()
        self._atom_above.scatter_add_(1, lower, upper_share)
        return self._atom.scatter_add_(1, lower, chances.sub_(upper_share))


def _numbering(learner: Learner) -> tuple[Tensor, Tensor]:
    """`outputs_of` is linear, so an action took a choice if `strides @ action` is that choice's place in its branch.

    Returns the strides, [choice, part], and the places, [choice, 1].
    """
    parts = len(learner.sizes)
    units_and_zero = torch.eye(parts + 1)[None, :, :parts]
    outputs = exploring.outputs_of(units_and_zero, learner.sizes, learner.flat)[0].float()
    units, first = outputs.repeat_interleave(torch.tensor(learner.network.branches), 0).split([parts, 1], 1)
    return units - first, torch.arange(len(first))[:, None] - first
