"""One walk-forward run: check everything, fit every fold and seed at once, then price the test periods."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import pyarrow as pa
import torch

from foxhunt_lit import terminal
from foxhunt_lit.compute.device import Device, choose_device
from foxhunt_lit.data.datamodule import WalkForward
from foxhunt_lit.errors import InputError, Interrupted, TrainingError
from foxhunt_lit.evaluation.summary import one_action_warnings, summarise, summarise_without_trades
from foxhunt_lit.experiment import record
from foxhunt_lit.experiment.checkpoints import SaveEvery
from foxhunt_lit.experiment.config import RunConfig, assumed_costs
from foxhunt_lit.experiment.fit import advising_on_memory, fit, precision_on
from foxhunt_lit.experiment.folder import FORMAT_VERSION, RunFolder, fresh_path, require_unused, write_yaml
from foxhunt_lit.experiment.training_notes import member_notes, training_warnings
from foxhunt_lit.market.fills import Tape
from foxhunt_lit.market.ledger import ledger_table, run_account
from foxhunt_lit.tracking.logger import CurveLogger
from foxhunt_lit.tracking.progress import ProgressBar, Stopwatch
from foxhunt_lit.tracking.provenance import provenance
from foxhunt_lit.tracking.store import STORE_FAILURES, Store, TrackedRun
from foxhunt_lit.training.model import Model


@dataclass(frozen=True)
class Origin:
    """What config.yaml keeps beside the settings, under `run`."""

    features: list[str]
    fingerprint: str
    assumed_costs: list[str]
    mlflow_run: str | None = None


@dataclass(frozen=True)
class Job:
    """A run that has passed every check that can be made before training."""

    config: RunConfig
    device: Device
    data: WalkForward
    model: Model
    origin: Origin

    @staticmethod
    def prepare(config: RunConfig, given: Iterable[str] = ()) -> "Job":
        """`given` holds the keys that the user set."""
        if config.out is not None:
            require_unused(config.out)
        device, model = choose_device(config.trainer.accelerator, config.trainer.card), config.build_model()
        model.choose_path(torch.device(device.accelerator, device.index), config.trainer.max_epochs, config.folds.count)
        history = config.load()
        data = WalkForward(history, config.folds)
        origin = Origin(
            model.features(data).feature_names, history.fingerprint, assumed_costs(config.market, history, given)
        )
        return Job(config, device, data, model, origin)

    def continuing(self, origin: Origin) -> "Job":
        if (origin.fingerprint, origin.features) != (self.origin.fingerprint, self.origin.features):
            raise InputError(
                f"the data has changed since this run began (fingerprint {origin.fingerprint}, "
                f"now {self.origin.fingerprint}).\nPoint data.path at the same bars, or start a new run."
            )
        return replace(self, origin=origin)


def train_and_show(job: Job, resumed: RunFolder | None = None) -> None:
    """Runs the job in a new folder, or carries it on in `resumed`."""
    # A store that cannot be used is refused before any folder is made.
    store = Store(job.config.tracking)
    folder = resumed or RunFolder(job.config.out or fresh_path(job.config.model_name))
    try:
        summary = train(job, folder, store, new=resumed is None)
    except Interrupted:
        if folder.config.exists():
            terminal.say("stopped", f"carry on with resume={folder.path}")
        raise
    except STORE_FAILURES as error:
        cause = str(error).partition("\n")[0]
        raise TrainingError(f"saving failed: {cause}\nMend that, then carry on with resume={folder.path}") from error
    record.show(summary, folder, store.uri)


def train(
    job: Job, folder: RunFolder, store: Store, new: bool = False, tags: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Trains from the folder's checkpoint, if it has one, and returns the summary."""
    with folder.held(new), record.ending(_track(job, folder, store, tags or {})) as run:
        _announce(job)
        began = time.perf_counter()
        speed = _fit(job, folder, run)
        with advising_on_memory(job.model, job.device):
            summary, tables = _test(job)
        summary["timing"] = _timing(job, speed, time.perf_counter() - began)
        record.keep(summary, tables, folder, run)
    return summary


