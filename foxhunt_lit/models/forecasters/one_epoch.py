"""One more epoch of a plain LightningModule, in a Trainer of its own that resumes from a checkpoint in memory."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from lightning_utilities import apply_to_collection
from torch import Tensor

from foxhunt_lit.datamodule.batches import RowLoader
from foxhunt_lit.errors import InputError
from foxhunt_lit.models.class_paths import is_plain
from foxhunt_lit.terminal import first_line


class TrainedEpoch(NamedTuple):
    """`logged` holds what the module logged, and `stopped` says whether it asked for training to end."""

    checkpoint: dict[str, Any]
    loss: float
    batches: int
    learning_rate: float
    logged: dict[str, float]
    stopped: bool


class MemoryCheckpoints(CheckpointIO):
    def __init__(self, checkpoint: dict[str, Any] | None) -> None:
        self.checkpoint = checkpoint or {}

    def save_checkpoint(self, checkpoint: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        # The module is made again from the run's settings, and its hyperparameters may be any objects.
        kept = {key: value for key, value in checkpoint.items() if key != "hyper_parameters"}
        self.checkpoint = apply_to_collection(kept, np.generic, np.generic.item)

    def load_checkpoint(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self.checkpoint

    def remove_checkpoint(self, path: Any) -> None:
        self.checkpoint = {}


def state_beside_weights(module: LightningModule) -> dict[str, Any]:
    """Which parameters are frozen, and the module's attributes that are plain data."""
    own = {name: each for name, each in vars(module).items() if not name.startswith("_") and name != "training"}
    return {
        "frozen": [name for name, each in module.named_parameters() if not each.requires_grad],
        "attributes": {name: each for name, each in own.items() if is_plain(each)},
    }


def restore_module(module: LightningModule, checkpoint: Mapping[str, Any]) -> None:
    """Puts back the module's weights, and what `state_beside_weights` gave."""
    module.load_state_dict(checkpoint["state_dict"])
    vars(module).update(checkpoint["attributes"])
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(name not in checkpoint["frozen"])


class CarryModuleOn(Callback):
    """Starts the epoch with the module as the last one left it, whatever its once-a-fit hooks have just done again."""

    def __init__(self, checkpoint: dict[str, Any] | None) -> None:
        self._checkpoint = checkpoint

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint |= state_beside_weights(module)

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self._checkpoint is not None:
            restore_module(module, self._checkpoint)


class EndAfterOneEpoch(Checkpoint):
    """Lightning calls a Checkpoint after the module's own hooks, so those still see the true `max_epochs`."""

    def __init__(self) -> None:
        self.losses: list[Tensor] = []
        self.batches = 0

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *args: Any) -> None:
        self.batches += 1
        if isinstance(outputs, Mapping) and "loss" in outputs:
            self.losses.append(outputs["loss"].detach().float().mean() * trainer.accumulate_grad_batches)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.fit_loop.max_epochs = trainer.current_epoch + 1


def fit_one_epoch(
    module: LightningModule,
    train: RowLoader,
    validation: RowLoader,
    *,
    device: torch.device,
    checkpoint: dict[str, Any] | None,
    arguments: Mapping[str, Any],
) -> TrainedEpoch:
    """The validation batches are used only if the module has a `validation_step`."""
    memory, end = MemoryCheckpoints(checkpoint), EndAfterOneEpoch()
    with _without_announcements():
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            logger=DummyLogger(),
            callbacks=[CarryModuleOn(checkpoint), end],
            plugins=[memory, LightningEnvironment()],
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            **arguments,
        )
        validates = is_overridden("validation_step", module)
        try:
            trainer.fit(module, train, validation if validates else None, ckpt_path="memory" if checkpoint else None)
        except MisconfigurationException as error:
            raise InputError(f"Lightning cannot train {type(module).__name__}: {first_line(error)}") from error
        trainer.save_checkpoint("memory", weights_only=False)
    return TrainedEpoch(
        memory.checkpoint,
        float(torch.stack(end.losses).mean()) if end.losses else torch.nan,
        end.batches,
        float(trainer.optimizers[0].param_groups[0].get("lr", 0.0)),
        {name: float(value) for name, value in trainer.callback_metrics.items()},
        trainer.should_stop or 0 < trainer.max_steps <= trainer.global_step,
    )


@contextmanager
def _without_announcements() -> Iterator[None]:
    """Each new Trainer would list the devices again, and advise on data loaders that have no workers."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.INFO))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=PossibleUserWarning)
            yield
    finally:
        logging.disable(before)
