"""Forecasting through CUDA graphs. A small network's forecast otherwise spends most of its time starting kernels."""

from collections.abc import Callable

import torch
from torch import Tensor

# A graph keeps its activations for as long as it exists, so the widest of them is held to this many numbers.
MOST_NUMBERS = 2**25
# Rows that need more replays than this keep the GPU busy without a graph.
MOST_REPLAYS = 8


def predict_in_graphs(
    predict: Callable[[Tensor], dict[str, Tensor]], rows: Tensor, numbers_each: int
) -> dict[str, Tensor] | None:
    """The predictions at `rows`, by a `predict` that replays graphs, or None if they are too many to gain from it.

    A batch is padded to a power of two by repeating its last row, so that a few graphs serve every member and period.
    """
    largest = 2 ** (max(MOST_NUMBERS // numbers_each, 1).bit_length() - 1)
    size = min(2 ** (len(rows) - 1).bit_length(), largest)
    if not 0 < len(rows) <= MOST_REPLAYS * size:
        return None
    padded = torch.cat([rows, rows[-1:].expand(-len(rows) % size)]).view(-1, size)
    batches = [predict(batch) for batch in padded]
    return {name: torch.cat([each[name] for each in batches])[: len(rows)] for name in batches[0]}