def _track(job: Job, folder: RunFolder, store: Store, tags: Mapping[str, str]) -> TrackedRun:
    if job.origin.mlflow_run:
        if run := store.reopen(job.origin.mlflow_run):
            return run
        terminal.warn(f"this run is not in {store.uri}, so it is logged there afresh.")
    config, history = job.config, job.data.history
    settings = config.resolved()
    settings["tracking"]["uri"] = store.uri
    tags = {
        **provenance(history, config.model_name, job.device.accelerator),
        "folder": str(folder.path.absolute()),
        **tags,
    }
    run = store.start(config.tracking.run_name or f"{config.model_name} {history.name}", settings, tags)
    origin = asdict(replace(job.origin, mlflow_run=run.id))
    write_yaml(folder.config, {"format_version": FORMAT_VERSION, **settings, "run": origin})
    return run


def _announce(job: Job) -> None:
    if job.config.tracking.run_name:
        terminal.say("run", job.config.tracking.run_name)
    record.announce_data(job.data.history)
    members = f"{len(job.data.folds)} folds x {len(job.config.seeds)} seeds"
    terminal.say("model", f"{job.config.model_name}, {len(job.origin.features)} features, {members}")
    record.announce_device(job.device)


def _fit(job: Job, folder: RunFolder, run: TrackedRun) -> float | None:
    """Returns the warm steps a second, over all members."""
    config, model, stopwatch = job.config, job.model, Stopwatch()
    callbacks = [stopwatch, SaveEvery(folder.checkpoint, config.checkpoint.every_n_epochs)]
    if config.trainer.enable_progress_bar:
        callbacks.append(ProgressBar())
    checkpoint = folder.checkpoint if folder.checkpoint.exists() else None
    logger = CurveLogger(run)
    fit(model, job.data, config.trainer, job.device, logger=logger, callbacks=callbacks, checkpoint=checkpoint)
    run.set_tags({"device_name": job.device.name, "path": model.path})
    epochs, seconds = stopwatch.warm_epochs()
    return sum(int(model.samples(readings).sum()) for readings in model.history[-epochs:]) / seconds if epochs else None


def _test(job: Job) -> tuple[dict[str, Any], dict[str, pa.Table]]:
    """The summary, and the run's tables by file name."""
    model, history, members = job.model, job.data.history, member_notes(job.model)
    if all(member["best_epoch"] is None for member in members):
        raise TrainingError("every member went non-finite before its first validation.\nLower model.lr.")
    findings, periods = model.findings(), [model.data.describe(fold) for fold in range(len(job.data.folds))]
    if model.trades:
        tape = Tape(history, job.config.market, training=model.data.rows["train"])
        accounts = [run_account(tape, decisions) for decisions in model.decisions()[0]]
        summary, stances = summarise(tape, accounts), one_action_warnings(accounts)
        findings.tables["ledger"] = ledger_table(accounts, history)
    else:
        summary, stances = summarise_without_trades(history, [each["test"] for each in periods]), []
    for fold in summary["folds"]:
        fold |= {name: periods[fold["fold"]][name] for name in ("train", "validation")}
    summary["warnings"] += [*training_warnings(model), *findings.warnings, *stances]
    about = {"model": job.config.model_name, "device": job.device.accelerator, "device_name": job.device.name}
    notes = {"assumed_costs": job.origin.assumed_costs if model.trades else [], "members": members}
    return about | summary | findings.summary | notes, findings.tables


def _timing(job: Job, speed: float | None, seconds: float) -> dict[str, Any]:
    phases = {
        phase: sum(readings.seconds.get(phase, 0.0) for readings in job.model.history)
        for phase in ("init", "experience", "training", "validation")
    }
    how = {"path": job.model.path, "precision": precision_on(job.device, job.config.trainer)}
    return how | {"steps_per_second": speed, "seconds": seconds} | phases
