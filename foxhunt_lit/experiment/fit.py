"""One `Trainer.fit`, without Lightning's own messages."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, Timer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.profilers import Profiler
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from foxhunt_lit.compute.device import Device, feeding_a_gpu, keeping_algorithm_choice, tune_process
from foxhunt_lit.datamodule.walk_forward import WalkForward
from foxhunt_lit.errors import InputError, Interrupted, OutOfMemory
from foxhunt_lit.experiment.checkpoints import AtomicCheckpointIO
from foxhunt_lit.experiment.trainer_settings import TrainerSettings
from foxhunt_lit.models.interface import Precision
from foxhunt_lit.models.model import Model

# Lightning reports these two mistakes in a config with built-in exceptions, so only their words tell them apart.
BAD_SETTING_MESSAGES = ("Early stopping conditioned on metric", "`val_check_interval` (")


@dataclass(frozen=True)
class FitProgress:
    """How far a fit has come, so that a study can carry it on in another Trainer."""

    optimizer_steps: int = 0
    logged_steps: int = 0
    seconds: float = 0.0
    """The training time that counts against `max_time`."""
    stop_requested: bool = False
    """Whether the model, a callback or a limit has asked to stop. `min_epochs` and `min_steps` can delay that."""
    stopped: bool = False
    """Whether the fit has ended for that reason, and so needs no more epochs."""

    @staticmethod
    def of(trainer: Trainer) -> "FitProgress":
        """Reads the progress of a Trainer whose fit has returned."""
        loop = trainer.fit_loop
        return FitProgress(
            optimizer_steps=trainer.global_step,
            logged_steps=loop.epoch_loop._batches_that_stepped,
            seconds=max((timer.time_elapsed() for timer in _timers(trainer)), default=0.0),
            stop_requested=trainer.should_stop,
            stopped=(trainer.should_stop and loop._can_stop_early) or _at_max_steps(trainer),
        )


class EpochRange(Callback):
    """Trains only `epochs` of a longer fit, with the counters as the epochs before them left them in `before`."""

    def __init__(self, epochs: range, before: FitProgress) -> None:
        self._epochs, self._before = epochs, before

    def restore_counters(self, trainer: Trainer) -> None:
        """Called before the fit, since a model reads the counters while it is set up."""
        done = dict.fromkeys(("ready", "started", "processed", "completed"), self._epochs.start)
        trainer.fit_loop.epoch_progress.load_state_dict({"total": done, "current": done})
        loop, steps = trainer.fit_loop.epoch_loop, self._before.optimizer_steps
        loop.manual_optimization.optim_step_progress.total.completed = steps
        loop.automatic_optimization.optim_progress.optimizer.step.total.completed = steps
        loop._batches_that_stepped = self._before.logged_steps
        for timer in _timers(trainer):
            timer.load_state_dict({"time_elapsed": {"train": self._before.seconds}})

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop |= self._before.stop_requested

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        # Moving the last epoch leaves `should_stop` to mean that the whole fit is over, and overrides `min_epochs`.
        if trainer.current_epoch + 1 >= self._epochs.stop:
            trainer.fit_loop.max_epochs = self._epochs.stop


class StopAtMaxSteps(Callback):
    """Turns `max_steps` into a request to stop, so that the last weights are validated and saved as at any stop."""

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        trainer.should_stop |= _at_max_steps(trainer)


def _at_max_steps(trainer: Trainer) -> bool:
    return 0 <= trainer.max_steps <= trainer.global_step


def _timers(trainer: Trainer) -> list[Timer]:
    return [each for each in trainer.callbacks if isinstance(each, Timer)]  # type: ignore[attr-defined]


def precision_on(device: Device, settings: TrainerSettings) -> Precision:
    """The precision to train at: the user's choice, or for `auto`, bf16 on a GPU that has it."""
    if settings.precision != "auto":
        return settings.precision
    has_bf16 = device.accelerator == "cuda" and torch.cuda.get_device_capability(device.index) >= (8, 0)
    return "bf16-mixed" if has_bf16 else "32-true"


