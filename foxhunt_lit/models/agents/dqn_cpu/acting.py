"""Acting in training. It mirrors `Learner.explore`."""

import torch
from torch import Tensor

from foxhunt_lit.market.protocol import Environment, Step
from foxhunt_lit.models.agents.dqn_cpu.network import Layers, Returns
from foxhunt_lit.models.agents.dqn_learner import ExplorationNoise, Learner


class Explorer:
    """Stands in for `Learner.explore`. It keeps its views and buffers for as long as it is given the same tensors."""

    def __init__(self) -> None:
        self._weights: Tensor | None = None
        self._support: Tensor | None = None

    @torch.inference_mode()
    def __call__(
        self,
        learner: Learner,
        environment: Environment,
        weights: Tensor,
        support: Tensor,
        state: Tensor,
        bonus: Tensor,
        exploration: ExplorationNoise,
    ) -> tuple[Tensor, Tensor, Step]:
        if weights is not self._weights or support is not self._support:
            self._weights, self._support, self._layers = weights, support, Layers(learner.network, weights)
            self._returns = Returns(1, support, sum(learner.network.branches), state.shape[1])
        self._layers.refresh()
        self._layers.forward(environment.observe(state).mT, self._returns.logits[0])
        return learner.step(environment, self._returns.expected()[0], state, bonus, exploration)
