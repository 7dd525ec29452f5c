"""From a model's name and plain settings to the model, and back. A name is a public class, or a class's path."""

import difflib
import importlib
import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

from lightning import LightningModule

from foxhunt_lit.errors import InputError
from foxhunt_lit.market.settings import Market
from foxhunt_lit.models.class_paths import class_at, config_of, path_of
from foxhunt_lit.models.estimators.wrapped import WrappedEstimator
from foxhunt_lit.models.forecasters.graphed_module import GraphedModule
from foxhunt_lit.models.model import Model
from foxhunt_lit.models.wrapping import Wrapper
from foxhunt_lit.settings import build

SUPPLIED_BY_THE_RUN = ("seeds", "market", "environment")
OF_A_MODULE = ("forward", "training_step", "configure_optimizers")
OF_A_REGRESSOR = ("fit", "predict")


@cache
def as_model(kind: type) -> type[Model]:
    """The model class for a plain LightningModule or a scikit-learn regressor, to fit in a Trainer of your own.

    The class that is returned takes the arguments of `kind`, and also a forecaster's settings, such as `window` and
    `horizons`. If `kind` is already a model class, it is returned unchanged.
    """
    name = kind.__name__
    if issubclass(kind, Model):
        if inspect.isabstract(kind):
            raise InputError(f"{name} lacks {_listed(sorted(kind.__abstractmethods__))}, which it must define.")
        return kind
    if issubclass(kind, LightningModule):
        if lacking := [each for each in OF_A_MODULE if getattr(kind, each) is getattr(LightningModule, each)]:
            raise InputError(f"{name} lacks {_listed(lacking)}, which a LightningModule needs to be a model.")
        return GraphedModule.around(kind)
    if lacking := [each for each in OF_A_REGRESSOR if not hasattr(kind, each)]:
        raise InputError(
            f"{name} is not a model: it is neither a LightningModule nor an Agent, and it lacks {_listed(lacking)}, "
            f"which a regressor has.\nA LightningModule needs {_listed(OF_A_MODULE)}, and must come from `lightning`."
        )
    return WrappedEstimator.around(kind)


def model_class(path: str, key: str) -> type[Model]:
    """`key` is the setting that gave the path."""
    if not isinstance(kind := class_at(path, key), type):
        raise InputError(f"{key}={path} is not a model, since it is not a class.")
    return as_model(kind)


def model_called(name: str, key: str) -> type[Model]:
    """`name` is as in `model=NAME`, or is a class's whole path."""
    if "." in name:
        return model_class(name, key)
    public = {each.lower(): each for each in importlib.import_module("foxhunt_lit").__all__ if each[0].isupper()}
    if name not in public:
        close = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(name, public, n=1))
        raise InputError(f"{key} names {name}, which is not a model.\nWrite names as in model=NAME.{close}")
    return model_class(f"foxhunt_lit.{public[name]}", key)


def defaults_of(kind: type[Model]) -> dict[str, Any]:
    parameters = inspect.signature(kind).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty and p.name not in SUPPLIED_BY_THE_RUN}


def build_model(
    kind: type[Model], settings: Mapping[str, Any], section: str, seeds: tuple[int, ...], market: Market | None
) -> Model:
    supplied = dict(zip(SUPPLIED_BY_THE_RUN, (seeds, market, None), strict=True))
    taken = inspect.signature(kind).parameters
    return build(kind, settings, section, **{name: value for name, value in supplied.items() if name in taken})


def model_config(model: Any) -> dict[str, Any]:
    """The `model` section of a config for a class or an instance: its `_target_`, and its settings as plain data.

    An instance gives only its settings. Every member is made anew, so no weights of the instance are used.
    """
    kind = model if isinstance(model, type) else type(model)
    wrapper = as_model(kind)
    target = {"_target_": path_of(wrapper.wrapped if issubclass(wrapper, Wrapper) else kind)}
    if model is kind:
        return target
    if isinstance(model, Model):
        for name in SUPPLIED_BY_THE_RUN:
            if getattr(model.settings, name, None) not in (None, (0,)):
                raise InputError(f"a run sets a model's {name} itself.\nLeave it out of the model, and pass settings.")
        return target | {name: value for name, value in model.hparams.items() if name not in SUPPLIED_BY_THE_RUN}
    if isinstance(model, LightningModule):
        return config_of(model, _arguments_of(model, ("features", "horizons")), "model")
    return config_of(
        model, model.get_params(deep=False) if hasattr(model, "get_params") else _arguments_of(model), "model"
    )


def _arguments_of(instance: Any, supplied: tuple[str, ...] = ()) -> dict[str, Any]:
    """What an object was made with, from its hyperparameters or from attributes of the same names."""
    kind, known = type(instance), vars(instance) | dict(getattr(instance, "hparams", {}))
    named = [each for each in inspect.signature(kind).parameters.values() if each.name not in supplied]
    names = [each.name for each in named if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"each fold needs a new {kind.__name__}, and this one does not keep its argument {unknown[0]}.\n"
            "Pass the class, with its arguments as model.* settings, or call self.save_hyperparameters() in __init__."
        )
    if len(names) < len(named) and "__init__" in vars(kind) and any(each.kind is each.VAR_KEYWORD for each in named):
        if not getattr(instance, "hparams", None):
            raise InputError(
                f"{kind.__name__} takes keywords that it does not name, so it cannot be made again for each fold.\n"
                "Pass the class, with its arguments as model.* settings."
            )
        names += [name for name in instance.hparams if name not in supplied]
    return {name: known[name] for name in names}


def _listed(names: list[str] | tuple[str, ...]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
