"""The base of every model: a LightningModule that trains, validates and tests all of its members in one Trainer."""

import inspect
import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import pandas
import torch
from lightning.pytorch.callbacks import GradientAccumulationScheduler, StochasticWeightAveraging, WeightAveraging
from torch import Tensor

from foxhunt_lit.compute.optimiser import StepCounter
from foxhunt_lit.datamodule.walk_forward import WalkForward
from foxhunt_lit.errors import InputError
from foxhunt_lit.market.actions import Decisions
from foxhunt_lit.models.checkpointing import Checkpointed
from foxhunt_lit.models.epoch_metrics import EpochMetrics, latest_scores
from foxhunt_lit.models.interface import Usable
from foxhunt_lit.models.settings import ModelSettings, declared_settings, describe_settings, hyperparameters
from foxhunt_lit.portfolio.backtest import account_metrics, signal_table
from foxhunt_lit.portfolio.band import Band

# Lightning applies these only where it runs the backward pass itself.
NOT_HONOURED = {
    "gradient_clip_val": "Each member's gradient is clipped alone: set model.max_grad_norm.",
    "gradient_clip_algorithm": "Each member's gradient is clipped by its norm: set model.max_grad_norm.",
    "accumulate_grad_batches": "Set model.batch_size.",
}
FOR_ONE_NETWORK = (StochasticWeightAveraging, WeightAveraging, GradientAccumulationScheduler)


