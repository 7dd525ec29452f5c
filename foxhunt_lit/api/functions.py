"""`train`, `tune`, `backtest`, `update`, `load` and `compare`. Each calls the code of the command of its name."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foxhunt_lit.api.process import isolated, isolated_record, isolated_run
from foxhunt_lit.api.results import Comparison, Result, StudyResult
from foxhunt_lit.errors import InputError

if TYPE_CHECKING:
    from foxhunt_lit.tuning.space import Space
    from foxhunt_lit.tuning.study_config import StudyConfig

Place = str | os.PathLike[str]


def train(
    data: Any = None,
    model: Any = None,
    settings: Mapping[str, Any] | None = None,
    *,
    out: Place | None = None,
    resume: Place | None = None,
    config_dir: Place | None = None,
) -> Result:
    """Trains a model walk-forward, prices its test periods, and records the run.

    Args:
        data: Bars, as a pandas, Polars or Arrow table, or the path of a file, folder or glob. With None they are what
            `settings` name, which by default is the sample series.
        model: A name such as "linear", a class's path, a class, or an instance whose settings are copied. By default,
            PPO.
        settings: Values by the command line's keys, such as `{"market": "futures", "market.fee_bps": 2}`.
        out: A new folder for the run. By default, one under outputs/.
        resume: The folder of a run to carry on.
        config_dir: A folder of your own config files, such as experiment/NAME.yaml.

    Raises:
        InputError: The data or a setting is not valid. The message names the fix.
        TrainingError: Training began and gave no usable model.
    """
    with isolated_run():
        from foxhunt_lit.api.request import Request
        from foxhunt_lit.api.tables import as_path
        from foxhunt_lit.experiment.launch import launch
        from foxhunt_lit.experiment.overrides import asks_for_a_study, checked_config_dir

        with as_path(data, "bars") as path:
            request = Request.of(settings, model, out=out, resume=resume, **{"data.path": path})
            config = request.compose("train", own_files := checked_config_dir(config_dir))
            if asks_for_a_study(config["sweep"], request.given):
                raise InputError("sweep and the study keys are settings of a study.\nCall tune in place of train.")
            return Result(launch(config, request.given, request.as_arguments(own_files)).folder.path)


def tune(
    data: Any = None,
    sweep: Place | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    model: Any = None,
    out: Place | None = None,
    config_dir: Place | None = None,
) -> StudyResult:
    """Searches a model's settings, and then tests the winner on a holdout. The same call carries a study on.

    Args:
        data: Bars, as for `train`.
        sweep: The search space: a name in sweeps/, a file's path, or a dict of ranges by dotted key. A range is a list
            of choices, a `(low, high)` tuple, a `range`, or a dict such as `{"low": 1e-4, "high": 1e-2, "log": True}`.
        settings: As for `train`, with the `study` keys. A searched key that is set here is fixed at that value.
        model: As for `train`. By default, the model that the sweep names.
        out: The study's folder. By default, outputs/studies/NAME.
        config_dir: A folder of your own config files, such as sweeps/NAME.yaml.

    Raises:
        InputError: The data, a setting or a range is not valid, or differs from that of the study in `out`.
        TrainingError: No trial completed, or the study could not go on.
    """
    with isolated_run():
        from foxhunt_lit.api.request import Request
        from foxhunt_lit.api.tables import as_path
        from foxhunt_lit.experiment.overrides import checked_config_dir
        from foxhunt_lit.tuning.study import run_study
        from foxhunt_lit.tuning.study_config import StudyConfig

        own_files, fixed = checked_config_dir(config_dir), Request.of(settings)
        if "sweep" in fixed.given:
            raise InputError("the search space is an argument of tune, and not a setting.\nPass it as sweep=.")
        space = _space(sweep, own_files).without(fixed.given)
        if model is None and "model" not in fixed.given:
            model = space.model
        with as_path(data, "bars") as path:
            request = Request.of(settings, model, out=out, **{"data.path": path})
            config = request.compose("train", own_files)
            if config["resume"] is not None:
                raise InputError("a study carries on when tune is called again.\nLeave out resume.")
            study_config = StudyConfig.make(config, space, request.given)
            _require_importable_by_workers(study_config)
            # A search space that is a dict has no form on the command line.
            search = None if isinstance(sweep, Mapping | None) else [f"sweep={os.fspath(sweep)}"]
            run_study(study_config, request.as_arguments(own_files), search=search)
        return StudyResult(study_config.folder)


def backtest(
    data: Any,
    decisions: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    out: Place | None = None,
    config_dir: Place | None = None,
    market_of: Place | None = None,
) -> Result:
    """Prices your own decisions with the simulator that prices the models', and records the result as a try.

    Args:
        data: Bars, as for `train`.
        decisions: A table or a file with `timestamp`, and `target` or `weight`. It may also have `symbol`, `seed`,
            `order` and `urgency`.
        settings: Values of the `data`, `market` and `tracking` keys.
        out: A new folder for the result. By default, one under outputs/.
        config_dir: A folder of your own config files, such as market/NAME.yaml.
        market_of: A result, or the folder of a run or study. Its `market` and `data` keys apply where `settings` has
            none.

    Raises:
        InputError: The bars, the decisions or a setting are not valid.
    """
    with isolated_record():
        from foxhunt_lit.api.request import Request
        from foxhunt_lit.api.tables import as_path
        from foxhunt_lit.experiment.backtest import backtest as price_decisions
        from foxhunt_lit.experiment.overrides import checked_config_dir

        with as_path(data, "bars") as path, as_path(decisions, "decisions") as decisions_file:
            if decisions_file is None:
                raise InputError("a backtest needs decisions.\nPass a table or a file with timestamp and target.")
            request = Request.of(settings, **{"data.path": path})
            config = request.compose("backtest", own_files := checked_config_dir(config_dir))
            folder, run = (None if each is None else Path(each).expanduser() for each in (out, market_of))
            file, arguments = Path(decisions_file).expanduser(), request.as_arguments(own_files)
            return Result(price_decisions(config, request.given, file, folder, arguments, run).folder.path)


def update(
    run: Result | Place, data: Any, settings: Mapping[str, Any] | None = None, *, out: Place, warm_start: bool = False
) -> Result:
    """Carries a run over bars that came later, into a new folder. The result's `since_chosen` has its health.

    Args:
        run: A result, or the folder of a finished run, study or update.
        data: Bars, as for `train`. They must overlap the run's, and may be the whole history.
        settings: Values of the `data` keys, `tracking.uri`, `trainer.accelerator` or `trainer.enable_progress_bar`.
        out: A new folder for the longer record.
        warm_start: Whether a fold that is due is fitted from the last weights, and not from new ones.

    Raises:
        InputError: The bars are not valid, were revised in the past, or have nothing new.
    """
    with isolated_run():
        from foxhunt_lit.api.request import Request
        from foxhunt_lit.api.tables import as_path
        from foxhunt_lit.updating.update import check_keys
        from foxhunt_lit.updating.update import update as carry_on

        check_keys((request := Request.of(settings)).given)
        with as_path(data, "bars") as path:
            if path is None:
                raise InputError("an update needs bars.\nPass a table or a path.")
            config, folder = request.compose("train", None) if settings else {}, Path(out).expanduser()
            return Result(carry_on(Path(run), path, folder, config, request.given, warm_start).folder.path)


def load(folder: Place) -> Result:
    """Opens the finished run, backtest or study in `folder`, whichever release or command made it."""
    path = Path(folder).expanduser()
    if (path / "study.json").is_file() or (path / "study.yaml").is_file():
        return StudyResult(path)
    if (path / "0" / "config.yaml").is_file():
        raise InputError(f"{path} holds a grid.\nLoad one of its runs, such as {path / '0'}, or pass it to compare.")
    return Result(path)


def compare(*results: Result | Place, out: Place | None = None) -> Comparison:
    """Puts results side by side on their common period, and says which cannot be told apart.

    Args:
        results: Results, or the folders of runs, backtests, studies or grids.
        out: The report's HTML file, or a folder for it. By default, a new folder under outputs/.
    """
    for each in results:
        if not isinstance(each, str | os.PathLike):
            raise InputError(f"compare takes results or paths, not a {type(each).__name__}.\nWrite compare(*results).")
    with isolated():
        from foxhunt_lit.experiment.compare import compare_runs

        # A run is named by its path, which is shorter from the current folder.
        paths = [
            path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path for path in map(Path, results)
        ]
        return Comparison(compare_runs(paths, None if out is None else Path(out)))


def _space(sweep: Place | Mapping[str, Any] | None, config_dir: Path | None) -> "Space":
    from foxhunt_lit.tuning.space import Space

    if isinstance(sweep, Mapping):
        return Space.of(sweep)
    if not isinstance(sweep, str | os.PathLike):
        raise InputError('tune needs a search space.\nPass sweep="ppo", a path, or a dict such as {"model.lr": [...]}.')
    return Space.load(os.fspath(sweep), config_dir)


def _require_importable_by_workers(study_config: "StudyConfig") -> None:
    """A worker is another process, which cannot import a class from a notebook or from inside a function."""
    from foxhunt_lit.settings import dotted

    def importable(path: str) -> bool:
        # The config has been checked, so the class's module is loaded, unless the path names a nested class.
        module = path.rpartition(".")[0]
        return hasattr(sys.modules[module], "__file__") if module in sys.modules else False

    for key, value in dotted(study_config.run.resolved()) if study_config.study.workers > 1 else ():
        if key.endswith("._target_") and not importable(value):
            raise InputError(
                f"{key}={value} exists only in this process, so other workers cannot import it.\n"
                "Move the class to the top level of a module, or set study.workers to 1."
            )
