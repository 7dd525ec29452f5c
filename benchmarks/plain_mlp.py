"""The manual's plain LightningModule, and the same module with a hook that keeps it in its own Trainers."""

from typing import Any

import lightning
import torch
from torch import Tensor, nn


class MLP(lightning.LightningModule):
    def __init__(self, features: int, window: int, horizons: int) -> None:
        super().__init__()
        hidden = nn.Linear(window * features, 32), nn.BatchNorm1d(32), nn.ReLU()
        self.layers = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(32, horizons))

    def forward(self, past: Tensor) -> Tensor:
        return self.layers(past)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        return nn.functional.mse_loss(self(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=0.01, weight_decay=1.0)


class HookedMLP(MLP):
    def on_train_batch_start(self, *args: Any) -> None:
        pass
