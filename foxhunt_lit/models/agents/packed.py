"""The base of the agents that this package ships, which train all their members with one set of tensor operations."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from foxhunt_lit.compute.capture import (
    Compile,
    Phase,
    capture,
    choose_execution_mode,
    compiled,
    side_by_side,
    why_not_compile,
)
from foxhunt_lit.compute.kernels.verification import KernelCheck
from foxhunt_lit.compute.optimiser import AdamState, adam_kernel, adam_step
from foxhunt_lit.errors import InputError
from foxhunt_lit.market.protocol import Policy
from foxhunt_lit.market.settings import Market
from foxhunt_lit.models.agents.base import AgentBase, AgentSettings, RewardMemory
from foxhunt_lit.models.agents.fast_path import FastPath
from foxhunt_lit.models.agents.inference import Act, PackedPolicy
from foxhunt_lit.models.inference import InferenceBatch, MemberPredictor, MemberState
from foxhunt_lit.models.interface import Validation
from foxhunt_lit.settings import PER_TRIAL, Count, Flag, Fraction, NonNegative, PerTrial, Positive, listed

Schedule = Literal["linear", "constant"]


class PackedAgentSettings(AgentSettings):
    """The settings of PPO, DQN and IQL. A number that changes no shape may be a list, with a value for each trial.

    Args:
        width: The width of the hidden layers.
        depth: The number of hidden layers.
        batch_size: The steps in one update.
        lr_schedule: Whether the learning rate falls to zero in a `linear` way, or is `constant`.
        weight_decay: AdamW's decay, of all the weights.
        sparsity: The strength of a group lasso, which drives the weights of useless features to zero.
        compile: Whether to use torch.compile. `auto` does so on a GPU, when the job is long enough to repay it.
        kernels: Whether to use Triton kernels on a GPU, where they cover the settings.
    """

    width: Annotated[Count, Field(le=4096)] = 32
    depth: Annotated[Count, Field(le=16)] = 2
    batch_size: Annotated[Count, Field(ge=2)] = 512
    lr: PerTrial[Positive] = 0.002  # type: ignore[assignment]
    lr_schedule: Schedule = "linear"
    gamma: PerTrial[Fraction] = 0.95  # type: ignore[assignment]
    weight_decay: PerTrial[NonNegative] = 0.3
    sparsity: PerTrial[NonNegative] = 0.2
    max_grad_norm: PerTrial[Positive] = 0.5  # type: ignore[assignment]
    reward_penalty: PerTrial[NonNegative] = 0.1  # type: ignore[assignment]
    reward_memory: PerTrial[RewardMemory] = 100.0  # type: ignore[assignment]
    reward_scale: PerTrial[Positive] = 1.0  # type: ignore[assignment]
    compile: Compile = "auto"
    kernels: Flag = True

    def require_to_divide_a_rollout(self, name: str) -> None:
        if (steps := self.environments * self.rollout_steps) % getattr(self, name):
            raise InputError(
                f"model.{name}={getattr(self, name)} does not divide a rollout of {steps} steps.\n"
                "Change it, model.environments or model.rollout_steps."
            )


class PackedAgent(AgentBase):
    """Each member's weights are one row of `weights`, and every buffer has a leading member axis.

    A subclass writes `build`, `collect`, `learn` and `act` as tensor code of fixed shapes that changes its buffers in
    place and never waits for the host. Such code can be compiled, and captured as CUDA graphs.
    """

    settings: PackedAgentSettings
    fast_path: ClassVar[FastPath] = FastPath()
    overlaps: ClassVar[bool] = False
    """Whether `collect` and `learn` share nothing that either changes, and so may run at once."""

    weights: torch.nn.Parameter
    momentum: Tensor
    variance: Tensor
    updates: Tensor
    best_weights: Tensor

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        fields = self._settings_class.model_fields
        self.per_trial = frozenset(name for name in fields if PER_TRIAL in fields[name].metadata)
        counts = {len(listed(getattr(self.settings, name))) for name in self.per_trial}
        self.trials = max(counts)
        if counts - {1, self.trials}:
            raise InputError("settings given as lists have one value for each trial, so their lengths must agree.")

    # What an algorithm provides.

    @property
    @abstractmethod
    def updates_per_iteration(self) -> int: ...

    @abstractmethod
    def build(self) -> Tensor:
        """Makes the networks and buffers for `self.environment`, and returns the first weights: [member, size]."""

    @abstractmethod
    def collect(self) -> None:
        """Acts in the environment, and keeps what `learn` needs."""

    @abstractmethod
    def learn(self) -> None:
        """Updates the weights, through `descend` or `adam_step`."""

    @abstractmethod
    def act(self, weights: Tensor, observation: Tensor) -> Tensor:
        """The action taken outside training: [member, sample, feature] -> [member, sample, part]."""

    @abstractmethod
    def policy(self, observation_size: int, targets: int, state: MemberState) -> Act:
        """`act` for a saved member, which has no environment to take its sizes from."""

    def keep(self) -> None:
        """Ends an iteration, once `collect` and `learn` are both done."""

    def validation_figures(self, weights: Tensor) -> dict[str, Tensor]:
        """Figures to log beside the validation scores, each [member]. Like `learn`, it must not wait for the host."""
        return {}

    @property
    def judged_weights(self) -> Tensor:
        """The weights that are validated, and kept if they are the best."""
        return self.weights.detach()

    # What an algorithm can use.

    @property
    def ahead(self) -> Tensor:
        """The share of training that is still to come: [member, 1]."""
        return (1 - self.iteration[:, None] / (self.epochs * self.steps_in_epoch)).clamp(min=0)

    def fuse(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function compiled, if this fit compiles, and otherwise as it is."""
        return compiled(function) if self.execution_mode.startswith("compiled") else function

    def minibatches(self, key: Tensor) -> Tensor:
        """One pass over a rollout whose members lie end to end: [update, member, sample]."""
        first_row = self.steps_per_iteration * torch.arange(len(key), device=key.device)[:, None]
        order = first_row + self.streams.permutation(key, self.steps_per_iteration)
        return order.unflatten(1, (-1, self.settings.batch_size)).transpose(0, 1).contiguous()

    def scheduled(self, **schedules: Schedule) -> dict[str, Tensor]:
        """`member_settings` for this iteration, with the `pull` of sparsity. Those on a linear schedule fall to 0."""
        falling = [name for name, kind in {"lr": self.settings.lr_schedule, **schedules}.items() if kind == "linear"]
        ahead = self.ahead
        numbers = self.member_settings | {name: self.member_settings[name] * ahead for name in falling}
        return numbers | {"pull": numbers["lr"] * numbers["sparsity"]}

    @property
    def adam_state(self) -> AdamState:
        return AdamState(self.weights.detach(), self.momentum, self.variance, self.updates, self.healthy)

    def descend(self, loss: Tensor, weights: Tensor, numbers: Mapping[str, Tensor]) -> Tensor:
        """One step down the loss, which is a sum over members. Returns each one's gradient norm."""
        settings = (numbers[name] for name in ("lr", "weight_decay", "max_grad_norm"))
        return self.adam_step(self.adam_state, torch.autograd.grad(loss, weights)[0], *settings)

    def record_updates(
        self, names: Sequence[str], figures: list[Tensor], norms: list[Tensor], numbers: Mapping[str, Tensor]
    ) -> None:
        """Records the means over an iteration's updates, of `figures`, each [name, member, ...], and of the norms."""
        for name, mean in zip(names, torch.stack(figures).mean(0), strict=True):
            self.record(name, mean.view(len(mean), -1).mean(1))
        self.record("train/gradient_norm", torch.stack(norms).mean(0))
        self.record("train/lr", numbers["lr"][:, 0])

    # Running an algorithm.

    def kernels_for_settings(self) -> tuple[tuple[str, ...], str | None]:
        return self.fast_path.kernels(self.settings)

    def kernel_checks(self) -> list[KernelCheck]:
        return self.fast_path.checks(self)

    def choose_execution_mode(self, device: torch.device, epochs: int, folds: int) -> str:
        if device.type == "cpu" and self.settings.compile is True and not why_not_compile(device):
            return "compiled"
        updates = epochs * self.steps_in_epoch * self.updates_per_iteration
        general = choose_execution_mode(device, self.settings.compile, updates)
        return self.fast_path.execution_mode(general, self.choose_kernels(device)[0])

    def allocate(self) -> None:
        if self.train_device.type == "cpu" and self.settings.compile is True:
            self.held_back_by = why_not_compile(self.train_device) or self.held_back_by
        super().allocate()
        self.score_weights = self._score_in_the_environment
        self.adam_step = adam_kernel() if "optimiser" in self.kernels else self.fuse(adam_step)
        self.weights = torch.nn.Parameter(weights := self.build())
        self.register_buffer("momentum", torch.zeros_like(weights))
        self.register_buffer("variance", torch.zeros_like(weights))
        self.register_buffer("updates", torch.zeros_like(weights[:, :1]))
        self.register_buffer("best_weights", weights.clone())
        self.fast_path.apply(self)
        self._sums.clear()
        self._epoch, self._iterations = torch.zeros((), dtype=torch.long, device=self.train_device), 0

    def _score_in_the_environment(self, weights: Tensor) -> dict[str, Tensor]:
        return self.environment.validate(partial(self.act, weights))

    def warm_up(self) -> None:
        self.fast_path.precompile(self)
        self._iterations = int(self.iteration[0])
        steps = (self.collect, self.learn, self._end_iteration)
        phases = [*(self._cast(step, training=True) for step in steps), self._cast(self._validate, training=False)]
        if "graphs" in self.execution_mode:
            captured = len(phases) - (self.settings.environment is None and not self.market.scores_in_a_graph)
            phases[:captured] = capture(phases[:captured], [self.weights.detach(), *self.buffers()])
            self.take_means()
        self._phases = phases
        overlaps = self.overlaps and "graphs" in self.execution_mode
        self._second_stream = torch.cuda.Stream(self.train_device) if overlaps else None

    def _cast(self, phase: Phase, training: bool) -> Phase:
        return torch.no_grad()(self.autocast(training)(phase))

    def begin_epoch(self, epoch: int) -> None:
        super().begin_epoch(epoch)
        self._epoch.fill_(epoch)

    def advance(self, step: int) -> None:
        collect, learn, end_iteration, _ = self._phases
        with side_by_side(self._second_stream) as aside:
            with aside, self.clock.timing("experience"):
                collect()
            with self.clock.timing("training"):
                learn()
        end_iteration()
        self._iterations += 1

    def _end_iteration(self) -> None:
        self.keep()
        self.iteration += 1

    def learning_rate(self) -> float:
        """The mean over trials. It is worked out on the host, which would otherwise have to wait for the device."""
        falls, rates = self.settings.lr_schedule == "linear", listed(self.settings.lr)
        return sum(rates) / len(rates) * max(1 - falls * self._iterations / (self.epochs * self.steps_in_epoch), 0)

    def _validate(self) -> None:
        weights = self.judged_weights
        self.healthy &= weights.isfinite().all(1, keepdim=True)
        scores = self.score_weights(weights) | self.validation_figures(weights)
        better = (scores[self.environment.objective] > self.best_score) & self.healthy[:, 0]
        self.best_weights.copy_(torch.where(better[:, None], weights, self.best_weights))
        self.best_score.copy_(torch.where(better, scores[self.environment.objective], self.best_score))
        self.best_epoch.copy_(torch.where(better, self._epoch, self.best_epoch))
        # Once this has been captured, each replay of the graph refills the same tensor.
        self._validated = list(scores), self._stacked(scores, better)

    def _stacked(self, scores: Mapping[str, Tensor], better: Tensor) -> Tensor:
        """One tensor, so that the host waits for the device once."""
        return torch.stack(
            [*(each.float().where(self.healthy[:, 0], torch.nan) for each in scores.values()), better.float()]
        )

    def validate(self, keep_best: bool) -> Validation:
        if keep_best:
            self._phases[-1]()
            names, table = self._validated
        else:
            with torch.no_grad(), self.autocast(training=False):
                scores = self.score_weights(self.judged_weights) | self.validation_figures(self.judged_weights)
            names, table = list(scores), self._stacked(scores, torch.zeros_like(self.healthy[:, 0]))
        *rows, better = table.cpu()
        return Validation({f"val/{name}": row for name, row in zip(names, rows, strict=True)}, better.bool())

    def release(self) -> None:
        self._phases = []

    def best_policy(self) -> Policy:
        return partial(self.act, self.best_weights.to(self.train_device))

    def latest_policy(self) -> Policy:
        return partial(self.act, self.judged_weights.to(self.train_device))

    def export_state(self) -> Mapping[str, Tensor]:
        return {**super().export_state(), "best_weights": self.best_weights}

    def load_predictor(self, state: MemberState, batch: InferenceBatch) -> MemberPredictor:
        market = self.settings.market or Market()
        act = self.policy(len(state.features) + len(market.holdings), len(market.targets), state)
        network = PackedPolicy(act, state.tensors["best_weights"], len(market.holdings))
        return self.predictor_for(state, network)
