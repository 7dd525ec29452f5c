"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantage estimation (2016)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor

from foxhunt_lit.agents import categorical
from foxhunt_lit.agents.agent import Agent, AgentSettings, Schedule
from foxhunt_lit.agents.trader import Act
from foxhunt_lit.compute import streams
from foxhunt_lit.compute.network import MLP, Activation
from foxhunt_lit.market.actions import Actions, part_sizes
from foxhunt_lit.market.protocol import Environment, Step
from foxhunt_lit.settings import Count, Fraction, NonNegative, PerTrial, Positive
from foxhunt_lit.training.trader import Kept

ACTOR, CRITIC, FIRST_STARTS, STARTS, CHOICES, SHUFFLES = range(6)
MONITORED = [f"train/{name}" for name in ("loss", "policy_loss", "value_loss", "entropy", "kl", "clip_fraction")]


class Experience(NamedTuple):
    """One rollout, with members and samples on one axis, so that a minibatch is a set of rows."""

    observation: Tensor
    action: Tensor
    mattered: Tensor
    log_prob: Tensor
    advantage: Tensor
    value_target: Tensor


@dataclass(frozen=True)
class ActorCritic:
    actor: MLP
    critic: MLP
    sizes: tuple[int, ...]

    def logits(self, weights: Tensor, observation: Tensor) -> Tensor:
        return self.actor(weights[:, : self.actor.size], observation)

    def value(self, weights: Tensor, observation: Tensor) -> Tensor:
        return self.critic(weights[:, self.actor.size :], observation)[:, 0]

    def both(self, weights: Tensor, observation: Tensor) -> tuple[Tensor, Tensor]:
        actor, critic = weights.split([self.actor.size, self.critic.size], dim=1)
        return self.actor(actor, observation), self.critic(critic, observation)[:, 0]

    def shrink_inputs(self, weights: Tensor, pull: Tensor) -> None:
        self.actor.shrink_inputs(weights[:, : self.actor.size], pull)
        self.critic.shrink_inputs(weights[:, self.actor.size :], pull)


def explore(
    environment: Environment, networks: ActorCritic, weights: Tensor, state: Tensor, gumbel: Tensor, start: Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor, Step]]:
    """One step in every environment. Where an episode ends, the next begins at `start`."""
    observation = environment.observe(state)
    logits = networks.logits(weights, observation)
    action = categorical.sample(logits, networks.sizes, gumbel)
    step = environment.step(state, action)
    ended = step.terminated | step.truncated
    return torch.where(ended[..., None], start, step.state), (observation, logits, action, step)


def advantages(
    reward: Tensor, value: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor, gamma: Tensor, lam: Tensor
) -> Tensor:
    """[member, time, env], with `gamma` and `lam` as [member, 1, 1].

    A truncated episode would have gone on, so it is worth its last state's value. A terminated one is worth nothing.
    """
    advantage = reward + gamma * next_value * ~terminated - value
    carried = gamma * lam * ~(terminated | truncated)
    for t in reversed(range(reward.shape[1] - 1)):
        advantage[:, t].addcmul_(carried[:, t], advantage[:, t + 1])
    return advantage


