"""What a kind of model provides: a way to train its members, and a way to use them once they are trained.

These are plain methods that know nothing of a Trainer. `Model` calls them from Lightning's hooks, and an ensemble calls
them on each of its models in turn. Nobody who writes a model of their own needs them: the bases for networks,
estimators and agents implement them all.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, ClassVar, Literal, NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from foxhunt_lit.compute.clock import PhaseClock
from foxhunt_lit.compute.kernels import why_no_kernels
from foxhunt_lit.compute.kernels.verification import KernelCheck, find_faults
from foxhunt_lit.datamodule.walk_forward import Period, WalkForward
from foxhunt_lit.errors import InputError
from foxhunt_lit.market.playback import follow_tests
from foxhunt_lit.market.protocol import Member
from foxhunt_lit.market.simulator import Simulator
from foxhunt_lit.models.account_check import account_checks
from foxhunt_lit.models.epoch_metrics import EpochMetrics
from foxhunt_lit.models.inference import InferenceBatch, MemberPredictor, MemberState
from foxhunt_lit.models.settings import ModelSettings
from foxhunt_lit.portfolio.signals import Signals

Precision = Literal["32-true", "bf16-mixed"]


class Validation(NamedTuple):
    """Each member's `scores`, which are NaN if it was not scored, and whether it has `improved` on its best."""

    scores: dict[str, Tensor]
    improved: Tensor


