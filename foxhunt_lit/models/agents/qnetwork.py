"""DQN's network: a trunk, and a head with a distribution of returns for each choice of each branch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from foxhunt_lit.compute import streams
from foxhunt_lit.compute.network import MLP
from foxhunt_lit.features.regimes import REGIMES

# The first noise of a noisy layer, over the root of its inputs (Fortunato et al. 2018).
FIRST_NOISE = 0.5
# float32 holds every multiple of this up to 2, so it adds such chances exactly.
GRAIN = 2**-23


@dataclass(frozen=True)
class QNetwork:
    """A row of weights is the trunk's and the head's; if `noisy`, the size of each one's noise follows."""

    trunk: MLP
    branches: tuple[int, ...]
    atoms: int
    dueling: bool
    noisy: bool
    regime_column: int | None
    """Where the observation's regime label starts, if each regime adds a head of its own to the shared one."""

    @property
    def head(self) -> MLP:
        width = self.trunk.widths[-1]
        inputs = width if self.regime_column is None else width + len(REGIMES) * (width + 1)
        return MLP((inputs, (self.dueling + sum(self.branches)) * self.atoms), "relu")

    @property
    def noise_size(self) -> int:
        return self.trunk.noise_size + self.head.noise_size if self.noisy else 0

    def initial(self, key: Tensor) -> Tensor:
        means = torch.cat([self.trunk.initial(key, 2**0.5), self.head.initial(streams.derive(key), 0.01)], 1)
        if not self.noisy:
            return means
        noise = torch.cat(
            [mlp.by_layer([FIRST_NOISE / n**0.5 for n in mlp.widths[:-1]]) for mlp in (self.trunk, self.head)]
        )
        return torch.cat([means, noise.to(means).expand_as(means)], 1)

    def perturbed(self, weights: Tensor, normal: Tensor | None) -> Tensor:
        """The weights to compute with, given [member, noise_size] of normal numbers, or none for no noise."""
        if not self.noisy:
            return weights
        means, sizes = weights.chunk(2, 1)
        if normal is None:
            return means
        trunk, head = (normal.sign() * normal.abs().sqrt()).split([self.trunk.noise_size, self.head.noise_size], 1)
        return torch.addcmul(means, sizes, torch.cat([self.trunk.factorised(trunk), self.head.factorised(head)], 1))

    def logits(self, weights: Tensor, observation: Tensor, first_branch: bool = False) -> Tensor:
        """[member, choice, atom, sample], for the choices of every branch in turn. With one atom, these are values."""
        trunk, matrix, bias, _ = weights.split([self.trunk.size, *self.head.pieces], 1)
        hidden = self.trunk(trunk, observation).relu_()
        if self.regime_column is not None:
            label = observation[..., self.regime_column : self.regime_column + len(REGIMES)].argmax(-1)
            own = label[:, None] == torch.arange(len(REGIMES), device=label.device)[:, None]
            hidden = torch.cat([hidden, (own[:, :, None] * hidden[:, None]).flatten(1, 2), own.to(hidden.dtype)], 1)
        matrix, bias = (self.duel(part, first_branch) for part in (matrix, bias))
        outputs = torch.bmm(matrix.view(len(matrix), -1, hidden.shape[1]), hidden).add_(bias.view(len(bias), -1, 1))
        return outputs.unflatten(1, (-1, self.atoms))

    def duel(self, weights: Tensor, first_branch: bool) -> Tensor:
        """Value plus centred advantage is linear, so it is done once to the weights, and not for each sample."""
        rows = weights.unflatten(1, (self.dueling + sum(self.branches), -1))
        value, *branches = rows.split([int(self.dueling), *self.branches], 1)
        branches = branches[:1] if first_branch else branches
        return torch.cat([value + each - each.mean(1, keepdim=True) if self.dueling else each for each in branches], 1)


def expected(logits: Tensor, support: Tensor) -> Tensor:
    """Q-values: [member, choice, atom, sample], [member, atom, 1] -> [member, choice, sample]."""
    if logits.shape[2] == 1:
        return logits[:, :, 0].float()
    return logits.float().softmax(2).mul_(support[:, None]).sum(2)


def project(chances: Tensor, returns: Tensor, support: Tensor) -> Tensor:
    """C51's projection (Bellemare et al. 2017): each return's chance is shared between the atoms on either side.

    [member, atom, sample] twice, and the evenly spaced atoms, [member, atom, 1].
    """
    last = support.shape[1] - 1
    place = ((returns - support[:, :1]) / (support[:, 1:2] - support[:, :1])).nan_to_num().clamp(0, last)
    lower = place.long().clamp(max=last - 1)
    upper_share = chances * (place - lower)
    shares = [chances - upper_share, upper_share]
    if chances.is_cuda:
        # A card adds in no fixed order, and any rounding would then keep a run from repeating.
        shares = [(share / GRAIN).round() * GRAIN for share in shares]
    return torch.zeros_like(chances).scatter_add_(1, lower, shares[0]).scatter_add_(1, lower + 1, shares[1])
