"""A plain grid: one whole run for each combination of values."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from hydra.core.override_parser.types import Override
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from foxhunt_lit import terminal
from foxhunt_lit.errors import InputError, TrainingError
from foxhunt_lit.experiment.config import RunConfig
from foxhunt_lit.experiment.folder import fresh_path, require_unused
from foxhunt_lit.experiment.overrides import quoted, to_plain
from foxhunt_lit.experiment.runner import Job


def compose_job(context: HydraContext, base: DictConfig, arguments: Sequence[str]) -> dict[str, object]:
    composed = context.config_loader.load_sweep_config(base, list(arguments))
    with open_dict(composed):
        del composed["hydra"]
    return to_plain(composed)


def run_grid(context: HydraContext, base: DictConfig, launcher: Launcher, overrides: Sequence[Override]) -> None:
    """Checks every combination before it trains any. One that then fails does not stop the rest."""
    if base.resume is not None:
        raise InputError("resume carries on one run.\nLeave out -m, and name that run's own folder.")
    jobs = [list(job) for job in product(*map(_choices, overrides))]
    if base.out is not None:
        require_unused(Path(base.out).expanduser())
    for job in jobs:
        Job.prepare(RunConfig.parse(compose_job(context, base, job)))

    out, failures = Path(base.out or fresh_path("grid")), []
    varied = [index for index, override in enumerate(overrides) if override.is_sweep_override()]
    labels = [" ".join(job[index].lstrip("+") for index in varied) for job in jobs]
    for number, (job, label) in enumerate(zip(jobs, labels, strict=True)):
        job.append(f"out={quoted(str(out / str(number)))}")
        if label and base.tracking.run_name is None:
            job.append(f"tracking.run_name={quoted(label)}")
    for number, result in enumerate(launcher.launch(jobs, initial_job_idx=0)):
        if isinstance(error := result.return_value, InputError | TrainingError):
            terminal.fail(f"run {number} ({labels[number]}): {error}")
            failures.append(number)
        elif error is not None:
            raise error
    if failures:
        raise TrainingError(f"{len(failures)} of {len(jobs)} runs failed.")


def _choices(override: Override) -> list[str]:
    key = override.get_key_element()
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if not override.is_discrete_sweep():
        raise InputError(f"{key.lstrip('+')} is given a range, and a grid needs values.\nList them: 1e-3,1e-4")
    return [f"{key}={value}" for value in override.sweep_string_iterator()]
