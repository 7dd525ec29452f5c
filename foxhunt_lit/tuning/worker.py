"""A worker takes a batch of trials, and trains it from rung to rung while the pruner thins it."""

from collections.abc import Callable

import optuna
import pyarrow as pa
from optuna.trial import FrozenTrial

from foxhunt_lit.compute.device import Device
from foxhunt_lit.errors import InputError
from foxhunt_lit.evaluation.alike import sketch_of
from foxhunt_lit.evaluation.metrics import Metrics, PortfolioReturns
from foxhunt_lit.evaluation.summary import ARITHMETIC
from foxhunt_lit.experiment.folder import write_parquet
from foxhunt_lit.market.account import run_accounts
from foxhunt_lit.market.fills import Tape
from foxhunt_lit.tracking.store import TrackedRun
from foxhunt_lit.tuning.board import Board
from foxhunt_lit.tuning.pack import Candidate, Packer, describe
from foxhunt_lit.tuning.plan import Plan
from foxhunt_lit.tuning.selection import blocks_of

# Larger packs are faster, and smaller ones let the sampler learn sooner.
PACK = {"cpu": 8, "cuda": 16}


def pack_size(plan: Plan, accelerator: str) -> int:
    """Unless the user says, small enough that each worker gets at least two turns."""
    return plan.study.pack or min(PACK[accelerator], -(-plan.study.trials // (2 * plan.study.workers)))


class Worker:
    def __init__(self, board: Board, device: Device, on_progress: Callable[[], object] = lambda: None) -> None:
        self._board, self._plan, self._device, self._on_progress = board, board.plan, device, on_progress
        self._packer = Packer(data := self._plan.data(), device)
        self._tape = Tape(data.history, self._plan.run.market, training=data.rows["train"])
        self._runs: dict[int, TrackedRun] = {}

    def work(self, earlier_failures: int) -> None:
        """Goes on until no trial is left to take, time is up, or every trial is failing for one cause."""
        while not self._plan.expired and not self._board.common_failure(earlier_failures) and self.train_batch():
            pass

    def train_batch(self) -> bool:
        """Whether there was a trial to take."""
        plan, board = self._plan, self._board
        trials = board.take(pack_size(plan, self._device.accelerator))
        self._runs = {
            each.number: board.runs.start(each.number, each.params, self._device.accelerator) for each in trials
        }
        alive = [candidate for trial in trials if (candidate := self._admit(trial))]
        score = None if isinstance(board.study.pruner, optuna.pruners.NopPruner) else plan.study.pruned_by

        for rung in plan.study.rungs if score else ():
            alive = self._advance(alive, rung)
            verdicts = board.survivors([(each.trial, each.validation(str(score))) for each in alive], round(100 * rung))
            for candidate, survives in zip(alive, verdicts, strict=True):
                if not survives:
                    self._keep_returns(candidate)
                    board.prune(candidate.trial)
            alive = [candidate for candidate, survives in zip(alive, verdicts, strict=True) if survives]
        for candidate in self._advance(alive, 1.0):
            metrics = self._keep_returns(candidate)
            self._runs[candidate.trial.number].log_metrics({f"test/{name}": value for name, value in metrics.items()})
            board.complete(candidate.trial, metrics)
        self._on_progress()
        return bool(trials)

    def _admit(self, trial: FrozenTrial) -> Candidate | None:
        try:
            config = self._plan.config_of(trial.params)
        except InputError as error:
            self._board.fail(trial, describe(error))
            return None
        return Candidate(trial, config, config.build_model().per_trial)

    def _advance(self, candidates: list[Candidate], share: float) -> list[Candidate]:
        self._on_progress()
        for pack in self._packer.advance(candidates, share):
            for candidate in pack:
                run = self._runs[candidate.trial.number]
                unlogged = candidate.history[run.last_step("time/epoch") + 1 :]
                run.log_curves({readings.epoch: readings.curves(candidate.members) for readings in unlogged})
                if candidate.failure:
                    self._board.fail(candidate.trial, candidate.failure)
        return [candidate for candidate in candidates if not candidate.failure]

    def _keep_returns(self, candidate: Candidate) -> Metrics:
        """Saves the trial's out-of-sample returns, and gives their figures, with those of any forecasts."""
        scores: Metrics = candidate.forecast["test"] if candidate.forecast else {}
        if not candidate.decisions:
            return scores
        mix = PortfolioReturns.of(accounts := run_accounts(self._tape, candidate.decisions))
        file = self._plan.folder / "trials" / f"{candidate.trial.number}.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        timestamp = pa.array(mix.time, pa.timestamp("ns", "UTC"))
        write_parquet(file, pa.table({"timestamp": timestamp, "fold": mix.fold, "net": mix.net}))
        self._runs[candidate.trial.number].attach(file)
        self._runs[candidate.trial.number].set_tags({"try.returns": sketch_of(accounts)})
        # The file stays on this machine, and any other may be the one to judge the study.
        self._board.note(candidate.trial, "blocks", blocks_of(mix.net))
        self._board.note(candidate.trial, "arithmetic", ARITHMETIC)
        return mix.metrics(self._plan.development.periods_per_year) | scores
