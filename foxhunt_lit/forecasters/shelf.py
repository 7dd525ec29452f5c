"""Where the members that are not training wait."""

from typing import Any, Self

import torch
from torch import Tensor


class Shelf(torch.nn.Module):
    """Tensors with a leading member axis. They are saved with the model, but stay on the host when it moves.

    So a card holds one member, however many folds and seeds there are.
    """

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        self.put(**tensors)

    def put(self, **tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.cpu())

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(name)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        return self