def clipped_loss(
    networks: ActorCritic, weights: Tensor, experience: Experience, rows: Tensor, numbers: Mapping[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """The loss on `rows`, [member, sample], summed over members; and the figures to monitor, [figure, member]."""
    batch = Experience(*(part.index_select(0, rows.flatten()).unflatten(0, rows.shape) for part in experience))
    logits, value = networks.both(weights, batch.observation)
    log_prob, entropy = categorical.log_prob_and_entropy(logits, networks.sizes, batch.action, batch.mattered)
    log_ratio = log_prob - batch.log_prob
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - numbers["clip"], 1 + numbers["clip"])
    policy_loss = -torch.minimum(ratio * batch.advantage, clipped * batch.advantage)
    value_loss = (value - batch.value_target).square()
    loss = policy_loss + numbers["value_weight"] * value_loss - numbers["entropy_bonus"] * entropy
    with torch.no_grad():
        figures = torch.stack([loss, policy_loss, value_loss, entropy, ratio - 1 - log_ratio, ratio != clipped])
    return loss.mean(1).sum(), figures.mean(-1)


def explained_variance(value: Tensor, target: Tensor) -> Tensor:
    """How much of the variance of `target` the critic foresaw, or NaN if it has none: [member, sample] -> [member]."""
    variance = target.var(1)
    return torch.where(variance > 0, 1 - (target - value).var(1) / variance, torch.nan)


class PPOSettings(AgentSettings):
    """docs/models/ppo.md describes each."""

    actions: Actions = "target"
    activation: Activation = "relu"
    passes: Count = 1
    gae_lambda: PerTrial[Fraction] = 0.3
    clip: PerTrial[Positive] = 0.2
    entropy_bonus: PerTrial[NonNegative] = 0.3
    entropy_schedule: Schedule = "linear"
    value_weight: PerTrial[NonNegative] = 0.5

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.require_to_divide_a_rollout("batch_size")
        return self


class PPO(Agent):
    settings: PPOSettings

    state: Tensor

    @property
    def actions(self) -> Actions:
        return self.settings.actions

    @property
    def updates_per_iteration(self) -> int:
        return self.settings.passes * self.steps_per_iteration // self.settings.batch_size

    def build(self) -> Tensor:
        self.networks = self._networks(self.environment.observation_size, self.sizes)
        actor, critic = self.networks.actor, self.networks.critic
        self._explore, self._loss = self.fuse(explore), self.fuse(clipped_loss)
        self._shrink = self.fuse(ActorCritic.shrink_inputs)
        self.register_buffer("state", self.starts(FIRST_STARTS, 1)[0])
        return torch.cat([actor.initial(self.random_key(ACTOR), 0.01), critic.initial(self.random_key(CRITIC), 0.1)], 1)

    def act(self, weights: Tensor, observation: Tensor) -> Tensor:
        return categorical.most_likely(self.networks.logits(weights, observation), self.networks.sizes)

    def policy(self, observation_size: int, targets: int, kept: Kept) -> Act:
        self.networks = self._networks(observation_size, part_sizes(targets, self.actions))
        return self.act

    def collect(self) -> None:
        environment, networks, weights, numbers = self.environment, self.networks, self.weights.detach(), self.numbers
        length = self.settings.rollout_steps
        noise = streams.uniform(self.random_key(CHOICES), length, sum(networks.sizes), self.settings.environments)
        gumbels = noise.log().neg().float().log().neg().transpose(0, 1).contiguous()
        state, taken = self.state, []
        for gumbel, start in zip(gumbels, self.starts(STARTS, length), strict=True):
            state, record = self._explore(environment, networks, weights, state, gumbel, start)
            taken.append(record)
        self.state.copy_(state)

        observations, logits, actions, steps = zip(*taken, strict=True)
        observation, action = torch.cat(observations, 1), torch.cat(actions, 1)
        step = Step(*(torch.cat(parts, 1) for parts in zip(*steps, strict=True)))
        log_prob, _ = categorical.log_prob_and_entropy(torch.cat(logits, 2), networks.sizes, action, step.mattered)
        value, next_value = self._values(observation), self._values(environment.observe(step.state))
        reward = self.scaled(step.reward)
        series = (reward, value, next_value, step.terminated, step.truncated)
        by_time = [part.unflatten(1, (length, -1)) for part in series]
        discounts = [numbers[name][..., None] for name in ("gamma", "gae_lambda")]
        advantage = advantages(*by_time, *discounts).flatten(1)
        standardised = (advantage - advantage.mean(1, keepdim=True)) / (advantage.std(1, keepdim=True) + 1e-8)
        parts = (observation, action, step.mattered.float(), log_prob, standardised, value + advantage)
        self._experience = Experience(*(part.flatten(0, 1) for part in parts))

        self.record("train/reward", reward.mean(1))
        self.record("train/explained_variance", explained_variance(value, value + advantage))
        self.count_actions(action, step.mattered)

    def learn(self) -> None:
        numbers = self.scheduled(entropy_bonus=self.settings.entropy_schedule)
        weights, figures, norms = self.weights.detach().requires_grad_(), [], []
        for number in range(self.settings.passes):
            for rows in self.minibatches(self.random_key(SHUFFLES, number)):
                with torch.enable_grad():
                    loss, monitored = self._loss(self.networks, weights, self._experience, rows, numbers)
                norms.append(self.descend(loss, weights, numbers))
                self._shrink(self.networks, weights.detach(), numbers["pull"])
                figures.append(monitored)
        self.record_updates(MONITORED, figures, norms, numbers)

    def _networks(self, observation_size: int, sizes: tuple[int, ...]) -> ActorCritic:
        body, activation = (observation_size, *[self.settings.width] * self.settings.depth), self.settings.activation
        return ActorCritic(MLP((*body, sum(sizes)), activation), MLP((*body, 1), activation), sizes)

    def _values(self, observation: Tensor) -> Tensor:
        weights = self.weights.detach()
        return torch.cat([self.networks.value(weights, part) for part in observation.split(2048, 1)], 1)
