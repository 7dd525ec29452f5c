"""What every agent shares: members, the guard, best weights, the tuned CUDA path and per-epoch readings."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from foxhunt_lit.compute import streams
from foxhunt_lit.compute.capture import Compile, Phase, capture, choose_path, compiled
from foxhunt_lit.compute.optimiser import AdamState, adam_step
from foxhunt_lit.data.datamodule import Period
from foxhunt_lit.errors import InputError
from foxhunt_lit.market.actions import Actions
from foxhunt_lit.market.costs import Market
from foxhunt_lit.market.environment import MarketEnvironment
from foxhunt_lit.market.protocol import Environment, Member
from foxhunt_lit.settings import listed
from foxhunt_lit.training.model import Model
from foxhunt_lit.training.readings import Readings

Schedule = Literal["linear", "constant"]
Score = Literal["total_return", "sharpe"]


class Agent(Model):
    """Trains a pack of members, one for each trial, fold and seed. A Lightning step is one whole iteration.

    A subclass writes `build`, `collect`, `learn` and `act` as fixed-shape tensor code that changes its buffers
    in place and never waits for the host. Every buffer has a leading member axis.
    """

    default_seeds = 3
    memory_advice = "Lower seeds, folds.count, model.environments, model.rollout_steps or model.width."

    weights: torch.nn.Parameter
    momentum: Tensor
    variance: Tensor
    updates: Tensor
    healthy: Tensor
    iteration: Tensor
    best_weights: Tensor
    best_score: Tensor
    steps_per_iteration: int
    updates_per_iteration: int

    def __init__(
        self,
        *,
        numbers: Mapping[str, float | Sequence[float]],
        steps_per_epoch: int,
        actions: Actions,
        episode_length: int,
        best_by: Score,
        compile: Compile,
        seeds: Sequence[int],
        market: Market | None,
        environment: Callable[[Sequence[Member], torch.device], Environment] | None,
    ) -> None:
        """Each of `numbers` has one value for all trials, or one for each."""
        super().__init__(seeds)
        self._numbers = {name: listed(values) for name, values in numbers.items()}
        self.trials = max(map(len, self._numbers.values()))
        if any(len(values) not in (1, self.trials) for values in self._numbers.values()):
            raise InputError("settings given as lists have one value for each trial, so their lengths must agree.")
        self.steps_per_epoch, self.per_trial = steps_per_epoch, frozenset(numbers)
        self._compile, self._custom_environment = compile, environment
        self._market_environment = partial(
            MarketEnvironment,
            market=market or Market(),
            actions=actions,
            episode_length=episode_length,
            objective=best_by,
        )

    @abstractmethod
    def build(self) -> Tensor:
        """Makes the networks and buffers for `self.environment`, and returns the first weights: [member, size]."""

    @abstractmethod
    def collect(self) -> None:
        """Acts in the environment, and keeps what `learn` needs."""

    @abstractmethod
    def learn(self) -> None:
        """Updates the weights, through `descend`."""

    @abstractmethod
    def act(self, weights: Tensor, observation: Tensor) -> Tensor:
        """The action taken outside training: [member, sample, feature] -> [member, sample, part]."""

    def fuse(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function compiled, if this fit compiles, and otherwise as it is."""
        return compiled(function) if self.path == "compiled graphs" else function

    def random_key(self, *purpose: int) -> Tensor:
        """Each member's key for one purpose in this iteration."""
        return streams.derive(self._key, self.iteration, *purpose)

    def record(self, name: str, total: Tensor, count: Tensor | float = 1.0) -> None:
        """Adds to a running mean, [member], that is read when the epoch ends."""
        if name not in self._sums:
            self._sums[name] = torch.zeros(2, len(total), device=total.device)
        self._sums[name][0] += total
        self._sums[name][1] += count

    def descend(self, gradient: Tensor, rate: Tensor, decay: Tensor, max_norm: Tensor) -> Tensor:
        state = AdamState(self.weights.detach(), self.momentum, self.variance, self.updates, self.healthy)
        return self._adam_step(state, gradient, rate, decay, max_norm)

    def scheduled(self, schedules: Mapping[str, Schedule]) -> dict[str, Tensor]:
        """`numbers` for this iteration. Those on a linear schedule fall to zero by the end of training."""
        ahead = 1 - self.iteration[:, None] / (self.epochs * self.steps_in_epoch)
        return self.numbers | {name: self.numbers[name] * ahead for name in schedules if schedules[name] == "linear"}

    @property
    def steps_in_epoch(self) -> int:
        return -(-self.steps_per_epoch // self.steps_per_iteration)

    def samples(self, epoch: Readings) -> Tensor:
        return torch.full((len(self.members),), self.steps_in_epoch * self.steps_per_iteration)

    def choose_path(self, device: torch.device, epochs: int, folds: int) -> str:
        return choose_path(device, self._compile, epochs * self.steps_in_epoch * self.updates_per_iteration)

    def plan(self, period: Period) -> Tensor:
        rows, _ = self.market.stretches[period].rows()
        with self.autocast(training=False):
            plan = self.market.plan(partial(self.act, self.best_weights.to(self.home)), rows)
        return self.market.flat_where(self.best_epoch.to(self.home) < 0, plan)

    def allocate(self) -> None:
        device = self.home
        if self._custom_environment:
            self.environment = self._custom_environment(self.members, device)
        else:
            self.environment = self.market = self._market_environment(self.data, members=self.members)
        trial, fold, seed = torch.tensor(self.members, device=device).T
        self._key = streams.derive(seed, fold)
        self.numbers = {
            name: torch.tensor(values, device=device).expand(self.trials)[trial, None]
            for name, values in self._numbers.items()
        }
        """Each numeric setting by member: [member, 1]."""
        self.register_buffer("iteration", torch.zeros_like(seed))
        self.weights = torch.nn.Parameter(weights := self.build())
        buffers = {
            "momentum": torch.zeros_like(weights),
            "variance": torch.zeros_like(weights),
            "updates": torch.zeros_like(weights[:, :1]),
            "healthy": torch.ones_like(weights[:, :1], dtype=torch.bool),
            "best_weights": weights.clone(),
            "best_score": torch.full_like(seed, -torch.inf, dtype=torch.float64),
            "best_epoch": torch.full_like(seed, -1),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)
        self._adam_step = self.fuse(adam_step)
        self._sums: dict[str, Tensor] = {}
        self._epoch = torch.zeros((), dtype=torch.long, device=device)

    def warm_up(self) -> None:
        names = ("experience", "training", "validation")
        phases = [self._cast(self.collect, True), self._cast(self._learn, True), self._cast(self._validate, False)]
        if self.path != "eager":
            phases = capture(phases, [self.weights.detach(), *self.buffers()])
            self.take_means()
        self._phases = dict(zip(names, phases, strict=True))

    def _cast(self, phase: Phase, training: bool) -> Phase:
        return torch.no_grad()(self.autocast(training)(phase))

    def _run(self, *phases: str) -> None:
        for phase in phases:
            with self.clock.timing(phase):
                self._phases[phase]()

    def _learn(self) -> None:
        self.learn()
        self.iteration += 1

    def _validate(self) -> None:
        weights = self.weights.detach()
        self.healthy &= weights.isfinite().all(1, keepdim=True)
        scores = self.environment.validate(partial(self.act, weights))
        better = (scores[self.environment.objective] > self.best_score) & self.healthy[:, 0]
        self.best_weights.copy_(torch.where(better[:, None], weights, self.best_weights))
        self.best_score.copy_(torch.where(better, scores[self.environment.objective], self.best_score))
        self.best_epoch.copy_(torch.where(better, self._epoch, self.best_epoch))
        for name, score in scores.items():
            self.record(f"val/{name}", score)

    def begin_epoch(self, epoch: int) -> None:
        super().begin_epoch(epoch)
        self._epoch.fill_(epoch)

    def advance(self, step: int) -> None:
        self._run("experience", "training")

    def validate(self) -> None:
        self._run("validation")

    def take_means(self) -> tuple[dict[str, Tensor], Tensor]:
        """The one point in an epoch at which the host waits for the device."""
        sums = torch.stack(list(self._sums.values())).cpu()
        for pair in self._sums.values():
            pair.zero_()
        means = {name: total / count for name, (total, count) in zip(self._sums, sums, strict=True) if count.any()}
        return means, self.healthy[:, 0].cpu().clone()

    def release(self) -> None:
        self._phases = {}
