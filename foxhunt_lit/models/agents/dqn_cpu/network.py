"""The network's passes. They mirror `QNetwork.logits`, its gradient, and `expected`."""

import math

import torch
from torch import Tensor

from foxhunt_lit.models.agents.qnetwork import QNetwork

# Logits are multiplied by this, since `exp2` takes little more than half the time of `exp`.
BITS = math.log2(math.e)


class Layers:
    """The network of some members. It holds views of their `weights`. Call `refresh` first, and after they change."""

    def __init__(self, network: QNetwork, weights: Tensor, first_branch: bool = False) -> None:
        members, outputs = len(weights), network.dueling + sum(network.branches)
        *trunk, trunk_padding, matrix, bias, padding = weights.split([*network.trunk.pieces, *network.head.pieces], 1)
        self._trunk = [
            (each.view(members, width, -1), offset[..., None])
            for each, offset, width in zip(trunk[::2], trunk[1::2], network.trunk.widths[1:], strict=True)
        ]
        self._padding = torch.zeros_like(trunk_padding), torch.zeros_like(padding)
        self._dueling = network.duel(torch.eye(outputs).view(1, -1), first_branch).expand(members, -1, -1)
        """Each choice's logits as a weighted sum of the head's outputs: [member, choice, output]."""
        self._matrix, self._bias = matrix.view(members, outputs, -1), bias.view(members, 1, outputs, -1)
        self._by_choice = [
            weights.new_empty(*self._dueling.shape[:2], part.shape[-1]) for part in (self._matrix, self._bias)
        ]
        self._head = [part.view(members, self._dueling.shape[1] * network.atoms, -1) for part in self._by_choice]
        self._first_branch = [part[:, : network.branches[0] * network.atoms] for part in self._head]

    def refresh(self) -> None:
        torch.bmm(self._dueling, self._matrix, out=self._by_choice[0])
        # So small a matrix product would round by where each member lies in memory, and so by the number of threads.
        torch.sum(self._dueling[..., None] * self._bias, 2, out=self._by_choice[1])

    def forward(self, observation: Tensor, logits: Tensor, first_branch: bool = False) -> list[Tensor]:
        """Fills in the `logits` in bits, [member, choice x atom, sample], and returns the input of each layer."""
        signals = [observation]
        for matrix, bias in self._trunk:
            signals.append(torch.baddbmm(bias, matrix, signals[-1]).relu_())
        matrix, bias = self._first_branch if first_branch else self._head
        torch.baddbmm(bias, matrix, signals[-1], beta=BITS, alpha=BITS, out=logits)
        return signals

    def backward(self, signals: list[Tensor], slope: Tensor) -> Tensor:
        """The gradient of the weights, [member, size], from the `slope` of the loss in the natural logits."""
        matrix = torch.bmm(self._dueling.mT, torch.bmm(slope, signals[-1].mT).view_as(self._by_choice[0]))
        bias = (self._dueling[..., None] * slope.sum(2).view_as(self._by_choice[1])[:, :, None]).sum(1)
        pieces, above = [self._padding[0], matrix.flatten(1), bias.flatten(1), self._padding[1]], self._head[0]
        for index in reversed(range(len(self._trunk))):
            # This is ReLU's derivative, in one pass.
            slope = torch.ops.aten.threshold_backward.default(torch.bmm(above.mT, slope), signals[index + 1], 0)
            pieces[:0], above = (torch.bmm(slope, signals[index].mT).flatten(1), slope.sum(2)), self._trunk[index][0]
        return torch.cat(pieces, 1)


class Returns:
    """Distributions of returns, [network, member, choice, atom, sample], for `Layers.forward` to fill in."""

    def __init__(self, networks: int, support: Tensor, choices: int, samples: int) -> None:
        members, atoms, _ = support.shape
        self.odds = torch.empty(networks, members, choices, atoms, samples)
        self.logits = self.odds.flatten(2, 3).unbind()
        """Each network's view of `odds`, which holds logits until `expected` has been called."""
        # One matrix product gives both the sum of the odds and their sum weighted by the atoms.
        powers = torch.cat([torch.ones_like(support), support], 2).mT[:, None].repeat(networks, 1, choices, 1, 1)
        sums = torch.empty(networks, members, choices, 2, samples)
        self._powers, self._odds, self._sums = (each.flatten(0, 2) for each in (powers, self.odds, sums))
        self.totals, self._weighted = sums.unbind(3)

    def expected(self) -> Tensor:
        """Q-values, [network, member, choice, sample]. Afterwards the chances are `odds` over `totals`."""
        torch.bmm(self._powers, self._odds.sub_(self._odds.amax(1, keepdim=True)).exp2_(), out=self._sums)
        return self._weighted / self.totals
