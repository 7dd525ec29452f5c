"""Checkpoints that are whole or absent, and that load without running pickled code."""

import pickle
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from foxhunt_lit.errors import InputError
from foxhunt_lit.experiment.folder import FORMAT_VERSION, atomic, check_version


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning stages a checkpoint in the temporary folder and copies it over, which a kill can cut short."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with atomic(Path(path)) as file:
            torch.save({**checkpoint, "format_version": FORMAT_VERSION}, file)

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return load_tensors(Path(path), "Restore it, or delete it to train from the start.")


def load_tensors(path: Path, if_damaged: str) -> dict[str, Any]:
    try:
        contents: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        check_version(contents["format_version"], path)
    except (OSError, RuntimeError, EOFError, LookupError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is damaged, or holds more than tensors and plain data.\n{if_damaged}") from error
    return contents


class SaveEvery(Checkpoint):
    """Saves after every `epochs` epochs, and after the last."""

    def __init__(self, path: Path, epochs: int) -> None:
        self._path, self._epochs = path, epochs

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        done = trainer.current_epoch + 1
        if done % self._epochs == 0 or done == trainer.max_epochs or trainer.should_stop:
            trainer.save_checkpoint(self._path, weights_only=False)
