"""Rainbow DQN (Hessel et al. 2018), with a branch for each part of the action (Tavakoli et al. 2018)."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from foxhunt_lit.compute import streams
from foxhunt_lit.compute.capture import Phase
from foxhunt_lit.compute.network import MLP
from foxhunt_lit.errors import InputError
from foxhunt_lit.market.actions import Actions, part_sizes
from foxhunt_lit.market.protocol import HasGoals, Step
from foxhunt_lit.market.rewards import TargetReturn
from foxhunt_lit.models.agents import exploring, replay
from foxhunt_lit.models.agents.dqn_fast_path import DQNFastPath, updates_to_collect_beside
from foxhunt_lit.models.agents.dqn_learner import ExplorationNoise, Learner, PlainUpdates
from foxhunt_lit.models.agents.hindsight import later_in_episode
from foxhunt_lit.models.agents.inference import Act
from foxhunt_lit.models.agents.packed import PackedAgent, PackedAgentSettings
from foxhunt_lit.models.agents.qnetwork import QNetwork, expected
from foxhunt_lit.models.agents.replay import Replay, Transitions
from foxhunt_lit.models.inference import MemberState
from foxhunt_lit.models.interface import Diagnostics
from foxhunt_lit.settings import Count, Flag, Fraction, NonNegative, PerTrial, Positive

NETWORK, FIRST_STARTS, STARTS, EXPLORING, ACTING_NOISE, GOALS, DRAWS, LEARNING_NOISE = range(8)
MONITORED = ("train/loss", "train/td_error", "q/mean", "q/spread", "q/edge_mass", "q/divergence")
CROWDED_EDGES = 0.1


class DQNSettings(PackedAgentSettings):
    """The settings of `DQN`.

    Args:
        head: `branching`, with a branch for each part of the action; `flat`, with an output for each whole action; or
            `target`, which sends market orders.
        update_every: The environment steps between updates. It must divide a rollout.
        replay_size: The steps that each member remembers.
        double: Whether to use double Q-learning.
        dueling: Whether to use a shared value with centred advantages.
        n_step: The steps of real reward in a return.
        atoms: The atoms of C51's distribution of returns. With 1 it learns the mean alone.
        support: How far the atoms reach, in deviations of a discounted return of pure noise.
        target_rate: How far the target network moves at each update.
        priority: Replay draws steps by their error to this power.
        correction: The first exponent that corrects for that bias. It rises to 1.
        noisy: Whether to use factorised noisy layers.
        epsilon: The chance that each part of an action is random, at the start of training.
        final_epsilon: That chance at the end.
        count_bonus: How much it favours choices that it has seldom tried.
        regime_heads: Whether each regime adds a head of its own to the shared one.
        hindsight: The share of steps that are relabelled with the goal that their episode reached.
        goal: With hindsight, an episode's target return, in deviations.
    """

    head: Literal["branching", "flat", "target"] = "branching"
    steps_per_epoch: Count = 20480
    environments: Count = 128
    rollout_steps: Count = 16
    update_every: Count = 128
    replay_size: Annotated[Count, Field(le=2**27)] = 32768
    lr: PerTrial[Positive] = 0.006
    gamma: PerTrial[Annotated[Fraction, Field(lt=1)]] = 0.8
    weight_decay: PerTrial[NonNegative] = 0.03
    sparsity: PerTrial[NonNegative] = 0.35
    max_grad_norm: PerTrial[Positive] = 10.0
    double: Flag = True
    dueling: Flag = True
    n_step: Annotated[Count, Field(le=64)] = 2
    atoms: Annotated[Count, Field(le=1024)] = 11
    support: PerTrial[Positive] = 3.0
    target_rate: PerTrial[Annotated[Fraction, Field(gt=0)]] = 0.02
    priority: PerTrial[Fraction] = 0.4
    correction: PerTrial[Fraction] = 0.7
    noisy: Flag = False
    epsilon: PerTrial[Fraction] = 0.8
    final_epsilon: PerTrial[Fraction] = 0.1
    count_bonus: PerTrial[NonNegative] = 0.1
    regimes: Flag = True
    regime_heads: Flag = False
    hindsight: Fraction = 0.0
    goal: Positive = 2.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.require_to_divide_a_rollout("update_every")
        if self.n_step > self.rollout_steps:
            raise ValueError("model.n_step may be at most model.rollout_steps")
        if self.regime_heads and not (self.regimes and self.environment is None):
            raise ValueError("model.regime_heads needs model.regimes=true")
        if self.hindsight and self.reward != "net":
            raise ValueError("model.hindsight aims for a return, so it needs model.reward=net")
        return self


class DQN(PackedAgent):
    """Rainbow DQN, with a branch for each of the target, the order type and the urgency.

    A rollout uses the weights from before this iteration's updates, and joins the replay after them. So the two need
    nothing from each other, and a GPU or several cores run them at once.
    """

    settings: DQNSettings
    memory_advice = "Lower seeds, folds.count, model.replay_size, model.batch_size, model.atoms or model.width."
    overlaps = True
    fast_path = DQNFastPath()

    state: Tensor
    counts: Tensor
    averaged: Tensor
    acting: Tensor

    @property
    def actions(self) -> Actions:
        return "target" if self.settings.head == "target" else "all"

    @property
    def updates_per_iteration(self) -> int:
        return self.steps_per_iteration // self.settings.update_every

    @property
    def judged_weights(self) -> Tensor:
        return self.averaged

    def build(self) -> Tensor:
        settings, numbers = self.settings, self.member_settings
        if settings.hindsight and settings.environment is None:
            self.environment = TargetReturn(self.environment, settings.goal, settings.episode_length)
        if settings.hindsight and not isinstance(self.environment, HasGoals):
            raise InputError("model.hindsight needs an environment with goals.")
        names = self.data.feature_names if settings.regime_heads else []
        self.learner = self._learner(self.environment.observation_size, self.sizes, names)
        self.explorer = self.fuse(type(self.learner).explore)
        # Unit rewards with no memory add up to a return of this deviation.
        reach = numbers["support"] * (1 - numbers["gamma"] ** 2).rsqrt()
        numbers["atoms"] = (reach * torch.linspace(-1, 1, settings.atoms, device=self.train_device))[..., None]

        weights = self.learner.network.initial(self.random_key(NETWORK))
        self.register_buffer("averaged", weights.clone())
        self.register_buffer("acting", weights.clone())
        self.register_buffer("counts", weights.new_zeros(len(weights), sum(self.sizes), dtype=torch.float64))
        self.register_buffer("state", self.starts(FIRST_STARTS, 1)[0])
        with torch.no_grad(), self.autocast(training=True):
            self.collect()
        self.replay = Replay(self._fresh, settings.replay_size)
        self.replay.add(self._fresh)
        self.updater = PlainUpdates(self.environment, self.learner, self.replay, self.fuse, self.adam_step)
        return weights

    def act(self, weights: Tensor, observation: Tensor) -> Tensor:
        return self._act(self.member_settings["atoms"], weights, observation)

    def export_state(self) -> Mapping[str, Tensor]:
        return {**super().export_state(), "support": self.member_settings["atoms"]}

    def policy(self, observation_size: int, targets: int, state: MemberState) -> Act:
        sizes = part_sizes(targets, self.actions)
        self.learner = self._learner(observation_size + bool(self.settings.hindsight), sizes, state.features)
        return partial(self._act, state.tensors["support"][None])

    def collect(self) -> None:
        settings, numbers, learner, sizes = self.settings, self.member_settings, self.learner, self.sizes
        epsilon = numbers["final_epsilon"].lerp(numbers["epsilon"], self.ahead)
        shape = (settings.rollout_steps, settings.environments, len(sizes))
        is_random, choices = self.streams.uniform(self.random_key(EXPLORING), 2, *shape).movedim(0, 2).contiguous()
        noises = (is_random < epsilon[..., None], exploring.at_random(choices, sizes), self.starts(STARTS, shape[0]))
        normal = self._normal(ACTING_NOISE, settings.rollout_steps)
        bonus = numbers["count_bonus"] * exploring.count_bonus(self.counts, sizes).float()

        states, actions, steps = [self.state], [], []
        for noise, *exploration in zip(normal.unbind(1), *noises, strict=True):
            weights = learner.network.perturbed(self.acting, noise)
            state, action, step = self.explorer(
                learner, self.environment, weights, numbers["atoms"], states[-1], bonus, ExplorationNoise(*exploration)
            )
            states.append(state)
            actions.append(action)
            steps.append(step)
        state, action = torch.stack(states[:-1], 1), torch.stack(actions, 1)
        step = Step(*(torch.stack(parts, 1) for parts in zip(*steps, strict=True)))
        self.state.copy_(states[-1])
        self.counts += self.count_actions(action.flatten(1, 2), step.mattered.flatten(1, 2))
        self.record("train/reward", self.scaled(step.reward.flatten(1)).mean(1))
        self.record("train/epsilon", epsilon[:, 0])

        self._fresh = self._transitions(state, action, step, settings.n_step)
        if settings.hindsight:
            self._fresh = self._with_hindsight(self._fresh, step)

    def learn(self) -> None:
        self.run_updates(self.updates_per_iteration)

    def run_updates(self, updates: int) -> None:
        numbers = self.scheduled()
        numbers["correction"] = 1 - (1 - numbers["correction"]) * self.ahead
        # A feature that matters only together with another takes a while to show it, so sparsity comes in gradually.
        numbers["pull"] = numbers["pull"] * (1 - self.ahead)
        uniforms = self.streams.uniform(
            self.random_key(DRAWS), updates, replay.LEVELS, self.settings.batch_size
        ).float()
        noises = (each.transpose(0, 1).contiguous() for each in (uniforms, self._normal(LEARNING_NOISE, updates, 3)))
        self.record_updates(MONITORED, *self.updater.run(self.adam_state, self.averaged, numbers, *noises), numbers)

    def keep(self) -> None:
        self.replay.add(self._fresh)
        self.acting.copy_(self.weights)

    def diagnostics(self) -> Diagnostics:
        diagnostics = super().diagnostics()
        if (mass := float(self.history[-1].means["q/edge_mass"].nanmean())) > CROWDED_EDGES:
            advice = "Raise model.support, or lower model.lr or model.gamma if q/mean keeps growing."
            diagnostics.warnings.append(
                f"{mass:.0%} of the returns learned lie at or past the support's edge. {advice}"
            )
        return diagnostics

    def _collect_and_learn(self, collect: Phase, learn: Phase) -> None:
        if threaded := updates_to_collect_beside(self):
            threaded.learn_beside(collect, learn)
        else:
            super()._collect_and_learn(collect, learn)

    def _learner(self, observation_size: int, sizes: tuple[int, ...], features: list[str]) -> Learner:
        settings, flat = self.settings, self.settings.head == "flat"
        network = QNetwork(
            trunk=MLP((observation_size, *[settings.width] * settings.depth), "relu"),
            branches=(math.prod(sizes),) if flat else sizes,
            atoms=settings.atoms,
            dueling=settings.dueling,
            noisy=settings.noisy,
            regime_column=features.index("regime/trending") if settings.regime_heads else None,
        )
        return Learner(network, sizes, flat, settings.double)

    def _act(self, support: Tensor, weights: Tensor, observation: Tensor) -> Tensor:
        network = self.learner.network
        if observation.shape[-1] < network.trunk.widths[0]:
            observation = functional.pad(observation, (0, 1), value=self.settings.goal)
        logits = network.logits(network.perturbed(weights, None), observation)
        return exploring.best_action(expected(logits, support), self.learner.sizes, self.learner.flat)

    def _transitions(self, state: Tensor, action: Tensor, step: Step, steps: int) -> Transitions:
        """From a rollout, [member, time, env]."""
        step = step._replace(reward=self.scaled(step.reward.flatten(1)).view_as(step.reward))
        ahead = replay.look_ahead(step, self.member_settings["gamma"][..., None], steps)
        return Transitions(*(part.flatten(1, 2) for part in (state, action.to(torch.int8), step.mattered, *ahead)))

    def _with_hindsight(self, real: Transitions, rollout: Step) -> Transitions:
        """Some of the steps are taken again, with the goal that their episode went on to reach."""
        assert isinstance(self.environment, HasGoals)
        which, when = self.streams.uniform(self.random_key(GOALS), 2, *rollout.reward.shape[1:]).unbind(1)
        state = self.environment.aiming_for(real.state, later_in_episode(rollout, when).flatten(1, 2))
        step = Step(*(part[:, None] for part in self.environment.step(state, real.action.long())))
        imagined = self._transitions(state[:, None], real.action[:, None], step, 1)
        chosen = which.flatten(1) < self.settings.hindsight
        pairs = zip(imagined, real, strict=True)
        return Transitions(
            *(torch.where(chosen if new.ndim == 2 else chosen[..., None], new, old) for new, old in pairs)
        )

    def _normal(self, purpose: int, *shape: int) -> Tensor:
        # One number stands in when there is no noise, since compiled code is wary of empty tensors.
        return streams.normal(self.random_key(purpose), *shape, max(self.learner.network.noise_size, 1)).float()
