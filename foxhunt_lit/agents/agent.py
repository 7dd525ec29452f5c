"""What every agent shares: members, the guard, best weights, the tuned CUDA path and per-epoch readings."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, Literal

import lightning
import torch
from torch import Tensor

from foxhunt_lit.agents.readings import Readings
from foxhunt_lit.compute import streams
from foxhunt_lit.compute.capture import Phase, capture, compiled, why_not_compile
from foxhunt_lit.compute.clock import PhaseClock
from foxhunt_lit.compute.optimiser import AdamState, StepCounter, adam_step
from foxhunt_lit.data.datamodule import WalkForward
from foxhunt_lit.errors import InputError
from foxhunt_lit.market.actions import Actions, Decisions
from foxhunt_lit.market.costs import Market
from foxhunt_lit.market.environment import MarketEnvironment
from foxhunt_lit.market.playback import play_tests
from foxhunt_lit.market.protocol import Environment, Member
from foxhunt_lit.settings import listed

Compile = Literal["auto"] | bool
Schedule = Literal["linear", "constant"]
Score = Literal["total_return", "sharpe"]
PRECISIONS = ("32-true", "bf16-mixed")
# Compiling takes about 25 s and saves about 0.3 ms an update (docs/benchmarks.md).
UPDATES_WORTH_COMPILING = 80_000


class Agent(lightning.LightningModule, ABC):
    """Trains a pack of members, one for each trial, fold and seed. A Lightning step is one whole iteration.

    A subclass writes `build`, `collect`, `learn` and `act` as fixed-shape tensor code that changes its buffers
    in place and never waits for the host. Every buffer has a leading member axis.
    """

    default_seeds = 3

    weights: torch.nn.Parameter
    momentum: Tensor
    variance: Tensor
    updates: Tensor
    healthy: Tensor
    iteration: Tensor
    best_weights: Tensor
    best_score: Tensor
    best_epoch: Tensor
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
        super().__init__()
        self.automatic_optimization = False
        self._numbers = {name: listed(values) for name, values in numbers.items()}
        self.trials = max(map(len, self._numbers.values()))
        if any(len(values) not in (1, self.trials) for values in self._numbers.values()):
            raise InputError("settings given as lists have one value for each trial, so their lengths must agree.")
        self.steps_per_epoch, self.seeds = steps_per_epoch, tuple(seeds)
        self.per_trial = frozenset(numbers)
        self.history: list[Readings] = []
        self._start: dict[str, Tensor] | None = None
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
        ahead = 1 - self.iteration[:, None] / self._iterations
        return self.numbers | {name: self.numbers[name] * ahead for name in schedules if schedules[name] == "linear"}

    def decisions(self) -> list[list[Decisions]]:
        """For each trial, what the best weights decide in the test periods."""
        assert isinstance(self.environment, MarketEnvironment)
        device = self._key.device
        policy = partial(self.act, self.best_weights.to(device))
        return play_tests(self.environment, policy, idle=self.best_epoch.to(device) < 0)

    def trial_states(self) -> list[dict[str, Tensor]]:
        """Each trial's share of the training state, on the host."""
        shares = {name: tensor.cpu().chunk(self.trials) for name, tensor in self.state_dict().items()}
        return [{name: parts[trial].clone() for name, parts in shares.items()} for trial in range(self.trials)]

    def start_from(self, trial_states: Sequence[Mapping[str, Tensor]]) -> None:
        """Has the next fit carry these trials on, whichever packs they were in before."""
        self._start = {name: torch.cat([state[name] for state in trial_states]) for name in trial_states[0]}

    @property
    def iterations_per_epoch(self) -> int:
        return -(-self.steps_per_epoch // self.steps_per_iteration)

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        self._began = time.perf_counter()
        trainer, device = self.trainer, self.trainer.strategy.root_device
        if trainer.max_epochs is None or trainer.max_epochs < 1:
            raise InputError("an agent's schedule needs an end.\nSet trainer.max_epochs to 1 or more.")
        if trainer.precision not in PRECISIONS or trainer.world_size > 1:
            raise InputError(f"an agent trains on one device, at precision {' or '.join(PRECISIONS)}.")
        self._iterations = trainer.max_epochs * self.iterations_per_epoch
        self.path = self.choose_path(device, trainer.max_epochs)

        data: WalkForward = trainer.datamodule  # type: ignore[attr-defined]
        folds = range(1 if self._custom_environment else len(data.folds))
        self.members = [Member(*member) for member in product(range(self.trials), folds, self.seeds)]
        make = self._custom_environment
        self.environment = make(self.members, device) if make else self._market_environment(data, members=self.members)
        self._allocate(device)
        if self._start is not None:
            self.load_state_dict(self._start)

    def choose_path(self, device: torch.device, epochs: int) -> str:
        """How an iteration will run: eager, graphs, or compiled graphs."""
        if device.type != "cuda":
            return "eager"
        obstacle = why_not_compile(device)
        if self._compile is True and obstacle:
            raise InputError(f"model.compile=true cannot be honoured: {obstacle}.\nPass model.compile=auto.")
        pays = epochs * self.iterations_per_epoch * self.updates_per_iteration >= UPDATES_WORTH_COMPILING
        return "compiled graphs" if (pays and not obstacle if self._compile == "auto" else self._compile) else "graphs"

    def _allocate(self, device: torch.device) -> None:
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
        self._clock = PhaseClock(device)
        self.history = []

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return StepCounter(self.weights)

    def train_dataloader(self) -> range:
        return range(self.iterations_per_epoch)

    def val_dataloader(self) -> range:
        return range(1)

    def on_train_start(self) -> None:
        names = ("experience", "training", "validation")
        bf16 = self.trainer.precision == "bf16-mixed"
        phases = [self._cast(self.collect, bf16), self._cast(self._learn, bf16), self._cast(self._validate, False)]
        if self.path != "eager":
            phases = capture(phases, [self.weights.detach(), *self.buffers()])
            self._take_means()
        self._phases = dict(zip(names, phases, strict=True))
        self._times = {"init": time.perf_counter() - self._began}

    def _cast(self, phase: Phase, bf16: bool) -> Phase:
        # A cached cast would outlive the weights that it was made from.
        return torch.no_grad()(torch.autocast(self.device.type, torch.bfloat16, bf16, cache_enabled=False)(phase))

    def _run(self, *phases: str) -> None:
        for phase in phases:
            with self._clock.timing(phase):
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

    def on_train_epoch_start(self) -> None:
        self._epoch.fill_(self.current_epoch)
        self._validated = False
        self._began = time.perf_counter()

    def training_step(self, batch: int) -> None:
        self.optimizers().step(closure=partial(self._run, "experience", "training"))  # type: ignore[union-attr]

    def validation_step(self, batch: int) -> None:
        if not self.trainer.sanity_checking:
            self._run("validation")
            self._validated = True

    def on_train_epoch_end(self) -> None:
        """The one point in an epoch at which the host waits for the device."""
        last = self.current_epoch + 1 == self.trainer.max_epochs or self.trainer.should_stop
        if last and not self._validated:
            self._run("validation")
        means, healthy = self._take_means(), self.healthy[:, 0].cpu().clone()
        times = self._times | self._clock.read() | {"epoch": time.perf_counter() - self._began}
        self._times = {}
        readings = Readings(self.current_epoch, means, healthy, times)
        self.history.append(readings)
        self._log(readings)
        for name in means:
            if name.startswith("val/"):
                self.log(name, means[name][healthy].mean(), prog_bar=name == "val/sharpe", logger=False)
        if not healthy.any():
            self.trainer.should_stop = True

    def _log(self, readings: Readings) -> None:
        for logger in self.loggers:
            logger.log_metrics(readings.curves(self.members), step=readings.epoch)

    def _take_means(self) -> dict[str, Tensor]:
        sums = torch.stack(list(self._sums.values())).cpu()
        for pair in self._sums.values():
            pair.zero_()
        return {name: total / count for name, (total, count) in zip(self._sums, sums, strict=True) if count.any()}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["members"] = [tuple(member) for member in self.members]
        checkpoint["history"] = [readings.packed() for readings in self.history]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = [Readings.unpacked(packed) for packed in checkpoint["history"]]
        for readings in self.history:
            self._log(readings)

    def teardown(self, stage: str) -> None:
        self._phases = {}
