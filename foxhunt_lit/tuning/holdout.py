"""The winner's one walk through the holdout, and the count of how often that has happened."""

from dataclasses import replace
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from foxhunt_lit.errors import InputError
from foxhunt_lit.experiment.config import RunConfig
from foxhunt_lit.experiment.folder import RunFolder, read_stored
from foxhunt_lit.experiment.runner import Job, Origin, train
from foxhunt_lit.tuning.board import Board
from foxhunt_lit.tuning.plan import Plan

ENDED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)


def winner(board: Board) -> FrozenTrial | None:
    """The best by the first objective, then the next, and so on; which puts it on the Pareto front."""
    signs = [1 if direction == "minimize" else -1 for direction in board.plan.study.directions]
    trials = board.trials(TrialState.COMPLETE)
    return min(trials, key=lambda each: [s * v for s, v in zip(signs, each.values, strict=True)], default=None)


def holdout_config(plan: Plan, params: dict[str, Any]) -> RunConfig:
    return replace(plan.config_of(params), folds=plan.holdout_folds)


def openings(board: Board) -> list[dict[str, Any]]:
    """Each has the `trial` that had won, the number of `trials` by then and, once it has run, its `summary`."""
    return list(board.study.user_attrs.get("openings", []))


def is_opened(board: Board) -> bool:
    """Whether the holdout has been walked through since the last trial ended."""
    return any(each["trials"] == len(board.trials(*ENDED)) and "summary" in each for each in openings(board))


def open_holdout(board: Board) -> None:
    plan = board.plan
    with board.locks.holding("holdout"):
        best, record, ended = winner(board), openings(board), len(board.trials(*ENDED))
        if best is None or is_opened(board):
            return
        if not record or record[-1]["trials"] != ended:
            # Counted before it is run, so that an interrupted look still counts.
            record.append({"trial": best.number, "trials": ended})
            board.study.set_user_attr("openings", record)
        board.runs.end_strays()
        record[-1]["summary"] = _walk(board, best, RunFolder(plan.folder / "holdout" / str(len(record))))
        board.study.set_user_attr("openings", record)


def _walk(board: Board, best: FrozenTrial, folder: RunFolder) -> dict[str, Any]:
    plan, part = board.plan, f"holdout {folder.path.name}"
    if folder.summary.exists():
        return read_stored(folder.summary)
    config = holdout_config(plan, best.params)
    job = Job.prepare(replace(config, tracking=config.tracking.model_copy(update={"run_name": part})), plan.given)
    if job.origin.fingerprint != plan.fingerprint:
        raise InputError("the data changed while the study was running.\nRestore it, and run the same command again.")
    if folder.config.exists():
        job = job.continuing(Origin(**read_stored(folder.config)["run"]))
    job = replace(job, opening=f"{board.id} {part}")
    return train(job, folder, board.runs.store, tags=board.runs.child_tags(part) | {"study.trial": str(best.number)})
