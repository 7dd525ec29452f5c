"""Plain LightningModules whose steps a graph can repeat."""

import lightning
import torch
from torch import nn


class Steady(lightning.LightningModule):
    def __init__(self, features, window=2, dropout=0.0):
        super().__init__()
        layers = nn.Linear(window * features, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 2)
        self.layers = nn.Sequential(nn.Flatten(), *layers)

    def forward(self, past):
        return self.layers(past)

    def loss(self, batch, index):
        return nn.functional.mse_loss(self(batch[0]), batch[1])

    def training_step(self, batch, index):
        self.log("last", loss := self.loss(batch, index), prog_bar=True)
        self.log_dict({"both": 2 * loss, "constant": 3.0}, on_epoch=True)
        return {"loss": loss}

    def validation_step(self, batch, index):
        self.log("val", self.loss(batch, index))

    def configure_optimizers(self):
        # A bias before BatchNorm has no gradient but rounding, which Adam's usual epsilon would magnify.
        return torch.optim.AdamW(self.parameters(), 0.01, eps=1e-4)


class Attending(Steady):
    def __init__(self, features, window=2):
        super().__init__(8, window)
        self.recurrence = nn.GRU(features, 8, batch_first=True)
        self.attention = nn.TransformerEncoderLayer(8, 1, 16, dropout=0.0, batch_first=True)

    def forward(self, past):
        return self.layers(self.attention(self.recurrence(past)[0]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)


class Adversarial(Steady):
    """It makes a backward pass of its own within the step, whose gradients Lightning then clears."""

    def training_step(self, batch, index):
        past = batch[0].clone().requires_grad_()
        self.loss((past, batch[1]), index).backward()
        return super().training_step((past.detach() + 0.01 * past.grad.tanh(), batch[1]), index)
