"""Foxhunt Lit: walk-forward training and tuning of trading models.

The names in `__all__` are the whole public API. Each loads on first use, since torch takes seconds to import.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foxhunt_lit.agents.ppo import PPO
    from foxhunt_lit.data.datamodule import WalkForward
    from foxhunt_lit.data.folds import Folds
    from foxhunt_lit.data.readers.files import BarFiles
    from foxhunt_lit.data.synthetic import Synthetic
    from foxhunt_lit.errors import InputError
    from foxhunt_lit.market.costs import Market
    from foxhunt_lit.market.gym import TradingEnv
    from foxhunt_lit.tuning.pruning import KeepBest

__version__ = "0.1.0"
__all__ = ["PPO", "BarFiles", "Folds", "InputError", "KeepBest", "Market", "Synthetic", "TradingEnv", "WalkForward"]

_HOMES = {
    "PPO": "agents.ppo",
    "BarFiles": "data.readers.files",
    "Folds": "data.folds",
    "InputError": "errors",
    "KeepBest": "tuning.pruning",
    "Market": "market.costs",
    "Synthetic": "data.synthetic",
    "TradingEnv": "market.gym",
    "WalkForward": "data.datamodule",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
