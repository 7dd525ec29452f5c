"""A plain grid: one whole run for each combination of values."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from hydra.core.override_parser.types import Override
from hydra.types import TaskFunction

from foxhunt_lit import terminal
from foxhunt_lit.errors import InputError, TrainingError
from foxhunt_lit.experiment.config import RunConfig
from foxhunt_lit.experiment.folder import fresh_path, require_unused, write_json, writing_to
from foxhunt_lit.experiment.overrides import quoted
from foxhunt_lit.experiment.runner import PLANNED_TRIES, Job
from foxhunt_lit.tuning.multirun import Multirun


def run_grid(multirun: Multirun, task: TaskFunction, overrides: Sequence[Override]) -> None:
    """Checks every combination before it trains any. One that then fails does not stop the rest."""
    base = multirun.base
    jobs = [list(job) for job in product(*map(_choices, overrides))]
    if base.out is not None:
        require_unused(Path(base.out).expanduser())
    tries = [_checked(multirun, job) for job in jobs]

    out, failures = Path(base.out or fresh_path("grid")).expanduser(), []
    with writing_to(out):
        out.mkdir(parents=True, exist_ok=True)
        write_json(out / PLANNED_TRIES, {"tries": [each for each in tries if each]})
    varied = [index for index, override in enumerate(overrides) if override.is_sweep_override()]
    labels = [" ".join(job[index].lstrip("+") for index in varied) for job in jobs]
    for number, (job, label) in enumerate(zip(jobs, labels, strict=True)):
        job.append(f"out={quoted(str(out / str(number)))}")
        if label and base.tracking.run_name is None:
            job.append(f"tracking.run_name={quoted(label)}")
    for number, result in enumerate(multirun.launcher(out, task).launch(jobs, initial_job_idx=0)):
        if isinstance(error := result.return_value, InputError | TrainingError):
            terminal.fail(f"run {number} ({labels[number]}): {error}")
            failures.append(number)
        elif error is not None:
            raise error
    if failures:
        raise TrainingError(f"{len(failures)} of {len(jobs)} runs failed.")


def _checked(multirun: Multirun, arguments: list[str]) -> dict[str, str] | None:
    """The combination as a try, if it trades."""
    job = Job.prepare(RunConfig.parse(multirun.compose(arguments)))
    return job.attempt if job.model.trades else None


def _choices(override: Override) -> list[str]:
    key = override.get_key_element()
    if not override.is_sweep_override():
        return [str(override.input_line)]
    return [f"{key}={value}" for value in override.sweep_string_iterator()]
