"""Packs as jobs of a Hydra launcher, such as submitit's for Slurm."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig
from optuna.trial import TrialState

from foxhunt_lit import terminal
from foxhunt_lit.compute.device import choose_device
from foxhunt_lit.errors import TrainingError
from foxhunt_lit.experiment.overrides import to_plain
from foxhunt_lit.tuning.board import Board
from foxhunt_lit.tuning.holdout import open_holdout
from foxhunt_lit.tuning.pack import describe
from foxhunt_lit.tuning.plan import Plan
from foxhunt_lit.tuning.space import Space
from foxhunt_lit.tuning.worker import Worker, pack_size

MOST_IDLE_ROUNDS = 3


@dataclass
class Cluster:
    """A job gets the command line and the space, and makes its own plan, so that no password is pickled to disk."""

    launcher_for: Callable[[Callable[[DictConfig], Any]], Launcher]
    arguments: list[str]
    _idle_rounds: int = 0

    def train_round(self, board: Board, on_progress: Callable[[], int]) -> None:
        """One job for each of `study.workers`, each of which trains one pack."""

        def headway() -> int:
            """A death brings its trial nearer to training alone, or to failing."""
            return on_progress() + sum(trial.user_attrs.get("deaths", 0) for trial in board.trials())

        plan, before = board.plan, headway()
        problem = self._launch(
            plan, _train_pack, min(plan.study.workers, -(-board.untaken() // pack_size(plan, "cpu")))
        )
        # The launcher gives up on the whole round when one job dies, but the others go on.
        while problem and board.trials(TrialState.RUNNING):
            board.recover(after_a_death=True)
            time.sleep(1)
        self._idle_rounds = 0 if headway() > before else self._idle_rounds + 1
        if self._idle_rounds >= MOST_IDLE_ROUNDS:
            problem = problem or "they end with no trial in this study's storage. Can they reach it?"
            raise TrainingError(
                f"the launcher's jobs keep failing: {problem}\nTheir logs are in {plan.folder}/.submitit."
            )
        if problem:
            terminal.warn(f"a job failed, and its trials will run again: {problem}")

    def open_holdout(self, board: Board) -> None:
        if problem := self._launch(board.plan, open_holdout, 1):
            raise TrainingError(f"the holdout's job failed: {problem}\nThe same command carries the study on.")

    def _launch(self, plan: Plan, task: Callable[[Board], object], jobs: int) -> str | None:
        """What went wrong, if anything."""
        launcher = self.launcher_for(partial(_job, task, plan.space, plan.given))
        try:
            results = launcher.launch([self.arguments] * jobs, initial_job_idx=0)
            return next((result.return_value for result in results if result.return_value), None)
        # Each launcher has exceptions of its own.
        except Exception as error:
            return describe(error)


def _job(task: Callable[[Board], object], space: Space, given: tuple[str, ...], config: DictConfig) -> str | None:
    try:
        with Board(Plan.make(to_plain(config), space, given)) as board:
            task(board)
    except Exception as error:
        return terminal.hide_passwords(describe(error))
    return None


def _train_pack(board: Board) -> None:
    trainer = board.plan.run.trainer
    Worker(board, choose_device(trainer.accelerator, trainer.card)).train_batch()
