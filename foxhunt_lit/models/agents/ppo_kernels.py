"""PPO's steps as kernels. An observation here is a row and a holding."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from foxhunt_lit.compute.adam_state import AdamState
from foxhunt_lit.compute.kernels import optimiser, policy, ppo, rollout
from foxhunt_lit.market.environment import MarketEnvironment
from foxhunt_lit.models.agents.actor_critic import ActorCritic, Experience, Rollout


class KernelSteps:
    """Stands in for `PlainSteps`."""

    carry_back = staticmethod(rollout.carry_back)

    def __init__(self, market: MarketEnvironment, networks: ActorCritic, updates: Tensor, bf16: bool) -> None:
        actor, critic = networks.actor, networks.critic
        self.shape = policy.Shape(
            features=market.features.shape[1],
            holdings=len(market.holdings),
            width=actor.widths[1],
            targets=networks.sizes[0],
            parts=len(networks.sizes),
            actor_size=actor.size,
            size=actor.size + critic.size,
            relu=actor.activation == "relu",
            bf16=bf16,
            whole_layers=bf16 or actor.widths[1] <= policy.WHOLE_IN_FLOAT32,
        )
        self._exact_shape = replace(self.shape, bf16=False, whole_layers=self.shape.width <= policy.WHOLE_IN_FLOAT32)
        self._observations = policy.Observations.of(market.features, market.scaler)
        tables = (getattr(market, name) for name in rollout.MarketTables._fields)
        self._tables = rollout.MarketTables._make(None if table is None else table.contiguous() for table in tables)
        self._market = market
        self._gradient = ppo.Gradient.of(updates, self.shape)
        self._rounded = torch.zeros_like(self._gradient.flat, dtype=torch.bfloat16) if bf16 else None

    def readable(self, weights: Tensor) -> Tensor:
        """In bf16 the kernels read a rounded copy of the weights, which `step_down` then keeps up to date."""
        return weights if self._rounded is None else self._rounded.copy_(weights)

    def roll_out(self, weights: Tensor, state: Tensor, gumbels: Tensor, starts: Tensor) -> Rollout:
        weights, observations, shape = self.readable(weights), self._observations, self.shape
        steps = rollout.roll_out(
            weights, observations, self._tables, state, gumbels, starts, self._market.compounds, shape
        )
        values = (policy.values(weights, observations, each, shape) for each in (steps.seen, steps.reached))
        return Rollout(steps.seen, *steps[2:], *values)

    def gradient(
        self, weights: Tensor, experience: Experience, rows: Tensor, numbers: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        own = ppo.Coefficients._make(numbers[name] for name in ppo.Coefficients._fields)
        given = (self._gradient, weights, self._observations, experience, rows, own, self.shape)
        return self._gradient.flat, ppo.clipped_gradient(*given)

    def step_down(self, state: AdamState, gradient: Tensor, numbers: Mapping[str, Tensor]) -> Tensor:
        """The kernel that made the gradient may have summed its squares too, so it must not be changed in between."""
        settings = optimiser.StepSettings.of_an_agent(numbers)._replace(rounded=self._rounded)
        first = optimiser.FirstLayers(self.shape.inputs, self.shape.width, 2, self.shape.actor_size)
        sums = self._gradient.sums if gradient is self._gradient.flat else None
        return optimiser.step(state, gradient, settings, first, sums)

    def plan(self, weights: Tensor) -> Tensor:
        """For the validation period, and so never in bf16."""
        rows, _ = self._market.padded_rows["validation"].rows()
        return policy.plan(weights, self._observations, rows, self._exact_shape)

    def validate(self, weights: Tensor) -> dict[str, Tensor]:
        return self._market.score(self.plan(weights))