@contextmanager
def advising_on_memory(model: Model, device: Device) -> Iterator[None]:
    """Turns a lack of memory into an error that names the model's settings to change."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise OutOfMemory(f"out of memory on {device.accelerator}.\n{model.memory_advice}") from error
        raise


@contextmanager
def _translating_lightning_errors() -> Iterator[None]:
    try:
        yield
    except SystemExit as error:
        # Lightning answers a KeyboardInterrupt by exiting the process.
        if isinstance(error.__context__, KeyboardInterrupt):
            raise Interrupted from None
        raise
    except (MisconfigurationException, RuntimeError, ValueError) as error:
        if isinstance(error, MisconfigurationException) or str(error).strip().startswith(BAD_SETTING_MESSAGES):
            raise InputError(f"{str(error).strip()}\nCorrect the callbacks or trainer settings.") from error
        raise


def _trainer_arguments(model: Model, settings: TrainerSettings) -> dict[str, Any]:
    """The user's arguments that the model leaves to the Trainer, over this package's defaults."""
    arguments = {"max_epochs": settings.max_epochs, "enable_model_summary": False, "num_sanity_val_steps": 0}
    arguments |= model.claim_trainer_arguments(settings.extras)
    # Lightning's own fast_dev_run would also switch off MLflow and the checkpoint.
    if batches := arguments.pop("fast_dev_run", None):
        arguments |= {"max_epochs": 1, "limit_train_batches": batches}
    return arguments


def fit(
    model: Model,
    data: WalkForward,
    settings: TrainerSettings,
    device: Device,
    *,
    logger: Logger | Sequence[Logger] | None = None,
    callbacks: Sequence[Callback] = (),
    checkpoint: Path | None = None,
    epochs: range | None = None,
    before: FitProgress | None = None,
    profiler: Profiler | None = None,
    folder: Path | None = None,
) -> FitProgress:
    """Fits `model` on `data`, from `checkpoint` if one is given, and returns how far it came.

    With `epochs`, it trains only that part of `settings.max_epochs`, and `before` is what the earlier parts returned.
    `folder` is the Trainer's `default_root_dir`, which callbacks may write to.
    """
    tune_process(device)
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # A callback logs at this level only what it was asked for, such as a model's summary.
    logging.getLogger("lightning.pytorch.callbacks").setLevel(logging.INFO)
    arguments, model.fuses_on_the_cpu = _trainer_arguments(model, settings), True
    part = [EpochRange(epochs, before or FitProgress())] if epochs else []
    with warnings.catch_warnings(), keeping_algorithm_choice(), _translating_lightning_errors():
        # Advice on loader workers and idle GPUs, and torch's notes to developers, are nothing a user can act on.
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")
        # A member that has stopped early has no batches to give.
        warnings.filterwarnings("ignore", message="train_dataloader yielded None")
        warnings.filterwarnings("ignore", module=r"torch\._inductor")
        if checkpoint or (epochs and epochs.start):
            warnings.filterwarnings("ignore", message="Checkpoint directory .* exists and is not empty")
        trainer = Trainer(
            accelerator=device.accelerator,
            devices=[device.index] if device.accelerator == "cuda" else 1,
            precision=precision_on(device, settings),
            check_val_every_n_epoch=settings.check_val_every_n_epoch,
            logger=logger or False,
            callbacks=[*callbacks, *part, *([StopAtMaxSteps()] if "max_steps" in arguments else [])],
            # Naming the environment keeps Lightning from taking a Slurm job for a distributed one.
            plugins=[AtomicCheckpointIO(behind=device.accelerator == "cuda"), LightningEnvironment()],
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
            profiler=profiler,
            default_root_dir=folder,
            **arguments,
        )
        for each in part:
            each.restore_counters(trainer)
        with advising_on_memory(model, device), feeding_a_gpu(device, model.uses_host_threads):
            trainer.fit(model, data, ckpt_path=checkpoint)
    return FitProgress.of(trainer)
