"""Foxhunt Lit: walk-forward training and tuning of trading models.

The names in `__all__` are the whole public API. Each loads on first use, since torch takes seconds to import.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foxhunt_lit.agents.dqn import DQN
    from foxhunt_lit.agents.iql import IQL
    from foxhunt_lit.agents.ppo import PPO
    from foxhunt_lit.data.datamodule import WalkForward
    from foxhunt_lit.data.folds import Folds
    from foxhunt_lit.data.readers.files import BarFiles
    from foxhunt_lit.data.synthetic import Synthetic
    from foxhunt_lit.ensemble.ensemble import Ensemble
    from foxhunt_lit.errors import InputError
    from foxhunt_lit.forecasters.cfc import CfC
    from foxhunt_lit.forecasters.diffusion import Diffusion
    from foxhunt_lit.forecasters.heads import QuantileHead
    from foxhunt_lit.forecasters.kan import KAN
    from foxhunt_lit.forecasters.layers import InputGate
    from foxhunt_lit.forecasters.linear import Linear
    from foxhunt_lit.forecasters.mamba2 import Mamba2
    from foxhunt_lit.forecasters.neural import Neural, NeuralSettings
    from foxhunt_lit.forecasters.tft import TFT
    from foxhunt_lit.forecasters.tggn import TGGN
    from foxhunt_lit.forecasters.tlob import TLOB
    from foxhunt_lit.forecasters.xlstm import XLSTM
    from foxhunt_lit.live.predictor import Predictor
    from foxhunt_lit.market.costs import Market
    from foxhunt_lit.market.gym import TradingEnv
    from foxhunt_lit.tuning.pruning import KeepBest

__version__ = "0.1.0"
__all__ = [
    "DQN",
    "IQL",
    "KAN",
    "PPO",
    "TFT",
    "TGGN",
    "TLOB",
    "XLSTM",
    "BarFiles",
    "CfC",
    "Diffusion",
    "Ensemble",
    "Folds",
    "InputError",
    "InputGate",
    "KeepBest",
    "Linear",
    "Mamba2",
    "Market",
    "Neural",
    "NeuralSettings",
    "Predictor",
    "QuantileHead",
    "Synthetic",
    "TradingEnv",
    "WalkForward",
]

_HOMES = {
    "DQN": "agents.dqn",
    "IQL": "agents.iql",
    "PPO": "agents.ppo",
    "CfC": "forecasters.cfc",
    "Diffusion": "forecasters.diffusion",
    "Ensemble": "ensemble.ensemble",
    "KAN": "forecasters.kan",
    "Linear": "forecasters.linear",
    "Mamba2": "forecasters.mamba2",
    "TFT": "forecasters.tft",
    "TGGN": "forecasters.tggn",
    "TLOB": "forecasters.tlob",
    "XLSTM": "forecasters.xlstm",
    "InputGate": "forecasters.layers",
    "Neural": "forecasters.neural",
    "NeuralSettings": "forecasters.neural",
    "QuantileHead": "forecasters.heads",
    "BarFiles": "data.readers.files",
    "Folds": "data.folds",
    "InputError": "errors",
    "KeepBest": "tuning.pruning",
    "Market": "market.costs",
    "Predictor": "live.predictor",
    "Synthetic": "data.synthetic",
    "TradingEnv": "market.gym",
    "WalkForward": "data.datamodule",
    # Logged MLflow models call this.
    "_load_pyfunc": "live.predictor",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
