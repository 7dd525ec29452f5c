"""Drawing batches from a replay. It mirrors `replay.draw`, `Transitions.at` and `MarketEnvironment.observe`.

NumPy does the indexing, since its calls cost less than torch's and its `take` waits less for memory.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foxhunt_lit.market.environment import MarketEnvironment
from foxhunt_lit.models.agents import replay

# The most numbers that are kept scaled in advance, which is 128 MB. Larger data is scaled as it is drawn.
LARGEST_TABLE = 2**25


class Batch(NamedTuple):
    """Each is [member, ..., sample]. `shares` is each part's weight in the loss, which is 0 where it did not matter."""

    rows: Tensor
    observation: Tensor
    later: Tensor
    action: Tensor
    shares: Tensor
    reward: Tensor
    discount: Tensor


class Observations:
    """Looks observations up in a table of each fold's scaled features."""

    def __init__(self, market: MarketEnvironment) -> None:
        _, firsts, folds = np.unique([each.fold for each in market.members], return_index=True, return_inverse=True)
        rows, features = market.features.shape
        self._market, self._first_row, self._table = market, rows * folds[:, None], None
        if len(firsts) * rows * market.observation_size <= LARGEST_TABLE:
            table = torch.zeros(len(firsts), rows, market.observation_size)
            for own, member in zip(table, firsts, strict=True):
                own[:, :features] = market.scaler[member](market.features)
            self._table = table.flatten(0, 1).numpy()

    def __call__(self, states: NDArray[Any], members: slice) -> NDArray[Any]:
        """[..., member, sample, field] -> [..., member, sample, feature]."""
        if self._table is None:
            market = copy.copy(self._market)
            market.scaler = market.scaler[torch.arange(len(market.members))[members]]
            return market.observe(torch.from_numpy(states)).numpy()
        found = self._table.take(states[..., 0].astype(np.intp) + (self._first_row[members] - 1), 0)
        first_holdings = np.arange(self._market.features.shape[1], found.size, found.shape[-1])
        found.put(first_holdings + states[..., 2].astype(np.intp).ravel(), 1)
        return found


class Sampler:
    """Draws from the replays of some `members`."""

    def __init__(self, observations: Observations, memory: replay.Replay, members: slice) -> None:
        self.priorities, self._observations, self._members = memory.priorities[members], observations, members
        self._fan = replay.fan_of(self.priorities)
        self._leaves = self.priorities.view(-1, self._fan)
        self._held = [part[members].flatten(0, 1).numpy() for part in memory.held]

    def draw(self, noise: Tensor, correction: Tensor) -> Batch:
        """`noise` is [member, LEVELS, sample]."""
        rows = self._descend(noise.numpy())
        importance = torch.from_numpy(self.priorities.numpy().take(rows)).pow_(-correction).numpy()[:, None]
        importance /= importance.mean(2, keepdims=True)
        state, action, mattered, reward, discount, later = (part.take(rows, 0) for part in self._held)
        parts = (
            rows % self.priorities.shape[1],
            *self._observations(np.stack([state, later]), self._members).swapaxes(2, 3),
            action.swapaxes(1, 2).astype(np.float32, order="C"),
            mattered.swapaxes(1, 2).astype(np.float32, order="C") * importance,
            reward[:, None],
            discount[:, None],
        )
        return Batch(*map(torch.from_numpy, parts))

    def _descend(self, noise: NDArray[Any]) -> NDArray[Any]:
        """Rows in proportion to their priorities, counted through the members' replays laid end to end."""
        tree = [self._leaves]
        for _ in range(replay.LEVELS - 1):
            tree.insert(0, tree[0].sum(1).view(-1, self._fan))
        node = np.arange(len(noise))[:, None]
        for level, chance in zip(tree, noise.swapaxes(0, 1), strict=True):
            if len(level) <= node.size:
                through = level.cumsum(1).numpy().take(node, 0)
            else:
                through = torch.from_numpy(level.numpy().take(node, 0)).cumsum_(2).numpy()
            node = self._fan * node + (through < (chance * through[..., -1])[..., None]).argmin(2)
        return node
