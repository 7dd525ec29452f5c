"""A trained forecaster, with its rule."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from foxhunt_lit.forecasters.rule import choose
from foxhunt_lit.forecasters.scores import QUANTILES
from foxhunt_lit.forecasters.targets import Targets
from foxhunt_lit.forecasters.windows import Windows
from foxhunt_lit.market.costs import Market
from foxhunt_lit.training.trader import Advice, Kept, Scene, Trader, as_market_orders

if TYPE_CHECKING:
    from foxhunt_lit.forecasters.forecaster import Forecaster


class ForecastTrader(Trader):
    network: nn.Module

    def __init__(self, kept: Kept, model: "Forecaster", network: nn.Module) -> None:
        super().__init__(kept)
        self._model, self.network = model, network.eval().requires_grad_(False)
        self._holdings = torch.tensor((model.settings.market or Market()).holdings)

    def inputs(self, scene: Scene) -> dict[str, Tensor]:
        model = self._model
        model.windows = Windows(scene.seen_by(self.kept), model.settings.window)
        return dict(zip(model.input_names, model.inputs(scene.rows), strict=True))

    def advise(self, scene: Scene) -> Advice:
        model, settings, kept = self._model, self._model.settings, self.kept.tensors
        model.windows = Windows(scene.seen_by(self.kept), settings.window)
        batches = [self.network(*model.inputs(rows)) for rows in scene.rows.split(model.at_once)]
        targets = Targets.of(scene.history, settings.target, settings.horizons)[scene.rows.numpy()]
        outputs = {name: torch.cat([each[name] for each in batches]).double().numpy() for name in batches[0]}
        outputs |= {name: targets.in_units(outputs[name]) for name in ("mean", *QUANTILES)}
        forecasts = {
            f"{name}_{horizon}": values[:, index] * (1.0 if kept["usable"] else torch.nan)
            for index, horizon in enumerate(settings.horizons)
            for name, values in outputs.items()
        }
        if not model.trades:
            return Advice(None, forecasts)
        gain = torch.from_numpy(outputs["mean"][:, int(kept["horizon"]), None])
        plan = choose(gain, kept["band"] * scene.cost()[:, None], self._holdings)
        return Advice(as_market_orders(torch.where(kept["trade"], plan, self._holdings.abs().argmin())), forecasts)
