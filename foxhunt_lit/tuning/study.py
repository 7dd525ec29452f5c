"""A study from start to result. The same call carries on one that was interrupted."""

import time
from collections.abc import Sequence
from functools import partial

import optuna
import torch
from optuna.trial import TrialState

from foxhunt_lit import terminal
from foxhunt_lit.compute.device import Device, choose_device
from foxhunt_lit.errors import InputError, Interrupted, TrainingError, plainest
from foxhunt_lit.experiment import record
from foxhunt_lit.experiment.folder import FORMAT_VERSION, read_stored, write_yaml, writing_to
from foxhunt_lit.tracking.monitor import Monitor, monitoring, outbox_with_gauges
from foxhunt_lit.tracking.patience import is_database_outage, patiently
from foxhunt_lit.tracking.store import STORE_FAILURES
from foxhunt_lit.tuning.board import Board
from foxhunt_lit.tuning.cluster import Cluster
from foxhunt_lit.tuning.holdout import is_opened, open_holdout, winner
from foxhunt_lit.tuning.pack import describe
from foxhunt_lit.tuning.plan import MARKER, Plan
from foxhunt_lit.tuning.processes import run_workers
from foxhunt_lit.tuning.results import old_trial_warnings, show_study, write_results
from foxhunt_lit.tuning.storage import EMBEDDED, ping
from foxhunt_lit.tuning.watch import Watch
from foxhunt_lit.tuning.worker import Worker

MOST_OUTAGES = 20


def run_study(plan: Plan, arguments: Sequence[str], cluster: Cluster | None = None) -> None:
    """`arguments` are the user's own, for the command that reruns the winner."""
    where = cluster or choose_device(plan.run.trainer.accelerator, plan.run.trainer.card)
    _check_folder(plan)
    try:
        with monitoring(plan.run.tracking) as monitor:
            for _ in range(MOST_OUTAGES):
                if _attend(plan, arguments, where, monitor):
                    return
                patiently(partial(ping, plan), "the study's storage", plan.run.tracking.patience)
        raise TrainingError(f"a database has gone away {MOST_OUTAGES} times.\nThe same command carries the study on.")
    except Interrupted:
        terminal.say("stopped", "the same command carries the study on")
        raise
    except (*STORE_FAILURES, optuna.exceptions.StorageInternalError, torch.AcceleratorError) as error:
        raise TrainingError(
            f"the study has stopped: {describe(plainest(error))}\nThe same command carries the study on."
        ) from error


def _attend(plan: Plan, arguments: Sequence[str], where: Device | Cluster, monitor: Monitor) -> bool:
    """False if the database went away. Its locks went with it, so the trials in training must be taken afresh."""
    try:
        with Board(plan) as board, record.ending(board.runs.store.reopen(board.runs.parent.id) or board.runs.parent):
            _mark_folder(board)
            _announce(board, where)
            try:
                with outbox_with_gauges(board.runs.parent, isinstance(where, Device) and where.accelerator == "cuda"):
                    _run_trials(board, where, monitor)
                if not is_opened(board):
                    (where.open_holdout if isinstance(where, Cluster) else open_holdout)(board)
            finally:
                board.leave()
                study = write_results(board, arguments)
            show_study(board, study)
    except Exception as error:
        if isinstance(error, InputError) or not (plan.run.tracking.patience and is_database_outage(error)):
            raise
        terminal.warn(f"a database went away, so the trials in training will start again: {describe(error)}")
        return False
    return True


def _run_trials(board: Board, where: Device | Cluster, monitor: Monitor) -> None:
    plan, earlier_failures = board.plan, len(board.trials(TrialState.FAIL))
    with Watch(board, monitor) as watch:
        while True:
            board.recover()
            if cause := board.common_failure(earlier_failures):
                raise TrainingError(f"stopped early, because every trial fails for one cause: {cause}")
            if board.untaken() and not plan.expired:
                if isinstance(where, Cluster):
                    where.train_round(board, watch)
                elif plan.study.workers > 1:
                    run_workers(board, where, earlier_failures, watch)
                else:
                    Worker(board, where, watch).work(earlier_failures)
            elif board.trials(TrialState.RUNNING):
                # Another command is at work on this study.
                time.sleep(1)
            else:
                break
            watch()
    if board.untaken():
        terminal.warn(f"study.timeout has passed with {board.untaken()} trials to go. The same command runs them.")
    if winner(board) is None:
        reasons = dict.fromkeys(str(trial.user_attrs.get("reason")) for trial in board.trials(TrialState.FAIL))
        raise TrainingError("\n".join(["no trial completed.", *list(reasons)[:3]]))


def _check_folder(plan: Plan) -> None:
    folder = plan.folder
    if MARKER in (names := [each.name for each in folder.glob("*")]):
        saved = read_stored(folder / MARKER)
        if (saved["name"], saved["storage"]) != _address(plan):
            raise InputError(
                f"{folder} holds the study {saved['name']}, in {saved['storage']}.\n"
                "Carry it on with that name and storage, or choose another folder with out=DIR."
            )
    elif folder.is_file() or any(not name.startswith((".", EMBEDDED)) for name in names):
        raise InputError(f"{folder} is in use, and nothing is ever overwritten.\nChoose a new folder with out=DIR.")


def _address(plan: Plan) -> tuple[str, str]:
    return plan.name, terminal.hide_passwords(plan.study.storage or EMBEDDED)


def _mark_folder(board: Board) -> None:
    plan, (name, storage) = board.plan, _address(board.plan)
    about = {
        "format_version": FORMAT_VERSION,
        "id": board.id,
        "name": name,
        "storage": storage,
        "space": plan.space.described(),
    }
    with board.locks.holding("results"), writing_to(plan.folder):
        if (plan.folder / MARKER).exists() and read_stored(plan.folder / MARKER)["id"] != board.id:
            raise InputError(
                f"{plan.folder} holds the results of an earlier study called {name}, which is no longer in {storage}.\n"
                "Restore that storage, or choose another study.name."
            )
        plan.folder.mkdir(parents=True, exist_ok=True)
        write_yaml(plan.folder / MARKER, about | {"study": plan.study.model_dump(mode="json"), **plan.run.resolved()})


def _announce(board: Board, where: Device | Cluster) -> None:
    plan, done = board.plan, sum(trial.state.is_finished() for trial in board.trials())
    record.announce_data(plan.development)
    terminal.say("holdout", f"the {plan.holdout_bars:,} bars after those stay closed until there is a winner")
    if plan.trades:
        record.announce_test(*plan.holdout_span)
    folds = plan.run.folds.cut(plan.development.timeline, plan.development.timezone)
    members = f"{len(folds)} folds x {len(plan.run.seeds)} seeds"
    terminal.say("study", f"{plan.name}: {plan.study.trials} trials of {members}" + (f", {done} done" if done else ""))
    for warning in old_trial_warnings(board):
        terminal.warn(warning)
    if plan.study.pruned_by is None and not isinstance(board.study.pruner, optuna.pruners.NopPruner):
        terminal.say("pruning", "is off: no one validation score stands for this objective")
    if isinstance(where, Device):
        record.announce_device(where)