@dataclass(frozen=True)
class Diagnostics:
    """What a trained model adds to its run: keys of the summary, tables by file name, and warnings."""

    summary: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pa.Table] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Trainable(ABC):
    """Trains one member for each trial, fold and seed."""

    settings: ModelSettings
    default_seeds: ClassVar[int] = 1
    prefers_bf16: ClassVar[bool] = False
    fits_once: ClassVar[bool] = False
    """Whether it is fitted in one go, and so has no use for epochs."""
    uses_host_threads: ClassVar[bool] = True
    """Whether, even on a GPU, the host has work that is worth several threads."""
    memory_advice: ClassVar[str]
    """The settings to change when it runs out of memory."""

    trials = 1
    per_trial: frozenset[str] = frozenset()
    """The settings that take a list, with a value for each trial."""
    trades = True
    execution_mode: str
    """How its steps run: eager, compiled, graphs, or compiled graphs."""
    kernels: tuple[str, ...] = ()
    """The steps that run as Triton kernels."""
    held_back_by: str | None = None
    """Why a faster way was not taken."""
    _kernel_faults: Mapping[str, str] = {}
    best_epoch: Tensor
    """By member, with -1 for one that has no usable weights."""
    history: list[EpochMetrics]
    data: WalkForward
    market: Simulator

    def features(self, data: WalkForward) -> WalkForward:
        """The data as this model reads it. Data that it cannot train on is refused here, before a run begins."""
        if self.trades and not data.history.has_prices:
            raise InputError(
                "these series have no prices, so nothing can be traded.\n"
                "Name the close with data.columns.close=NAME, or forecast a column with model.target=NAME. "
                "If the other columns are tickers, list them in data.symbol."
            )
        return data.with_regimes() if self.settings.regimes else data

    def choose_execution_mode(self, device: torch.device, epochs: int, folds: int) -> str:
        return "eager"

    def kernels_for_settings(self) -> tuple[tuple[str, ...], str | None]:
        """The kernels that cover its settings and, if it has others, why those do not."""
        return (), None

    def choose_kernels(self, device: torch.device) -> tuple[tuple[str, ...], str | None]:
        covered, why_not_others = self.kernels_for_settings()
        if not covered:
            return (), why_not_others if device.type == "cuda" else None
        obstacle = why_no_kernels(device) if getattr(self.settings, "kernels", True) else "model.kernels=false"
        if obstacle:
            return (), obstacle
        reasons = dict.fromkeys(filter(None, [*self._kernel_faults.values(), why_not_others]))
        return tuple(each for each in covered if each not in self._kernel_faults), "; ".join(reasons) or None

    def kernel_checks(self) -> list[KernelCheck]:
        """A check against its plain twin for each kernel that `allocate` has put in place."""
        return []

    def prepare(self, data: WalkForward, device: torch.device, epochs: int, precision: Precision) -> None:
        """Makes untrained members for the data's folds."""
        self._began = time.perf_counter()
        self.train_device, self.epochs, self.bf16 = device, epochs, precision == "bf16-mixed"
        # An agent with an environment of its own has no data.
        self.data, folds = (self.features(data), len(data.folds)) if data else (data, 1)
        self.members = [Member(*each) for each in product(range(self.trials), range(folds), self.settings.seeds)]
        self.clock, self.history, self.epoch = PhaseClock(device), [], 0
        self._seconds: dict[str, float] = {}
        self._epoch_scores: dict[str, Tensor] = {}
        self._kernel_faults = {}
        self._allocate_with_sound_kernels(folds)
        wanted = self.trades and hasattr(self, "market") and getattr(self.settings, "kernels", True)
        if wanted and device.type == "cuda" and self.market.fits_the_settle_kernel and not why_no_kernels(device):
            self._use_the_account_kernel()

    def _allocate_with_sound_kernels(self, folds: int) -> None:
        """If a kernel fails its check, the members are made again without it."""
        self.execution_mode = self.choose_execution_mode(self.train_device, self.epochs, folds)
        self.kernels, self.held_back_by = self.choose_kernels(self.train_device)
        self.allocate()
        if faults := find_faults(self.kernel_checks(), self.train_device):
            self._kernel_faults = {**self._kernel_faults, **faults}
            self._allocate_with_sound_kernels(folds)

    def _use_the_account_kernel(self) -> None:
        from foxhunt_lit.compute.kernels import account

        if faults := find_faults(account_checks(self.market, account.settle), self.train_device):
            self.held_back_by = "; ".join(filter(None, [self.held_back_by, faults["account"]]))
        else:
            self.market.settle_kernel = account.settle
            self.kernels = tuple(dict.fromkeys((*self.kernels, "account")))

    @abstractmethod
    def allocate(self) -> None:
        """Makes all the state that a checkpoint holds, for `members` on `train_device`."""

    @abstractmethod
    def restart(self) -> None:
        """Forgets how far training had come and which weights were the best, but keeps the latest weights."""

    def warm_up(self) -> None:  # noqa: B027
        """Gets ready to train, once any saved state has been restored. CUDA graphs are captured here."""

    def begin_epoch(self, epoch: int) -> None:
        self.epoch, self._began = epoch, time.perf_counter()

    @property
    @abstractmethod
    def steps_in_epoch(self) -> int:
        """How many calls of `advance` make an epoch."""

    @abstractmethod
    def advance(self, step: int) -> None: ...

    @abstractmethod
    def validate(self, keep_best: bool) -> Validation:
        """Scores each member's latest weights, and returns host tensors. Without `keep_best` it changes nothing."""

    def validate_and_record(self) -> dict[str, Tensor]:
        """Validates during training. An epoch's record has a member's last scores, or its best if it had them then."""
        with self.clock.timing("validation"):
            scores, improved = self.validate(keep_best=True)
        for name, values in scores.items():
            if (earlier := self._epoch_scores.get(name)) is not None:
                settled = (self.best_epoch.cpu() == self.epoch) & ~improved
                values = torch.where(settled | values.isnan(), earlier, values)
            self._epoch_scores[name] = values
        return scores

    @abstractmethod
    def take_means(self) -> tuple[dict[str, Tensor], Tensor]:
        """This epoch's training curves, and whether each member is still finite, as host tensors by member."""

    def end_epoch(self) -> EpochMetrics:
        means, healthy = self.take_means()
        seconds = self._seconds | self.clock.read() | {"epoch": time.perf_counter() - self._began}
        self.history.append(EpochMetrics(self.epoch, means | self._epoch_scores, healthy, seconds))
        self._seconds, self._epoch_scores = {}, {}
        return self.history[-1]

    @property
    def finished(self) -> bool:
        """Whether no member would gain from another epoch."""
        return False

    @abstractmethod
    def samples(self, epoch: EpochMetrics) -> Tensor:
        """How many environment steps, or windows, each member trained on in an epoch."""

    @abstractmethod
    def learning_rate(self) -> float:
        """The rate in force, for Lightning's LearningRateMonitor. It is 0 for a model that takes no gradient steps."""

    def autocast(self, training: bool) -> torch.autocast:
        """Only training runs in bf16. Its casts are not cached, since they would outlive the weights."""
        return torch.autocast(self.train_device.type, torch.bfloat16, self.bf16 and training, cache_enabled=False)

    def release(self) -> None:  # noqa: B027
        """Frees what only training needs."""


class Usable(ABC):
    """Gives what each member's best weights make of the test periods, and of bars that come later."""

    reads_other_symbols: ClassVar[bool] = False
    outputs_positions: ClassVar[bool] = False
    """Whether it is a network that is trained as the forecasters are, but has no forecasts to score."""
    best_epoch: Tensor
    market: Simulator

    @abstractmethod
    def plan(self, period: Period) -> Tensor:
        """What each member would do at each bar, from each holding: [member, symbol, time, holding, part].

        Only models read such tables: an ensemble asks each of its own what it would do from the ensemble's holding.
        """

    def signals(self) -> Signals:
        """For the test periods. Unless a model gives another kind, they are the exposures that its plan leads to."""
        plan = self.plan("test")
        return Signals("exposure", *follow_tests(self.market, plan), plan=plan[..., 0])

    def diagnostics(self) -> Diagnostics:
        return Diagnostics()

    def export_state(self) -> Mapping[str, Tensor]:
        """What `load_predictor` needs, by member."""
        return {"usable": self.best_epoch >= 0}

    @abstractmethod
    def load_predictor(self, state: MemberState, batch: InferenceBatch) -> MemberPredictor:
        """One member, ready for new bars. Only the symbols and the features of `batch` matter."""
