"""A fill model's tables as tensors, on the device that a model trains on."""

import numpy as np
import torch
from torch import Tensor

from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.market.pricing import CostTerms, Pricing, RowTables


class TensorFills(Pricing[Tensor]):
    """Prices orders as the fill model `on_host` does, and has its tables under the same names.

    On the CPU the two share their memory. An account is always kept with `on_host`.
    """

    def __init__(self, on_host: FillModel, prices: Tensor) -> None:
        self.on_host, self.prices, self.history = on_host, prices, on_host.history
        self.compounds, self.same_close = on_host.compounds, on_host.same_close
        self.tables = RowTables(*map(self.tensor_of, on_host.tables))
        self.terms = CostTerms(*map(self.tensor_of, on_host.terms))
        self.signed_units, self.fills_any_market_order, self.outside, self.closing = map(
            self.tensor_of, (on_host.signed_units, on_host.fills_any_market_order, on_host.outside, on_host.closing)
        )
        self.growth, self.move, self.earns = map(self.tensor_of, (on_host.growth, on_host.move, on_host.earns))
        self._span: Tensor | None = None

    def span(self) -> Tensor:
        if self._span is None:
            self._span = self.tensor_of(self.on_host.span())
        return self._span

    def tensor_of(self, table: np.ndarray) -> Tensor:
        """The table on this device. A value that all rows share is still stored only once."""
        if table.strides[0] == 0:
            return torch.tensor(table[0], device=self.prices.device).expand(table.shape)
        return torch.as_tensor(table, device=self.prices.device)