class Model(Checkpointed, Usable):
    """A subclass annotates `settings` with the class that lists its keyword arguments."""

    _settings_class: ClassVar[type[ModelSettings]]
    trains_every_fold = True
    """Tells the DataModule that this module orders its own batches."""
    fuses_on_the_cpu = False
    """A network fuses its updates on a GPU whenever it can. On the CPU that saves less, so it has to be asked for."""

    def __init_subclass__(cls) -> None:
        if kind := declared_settings(cls):
            cls._settings_class = kind
            cls.__signature__ = inspect.signature(kind)  # type: ignore[attr-defined]
            cls.__doc__ = f"{inspect.cleandoc(vars(cls).get('__doc__') or '')}\n\n{describe_settings(kind)}".strip()

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.settings = self._settings_class(**arguments)
        self.seeds, self.history = self.settings.seeds, []
        self.save_hyperparameters(hyperparameters(self.settings))
        self._given_data: WalkForward | None = None

    @property
    def logged_decisions(self) -> list[Decisions]:
        """The user's own decisions that it learns from. They are known once `features` has been called."""
        return []

    @property
    def implied_settings(self) -> dict[str, Any]:
        """Arguments with their gaps filled in, so that a saved config does not depend on a later release's defaults."""
        return {}

    @property
    def wrapped_classes(self) -> list[type]:
        """Other classes whose code decides what it learns."""
        return []

    def claim_trainer_arguments(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Takes the Trainer arguments that it applies itself, and returns those that are left for the Trainer."""
        for key in NOT_HONOURED.keys() & arguments.keys():
            advice = "It is fitted in one go, with no gradient steps." if self.fits_once else NOT_HONOURED[key]
            raise InputError(f"trainer.{key} cannot be honoured by this model.\n{advice}")
        return dict(arguments)

    def decisions(self) -> list[list[Decisions]]:
        """For each trial, what the default sizer makes of its signals."""
        return Band().decide(self.signals(), self.market)

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        if trainer.precision not in ("32-true", "bf16-mixed") or trainer.world_size > 1:
            raise InputError("a model trains on one device, at precision 32-true or bf16-mixed.")
        data: Any = trainer.datamodule or self._given_data  # type: ignore[attr-defined]
        if not isinstance(data, WalkForward) and not getattr(self.settings, "environment", None):
            raise InputError(f"{type(self).__name__} needs bars.\nCall trainer.{stage}(model, WalkForward(...)).")
        # A new fit starts from new weights, unless they were loaded for it or the Trainer is carrying on.
        saved = self.saved_state(fitted_too=stage != "fit" or trainer.current_epoch > 0)
        if data:
            data.move_to(trainer.strategy.root_device)
        self._given_data, self._checks_data, self._trained_since_validation = data, stage != "fit", False
        for callback in trainer.callbacks if stage == "fit" else ():  # type: ignore[attr-defined]
            if isinstance(callback, FOR_ONE_NETWORK):
                raise InputError(
                    f"{type(callback).__name__} works on one network, and this model has a member for each fold and "
                    "seed.\nA network averages its own weights by model.averaging, and accumulates by "
                    "trainer.accumulate_grad_batches."
                )
        self._resumed_in_epoch: int | None = None
        self.drop_state()
        self.prepare(data, trainer.strategy.root_device, max(trainer.max_epochs or 1, 1), trainer.precision)
        self.is_prepared = True
        if stage == "fit":
            for model in (self, *self.parts.values()):
                model.epochs = self._epochs_to_train()
        if saved is not None:
            self.restore(saved, afresh=stage == "fit" and trainer.current_epoch == 0)
        elif self._start is not None:
            self.load_state_dict(self._start)

    def _epochs_to_train(self) -> int:
        epochs, steps = self.trainer.max_epochs, self.trainer.max_steps
        limits = [epochs or -1, math.ceil(steps / len(self.train_dataloader())) if steps > 0 else -1]
        if max(limits) < 1:
            raise InputError("a model's schedule needs an end.\nSet trainer.max_epochs to 1 or more.")
        return min(limit for limit in limits if limit > 0)

    def configure_optimizers(self) -> Any:
        return StepCounter(self.learning_rate())

    def train_dataloader(self) -> Any:
        """Each step draws its own rows on the device, so the loader only counts steps."""
        return range(self.steps_in_epoch)

    def val_dataloader(self) -> range:
        """One step covers the whole period, for every member."""
        return range(1)

    test_dataloader = predict_dataloader = val_dataloader

    def on_train_start(self) -> None:
        self.warm_up()
        self._seconds = {"init": time.perf_counter() - self._began}
        self._scores = latest_scores(self.history)
        self._show_learning_rate()
        if self._resumed_in_epoch is not None and self._resumed_in_epoch < self.current_epoch:
            self._finish_the_saved_epoch(self._resumed_in_epoch)
        # A fit that resumes in the middle of an epoch does not start that epoch again.
        self.begin_epoch(self.current_epoch)

    def _finish_the_saved_epoch(self, epoch: int) -> None:
        """After a checkpoint from an epoch's last batch, Lightning goes on to the next epoch without validating."""
        self.begin_epoch(epoch)
        is_due = (epoch + 1) % (self.trainer.check_val_every_n_epoch or 1) == 0 or epoch + 1 == self.trainer.max_epochs
        if is_due:
            self._validate_in_training()
        self._end_epoch_once()

    def on_train_epoch_start(self) -> None:
        self.begin_epoch(self.current_epoch)

    def training_step(self, batch: Any, batch_idx: int = 0) -> Any:
        # Counting from the start of the fit gives every member its turn, even when `limit_train_batches` is set.
        step = self.global_step % self.steps_in_epoch
        self.optimizers().step(closure=partial(self.advance, step))  # type: ignore[union-attr]

    def on_train_batch_end(self, *args: Any) -> None:
        self._trained_since_validation = True
        self._show_learning_rate()

    def validation_step(self, batch: int) -> None:
        """Logs the mean over members of each score. `Trainer.validate` scores the latest weights, as a fit does."""
        if self.trainer.sanity_checking:
            return
        if self.trainer.state.fn != "fit":
            self._log_means(self.validate(keep_best=False).scores, logger=True)
            return
        self._validate_in_training()
        # A checkpoint that is saved after this validation must already have the epoch in its history.
        if self.trainer.is_last_batch:
            self._end_epoch_once()

    def on_train_epoch_end(self) -> None:
        trainer = self.trainer
        last = self.current_epoch + 1 == trainer.max_epochs or 0 < trainer.max_steps <= trainer.global_step
        if (last or trainer.should_stop) and self._trained_since_validation:
            self._validate_in_training()
        metrics = self._end_epoch_once()
        if "train/loss" in metrics.means:
            self.log("train/loss", metrics.means["train/loss"][metrics.healthy].nanmean(), logger=False)
        if self.finished or not metrics.healthy.any():
            trainer.should_stop = True

    def test_step(self, batch: int) -> None:
        """Logs what the best weights earn over the test periods, as a run's summary gives it."""
        self._require_usable_weights()
        trials = self.decisions()
        for trial, decisions in enumerate(trials):
            prefix = f"trial_{trial}/test/" if len(trials) > 1 else "test/"
            self.log_figures(prefix, account_metrics(self.market.fill_model.on_host, decisions))

    def predict_step(self, batch: int) -> pandas.DataFrame:
        """The best weights' signal and decision at each test bar."""
        self._require_usable_weights()
        signals = self.signals()
        return signal_table(signals, Band().decide(signals, self.market), self.market)

    def teardown(self, stage: str) -> None:
        self.release()

    def log_figures(self, prefix: str, figures: Mapping[str, float | None]) -> None:
        """A figure that is undefined, such as the Sharpe ratio of never trading, is logged as NaN."""
        for name, value in figures.items():
            self.log(prefix + name, math.nan if value is None else value, batch_size=1)

    def _require_usable_weights(self) -> None:
        if not (self.best_epoch >= 0).any():
            raise InputError("no member has been trained and validated yet.\nFit the model, or load a checkpoint.")

    def _validate_in_training(self) -> None:
        self._trained_since_validation = False
        # A member that has stopped early keeps its last scores, so that the mean stays over the same members.
        for name, values in self.validate_and_record().items():
            self._scores[name] = torch.where(values.isnan(), self._scores.get(name, values), values)
        # The loggers are given whole epochs instead, with each fold's curves.
        self._log_means(self._scores, logger=False)

    def _log_means(self, scores: Mapping[str, Tensor], logger: bool) -> None:
        shown = "val/sharpe" if self.trades else "val/quantile_loss"
        for name, values in scores.items():
            if name.startswith("val/"):
                self.log(name, values.nanmean(), prog_bar=name == shown, logger=logger, batch_size=1)

    def _end_epoch_once(self) -> EpochMetrics:
        if not self.history or self.history[-1].epoch != self.epoch:
            self.log_curves([self.end_epoch()])
        return self.history[-1]

    def log_curves(self, epochs: Sequence[EpochMetrics]) -> None:
        for logger in self.loggers:
            for metrics in epochs:
                logger.log_metrics(metrics.curves(self.members), step=metrics.epoch)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self.is_prepared and self._trainer is not None and self.trainer.training:
            is_recorded = bool(self.history) and self.history[-1].epoch == self.epoch
            checkpoint["unfinished_epoch"] = None if is_recorded else self.epoch

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self._trainer is not None and self.trainer.state.fn == "fit":
            self.log_curves(self.history)
            self.trainer.should_stop = checkpoint.get("finished", False)
            self._resumed_in_epoch = checkpoint.get("unfinished_epoch")
            self._trained_since_validation = self._resumed_in_epoch is not None

    def _show_learning_rate(self) -> None:
        if isinstance(optimizer := self.trainer.optimizers[0], StepCounter):
            optimizer.param_groups[0]["lr"] = self.learning_rate()
