"""A worker takes a batch of trials, trains it from rung to rung, and drops those that are pruned."""

from collections.abc import Callable

import optuna
import pyarrow as pa
from optuna.trial import FrozenTrial

from foxhunt_lit.compute.device import Device
from foxhunt_lit.errors import InputError
from foxhunt_lit.evaluation.effective_tries import sketch_of
from foxhunt_lit.evaluation.metrics import Metrics, PortfolioReturns
from foxhunt_lit.evaluation.summary import ARITHMETIC
from foxhunt_lit.experiment.folder import write_parquet
from foxhunt_lit.market.account import run_accounts
from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.tracking.store import TrackedRun
from foxhunt_lit.tuning.candidate import Candidate, TrialAddons
from foxhunt_lit.tuning.pack import Packer, describe
from foxhunt_lit.tuning.selection import blocks_of
from foxhunt_lit.tuning.study_config import StudyConfig
from foxhunt_lit.tuning.trial_queue import TrialQueue

# Larger packs are faster, and smaller ones let the sampler learn sooner.
PACK = {"cpu": 8, "cuda": 16}


def pack_size(study_config: StudyConfig, accelerator: str) -> int:
    """Unless the user says, small enough that each worker gets at least two turns."""
    return study_config.study.pack or min(
        PACK[accelerator], -(-study_config.study.trials // (2 * study_config.study.workers))
    )


class Worker:
    """Trains trials from `queue` on `device`, and calls `on_progress` at each rung and after each batch."""

    def __init__(self, queue: TrialQueue, device: Device, on_progress: Callable[[], object] = lambda: None) -> None:
        self._queue, self._study_config, self._device, self._on_progress = (
            queue,
            queue.study_config,
            device,
            on_progress,
        )
        self._packer = Packer(data := self._study_config.data(), self._study_config.data, device)
        self._fill_model = FillModel(data.history, self._study_config.run.market, training=data.rows["train"])
        self._runs: dict[int, TrackedRun] = {}

    def work(self, earlier_failures: int) -> None:
        """Goes on until no trial is left to take, time is up, or every trial is failing for one cause."""
        while (
            not self._study_config.expired and not self._queue.common_failure(earlier_failures) and self.train_batch()
        ):
            pass

    def train_batch(self) -> bool:
        """Whether there was a trial to take."""
        study_config, queue = self._study_config, self._queue
        trials = queue.take(pack_size(study_config, self._device.accelerator))
        self._runs = {
            each.number: queue.runs.start(each.number, each.params, self._device.accelerator) for each in trials
        }
        alive = [candidate for trial in trials if (candidate := self._admit(trial))]
        prunes = study_config.can_prune and not isinstance(queue.study.pruner, optuna.pruners.NopPruner)
        score = study_config.study.pruned_by if prunes else None

        for rung in study_config.study.rungs if score else ():
            alive = self._advance(alive, rung)
            verdicts = queue.survivors([(each.trial, each.validation(str(score))) for each in alive], round(100 * rung))
            for candidate, survives in zip(alive, verdicts, strict=True):
                if not survives:
                    self._keep_returns(candidate)
                    queue.prune(candidate.trial)
            alive = [candidate for candidate, survives in zip(alive, verdicts, strict=True) if survives]
        for candidate in self._advance(alive, 1.0):
            metrics = self._keep_returns(candidate)
            self._runs[candidate.trial.number].log_metrics({f"test/{name}": value for name, value in metrics.items()})
            queue.complete(candidate.trial, metrics)
        self._packer.end_batch()
        self._on_progress()
        return bool(trials)

    def _admit(self, trial: FrozenTrial) -> Candidate | None:
        try:
            config = self._study_config.config_of(trial.params)
            config.portfolio.check(self._study_config.development)
        except InputError as error:
            self._queue.fail(trial, describe(error))
            return None
        addons = None
        if config.addons:
            folder = self._study_config.folder / "trials" / str(trial.number)
            addons = TrialAddons(*config.addons.build(folder), folder, self._runs[trial.number])
        packable = frozenset[str]() if self._study_config.trains_alone else config.build_model().per_trial
        shares_fit = self._study_config.searches_sizer and not self._study_config.trains_alone
        return Candidate(trial, config, packable, addons, shares_fit)

    def _advance(self, candidates: list[Candidate], share: float) -> list[Candidate]:
        self._on_progress()
        for pack in self._packer.advance(candidates, share):
            for candidate in pack:
                run = self._runs[candidate.trial.number]
                unlogged = candidate.history[run.last_step("time/epoch") + 1 :]
                run.log_curves({each.epoch: each.curves(candidate.members) for each in unlogged})
                if candidate.failure:
                    self._queue.fail(candidate.trial, candidate.failure)
        return [candidate for candidate in candidates if not candidate.failure]

    def _keep_returns(self, candidate: Candidate) -> Metrics:
        """Saves the trial's out-of-sample returns, and gives their figures, with those of any forecasts."""
        scores: Metrics = candidate.forecast["test"] if candidate.forecast else {}
        if not candidate.decisions:
            return scores
        mix = PortfolioReturns.of(accounts := run_accounts(self._fill_model, candidate.decisions))
        file = self._study_config.folder / "trials" / f"{candidate.trial.number}.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        timestamp = pa.array(mix.time, pa.timestamp("ns", "UTC"))
        write_parquet(file, pa.table({"timestamp": timestamp, "fold": mix.fold, "net": mix.net}))
        self._runs[candidate.trial.number].attach(file)
        self._runs[candidate.trial.number].set_tags({"try.returns": sketch_of(accounts)})
        # The study's verdict may be worked out on another machine, which cannot read the file.
        self._queue.note(candidate.trial, "blocks", blocks_of(mix.net))
        self._queue.note(candidate.trial, "arithmetic", ARITHMETIC)
        return mix.metrics(self._study_config.development.periods_per_year) | scores
