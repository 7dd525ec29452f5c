"""`foxhunt train` and `python train.py`."""

import os
import sys
from typing import TYPE_CHECKING

import typer

from foxhunt_lit.errors import InputError

if TYPE_CHECKING:
    from omegaconf import DictConfig


def command(context: typer.Context) -> None:
    """Train a model walk-forward: foxhunt train model=ppo [KEY=VALUE ...]"""
    import hydra

    from foxhunt_lit.experiment.overrides import for_hydra, hydra_errors, shipped

    # Hydra's parser wants all the settings in one unbroken row.
    flags = [argument for argument in context.args if argument in ("-m", "--multirun")]
    rest = [for_hydra(argument, bool(flags)) for argument in context.args if argument not in flags]
    sys.argv[1:] = [*flags, *rest]
    # Otherwise Hydra prints any failure itself and exits with 1.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    failures: list[Exception] = []

    def task(composed: "DictConfig") -> Exception | None:
        # Hydra answers an exception by printing the whole command line, passwords included, so it never sees one.
        try:
            run(composed)
        except Exception as error:
            failures.append(error)
            return error
        return None

    with hydra_errors():
        hydra.main(str(shipped("conf")), "train", version_base="1.3")(task)()
        if failures:
            raise failures[0]


def run(composed: "DictConfig") -> None:
    from hydra.core.hydra_config import HydraConfig

    from foxhunt_lit.experiment.config import RunConfig
    from foxhunt_lit.experiment.overrides import asks_for_a_study, keys_of, to_plain
    from foxhunt_lit.experiment.startup import importing

    config, given = to_plain(composed), keys_of(HydraConfig.get().overrides.task)
    if asks_for_a_study(composed.sweep, given):
        raise InputError("a study needs -m.\nWrite: foxhunt train -m sweep=ppo study.trials=50")
    if config["resume"] is not None:
        with importing():
            from foxhunt_lit.experiment.resume import resume

        resume(config, given)
    else:
        with importing():
            parsed = RunConfig.parse(config)
            from foxhunt_lit.experiment.runner import Job, train_and_show

        train_and_show(Job.prepare(parsed, given))
