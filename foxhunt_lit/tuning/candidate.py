"""A trial while it is in training, and what it keeps from one rung to the next."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning import Callback
from lightning.pytorch.loggers import Logger
from optuna.trial import FrozenTrial
from torch import Tensor

from foxhunt_lit.experiment.config import RunConfig
from foxhunt_lit.experiment.fit import FitProgress
from foxhunt_lit.market.actions import Decisions
from foxhunt_lit.market.protocol import Member
from foxhunt_lit.models.epoch_metrics import EpochMetrics
from foxhunt_lit.tracking.store import TrackedRun


@dataclass(frozen=True)
class TrialAddons:
    """A trial's own callbacks and loggers, with the folder and the MLflow run that they write to.

    The same objects serve from rung to rung, so that EarlyStopping, for one, keeps its count.
    """

    callbacks: list[Callback]
    loggers: list[Logger]
    folder: Path
    run: TrackedRun


@dataclass
class Candidate:
    """A trial in training. Between rungs its state waits on the host, and can join any pack."""

    trial: FrozenTrial
    config: RunConfig
    member_settings: frozenset[str]
    """The model's settings that can differ within a pack."""
    addons: TrialAddons | None = None
    shares_fit: bool = False
    """Whether one fit may serve it and any trials that differ from it only in their sizer."""
    progress: FitProgress = field(default_factory=FitProgress)
    state: dict[str, Tensor] = field(default_factory=dict)
    history: list[EpochMetrics] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    decisions: list[Decisions] = field(default_factory=list)
    forecast: dict[str, Any] | None = None
    """A forecaster's part of a summary."""
    best_epochs: list[int] = field(default_factory=list)
    failure: str | None = None

    @property
    def shape(self) -> tuple[Any, ...]:
        """Trials with equal shapes can share a pack. One with no `member_settings` trains alone, or shares a fit."""
        shared = {key: value for key, value in self.config.model.items() if key not in self.member_settings}
        return (
            repr((shared, self.config.features)),
            self.config.trainer.max_epochs,
            len(self.history),
            None if self.member_settings or self.shares_fit else self.trial.number,
        )

    @property
    def training(self) -> tuple[Any, ...]:
        """Trials with equal values would learn the same weights. A sizer has no part in training."""
        return self.shape, repr(self.config.model), None if self.shares_fit else self.trial.number

    def last_epoch(self, share: float) -> int:
        """How many epochs it has trained by the rung at `share`."""
        return max(round(share * self.config.trainer.max_epochs), 1)

    def is_due(self, until: int) -> bool:
        """Whether it has any of the first `until` epochs left to train."""
        return until > len(self.history) and not self.progress.stopped

    def validation(self, score: str) -> float:
        """The mean over folds and seeds, each with the weights that it would trade with now."""
        epochs = self.best_epochs
        return sum(float(self.history[epoch].means[f"val/{score}"][i]) for i, epoch in enumerate(epochs)) / len(epochs)
