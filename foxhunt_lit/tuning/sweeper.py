"""What `--multirun` was asked for: a study, or a plain grid."""

from functools import partial

from hydra.types import TaskFunction

from foxhunt_lit.errors import InputError
from foxhunt_lit.experiment.overrides import as_typed, asks_for_a_study, keys_of
from foxhunt_lit.tuning.cluster import Cluster
from foxhunt_lit.tuning.grid import run_grid
from foxhunt_lit.tuning.multirun import Multirun
from foxhunt_lit.tuning.plan import Plan
from foxhunt_lit.tuning.space import Space
from foxhunt_lit.tuning.study import run_study


def sweep(multirun: Multirun, task: TaskFunction, arguments: list[str]) -> None:
    base, overrides = multirun.base, multirun.parse(arguments)
    if base.resume is not None:
        raise InputError("resume carries on one run.\nLeave out -m. A study carries on when its command is run again.")
    if not asks_for_a_study(base, keys_of(arguments)) and not any(each.is_interval_sweep() for each in overrides):
        run_grid(multirun, task, overrides)
        return

    space = Space.load(base.sweep).overridden(overrides)
    fixed = [str(each.input_line) for each in overrides if not each.is_sweep_override()]
    if space.model is not None and "model" not in keys_of(fixed):
        fixed.insert(0, f"model={space.model}")
    plan = Plan.make(multirun.compose(fixed), space, keys_of(fixed))
    cluster = None if multirun.is_local else Cluster(partial(multirun.launcher, plan.folder), fixed)
    run_study(plan, [as_typed(argument) for argument in fixed], cluster)
