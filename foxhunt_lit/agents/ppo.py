"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantage estimation (2016)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field, validate_call
from torch import Tensor

from foxhunt_lit.agents import categorical
from foxhunt_lit.agents.agent import Agent, Schedule, Score
from foxhunt_lit.compute import streams
from foxhunt_lit.compute.capture import Compile
from foxhunt_lit.compute.network import MLP, Activation
from foxhunt_lit.errors import InputError
from foxhunt_lit.market.actions import Actions
from foxhunt_lit.market.costs import Market
from foxhunt_lit.market.protocol import Environment, Step
from foxhunt_lit.settings import Count, Fraction, NonNegative, PerTrial, Positive, Seeds

ACTOR, CRITIC, FIRST_STARTS, STARTS, CHOICES, SHUFFLES = range(6)
MONITORED = ("loss", "policy_loss", "value_loss", "entropy", "kl", "clip_fraction", "gradient_norm")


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


class PPO(Agent):
    """docs/ppo.md describes each argument. Those typed PerTrial also take a list, to train one trial for each."""

    state: Tensor

    @validate_call
    def __init__(
        self,
        *,
        actions: Actions = "target",
        width: Annotated[Count, Field(le=4096)] = 32,
        depth: Annotated[Count, Field(le=16)] = 2,
        activation: Activation = "relu",
        steps_per_epoch: Count = 65536,
        environments: Count = 256,
        rollout_steps: Count = 32,
        episode_length: Count = 256,
        batch_size: Annotated[Count, Field(ge=2)] = 512,
        passes: Count = 1,
        lr: PerTrial[Positive] = 0.002,
        lr_schedule: Schedule = "linear",
        gamma: PerTrial[Fraction] = 0.95,
        gae_lambda: PerTrial[Fraction] = 0.3,
        clip: PerTrial[Positive] = 0.2,
        entropy_bonus: PerTrial[NonNegative] = 0.3,
        entropy_schedule: Schedule = "linear",
        value_weight: PerTrial[NonNegative] = 0.5,
        weight_decay: PerTrial[NonNegative] = 0.3,
        sparsity: PerTrial[NonNegative] = 0.2,
        max_grad_norm: PerTrial[Positive] = 0.5,
        reward_scale: PerTrial[Positive] = 1.0,
        best_by: Score = "total_return",
        compile: Compile = "auto",
        seeds: Seeds = (0,),
        market: Market | None = None,
        environment: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(
            numbers={
                "lr": lr,
                "gamma": gamma,
                "gae_lambda": gae_lambda,
                "clip": clip,
                "entropy_bonus": entropy_bonus,
                "value_weight": value_weight,
                "weight_decay": weight_decay,
                "sparsity": sparsity,
                "max_grad_norm": max_grad_norm,
                "reward_scale": reward_scale,
            },
            steps_per_epoch=steps_per_epoch,
            actions=actions,
            episode_length=episode_length,
            best_by=best_by,
            compile=compile,
            seeds=seeds,
            market=market,
            environment=environment,
        )
        self.steps_per_iteration = environments * rollout_steps
        if self.steps_per_iteration % batch_size:
            raise InputError(
                f"model.batch_size={batch_size} does not divide a rollout of {self.steps_per_iteration} steps.\n"
                "Change it, model.environments or model.rollout_steps."
            )
        self.updates_per_iteration = passes * self.steps_per_iteration // batch_size
        self.hidden, self.activation = (width,) * depth, activation
        self.schedules = {"lr": lr_schedule, "entropy_bonus": entropy_schedule}
        self.environments, self.rollout_steps = environments, rollout_steps
        self.batch_size, self.passes = batch_size, passes

    def build(self) -> Tensor:
        sizes = tuple(len(names) for names in self.environment.choices.values())
        body = (self.environment.observation_size, *self.hidden)
        actor, critic = MLP((*body, sum(sizes)), self.activation), MLP((*body, 1), self.activation)
        self.networks = ActorCritic(actor, critic, sizes)
        self._explore, self._loss = self.fuse(explore), self.fuse(clipped_loss)
        self._shrink = self.fuse(ActorCritic.shrink_inputs)
        self.register_buffer("state", self._starts(FIRST_STARTS, 1)[0])
        return torch.cat([actor.initial(self.random_key(ACTOR), 0.01), critic.initial(self.random_key(CRITIC), 0.1)], 1)

    def act(self, weights: Tensor, observation: Tensor) -> Tensor:
        return categorical.most_likely(self.networks.logits(weights, observation), self.networks.sizes)

    def collect(self) -> None:
        environment, networks, weights, numbers = self.environment, self.networks, self.weights.detach(), self.numbers
        noise = streams.uniform(self.random_key(CHOICES), self.rollout_steps, sum(networks.sizes), self.environments)
        gumbels = noise.log().neg().float().log().neg().transpose(0, 1).contiguous()
        state, taken = self.state, []
        for gumbel, start in zip(gumbels, self._starts(STARTS, self.rollout_steps), strict=True):
            state, record = self._explore(environment, networks, weights, state, gumbel, start)
            taken.append(record)
        self.state.copy_(state)

        observations, logits, actions, steps = zip(*taken, strict=True)
        observation, action = torch.cat(observations, 1), torch.cat(actions, 1)
        step = Step(*(torch.cat(parts, 1) for parts in zip(*steps, strict=True)))
        log_prob, _ = categorical.log_prob_and_entropy(torch.cat(logits, 2), networks.sizes, action, step.mattered)
        value, next_value = self._values(observation), self._values(environment.observe(step.state))
        reward = (step.reward * environment.reward_scale * numbers["reward_scale"]).float()
        series = (reward, value, next_value, step.terminated, step.truncated)
        by_time = [part.unflatten(1, (self.rollout_steps, -1)) for part in series]
        discounts = [numbers[name][..., None] for name in ("gamma", "gae_lambda")]
        advantage = advantages(*by_time, *discounts).flatten(1)
        standardised = (advantage - advantage.mean(1, keepdim=True)) / (advantage.std(1, keepdim=True) + 1e-8)
        parts = (observation, action, step.mattered.float(), log_prob, standardised, value + advantage)
        self._experience = Experience(*(part.flatten(0, 1) for part in parts))

        self.record("train/reward", reward.mean(1))
        self.record("train/explained_variance", explained_variance(value, value + advantage))
        counts = categorical.counts(action, networks.sizes, step.mattered)
        for (part, names), count in zip(environment.choices.items(), counts, strict=True):
            for name, times in zip(names, count.T, strict=True):
                self.record(f"actions/{part}/{name}", times, count.sum(1))

    def learn(self) -> None:
        numbers, weights = self.scheduled(self.schedules), self.weights.detach().requires_grad_()
        rate, pull = numbers["lr"], numbers["lr"] * numbers["sparsity"]
        first_row = self.steps_per_iteration * torch.arange(len(weights), device=weights.device)[:, None]
        figures, norms = [], []
        for number in range(self.passes):
            order = first_row + streams.permutation(self.random_key(SHUFFLES, number), self.steps_per_iteration)
            for rows in order.unflatten(1, (-1, self.batch_size)).transpose(0, 1).contiguous():
                with torch.enable_grad():
                    loss, monitored = self._loss(self.networks, weights, self._experience, rows, numbers)
                (gradient,) = torch.autograd.grad(loss, weights)
                norms.append(self.descend(gradient, rate, numbers["weight_decay"], numbers["max_grad_norm"]))
                self._shrink(self.networks, weights.detach(), pull)
                figures.append(monitored)
        for name, mean in zip(MONITORED, [*torch.stack(figures).mean(0), torch.stack(norms).mean(0)], strict=True):
            self.record(f"train/{name}", mean)
        self.record("train/lr", rate[:, 0])

    def _starts(self, purpose: int, steps: int) -> Tensor:
        """A fresh state for each environment at each of `steps`: [time, member, env, field]."""
        noise = streams.uniform(self.random_key(purpose), steps * self.environments, self.environment.noise_size)
        return self.environment.reset(noise).unflatten(1, (steps, -1)).transpose(0, 1).contiguous()

    def _values(self, observation: Tensor) -> Tensor:
        weights = self.weights.detach()
        return torch.cat([self.networks.value(weights, part) for part in observation.split(2048, 1)], 1)
