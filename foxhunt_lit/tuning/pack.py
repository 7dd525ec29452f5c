"""Training several trials in one fit, from one rung to the next."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from foxhunt_lit.compute.device import Device
from foxhunt_lit.datamodule.walk_forward import WalkForward
from foxhunt_lit.errors import InputError, OutOfMemory, TrainingError
from foxhunt_lit.experiment.fit import FitProgress, advising_on_memory, fit
from foxhunt_lit.features.settings import Features
from foxhunt_lit.models.forecasters.forecaster import Forecaster
from foxhunt_lit.models.model import Model
from foxhunt_lit.models.sizing import sized_decisions
from foxhunt_lit.terminal import first_line
from foxhunt_lit.tracking.logger import CurveLogger
from foxhunt_lit.tracking.outbox import Outbox
from foxhunt_lit.tuning.candidate import Candidate
from foxhunt_lit.tuning.concurrent_fits import ConcurrentFits

# Elsewhere, fits gain nothing from running at the same time.
CONCURRENT_ON = ("cuda",)


def describe(error: BaseException) -> str:
    """An error in one line, as a failed trial's reason."""
    cause = first_line(error)
    return cause if isinstance(error, InputError | TrainingError) else f"{type(error).__name__}: {cause}"


@dataclass(frozen=True)
class _Fit:
    """A trained model, kept for later trials. `of` holds each of its trials' `training`, and its last epoch."""

    of: tuple[list[tuple[Any, ...]], int]
    model: Model
    progress: FitProgress


class Packer:
    """Fits candidates in as few packs as their shapes and the memory allow."""

    def __init__(self, data: WalkForward, data_with: Callable[[Features], WalkForward], device: Device) -> None:
        """`data_with` makes the data again, for a trial whose features are not those of `data`."""
        self._data, self._data_with, self._device = data, data_with, device
        self._fits_in_memory: dict[Any, int] = {}
        self._last_fit: _Fit | None = None
        self._concurrent = ConcurrentFits(device) if device.accelerator in CONCURRENT_ON else None

    def advance(self, candidates: Sequence[Candidate], share: float) -> Iterator[Sequence[Candidate]]:
        """Trains each up to `share` of its epochs, or sets its `failure`. Yields each pack when it is done."""
        shapes: dict[Any, list[Candidate]] = {}
        for candidate in candidates:
            shapes.setdefault(candidate.shape, []).append(candidate)
        packs = list(shapes.values())
        done = self._fit_concurrently(packs, share)
        yield from (pack for pack in packs if pack[0].trial.number in done)
        for pack in packs:
            if pack[0].trial.number not in done:
                yield from self._fit_or_split(pack, pack[0].last_epoch(share))

    def end_batch(self) -> None:
        """Frees the fits that were kept from rung to rung."""
        if self._concurrent is not None:
            self._concurrent.close()

    def _fit_concurrently(self, packs: Sequence[Sequence[Candidate]], share: float) -> set[int]:
        """Trains the packs that are one network each at the same time. Returns the first trial of each that it took."""
        due = {pack[0].trial.number: pack for pack in packs if pack[0].is_due(pack[0].last_epoch(share))}
        firsts, done = [pack[0] for pack in due.values() if not pack[0].member_settings], set[int]()
        # Trials with other features would each hold their own on the GPU.
        if self._concurrent is None or len({repr(each.config.features) for each in firsts}) != 1:
            return done
        # A lone fit that serves many sizers is kept for later batches instead.
        if len(packs) == 1 and firsts[0].shares_fit and not firsts[0].history:
            return done

        def on_trained(first: Candidate, result: Model | Exception) -> None:
            pack = due[first.trial.number]
            if isinstance(result, Exception):
                for candidate in pack:
                    candidate.failure = describe(result)
            else:
                self._share_out(result, FitProgress(stopped=result.finished), pack, [0] * len(pack))
            done.add(first.trial.number)

        self._concurrent.advance(firsts, share, self._data_for(firsts[0]), on_trained)
        return done

    def _fit_or_split(self, pack: Sequence[Candidate], until: int) -> Iterator[Sequence[Candidate]]:
        network, half = pack[0].shape[0], -(-len(pack) // 2)
        failure = "too large" if len(pack) > self._fits_in_memory.get(network, len(pack)) else None
        try:
            if failure is None and pack[0].is_due(until):
                self._fit(pack, until)
        except torch.AcceleratorError:
            # CUDA is unusable in this process from here on, which is no fault of the other trials.
            raise
        except Exception as error:
            failure = describe(error)
            if isinstance(error, OutOfMemory):
                self._fits_in_memory[network] = half
        # A Trainer and its model refer to each other, so their tensors would outlast them.
        gc.collect()
        if failure is not None and len(pack) > 1:
            yield from self._fit_or_split(pack[:half], until)
            yield from self._fit_or_split(pack[half:], until)
        else:
            pack[0].failure = pack[0].failure or failure
            yield pack

    def _fit(self, pack: Sequence[Candidate], until: int) -> None:
        """Trains once for each distinct `training` in the pack, and gives each candidate its own decisions."""
        distinct = {each.training: each for each in pack}
        trials = [list(distinct).index(each.training) for each in pack]
        if self._last_fit is not None and self._last_fit.of == (list(distinct), until):
            model, progress = self._last_fit.model, self._last_fit.progress
        else:
            model, progress = self._train(list(distinct.values()), until)
            self._last_fit = _Fit((list(distinct), until), model, progress) if pack[0].shares_fit else None
        self._share_out(model, progress, pack, trials)

    def _share_out(self, model: Model, progress: FitProgress, pack: Sequence[Candidate], trials: Sequence[int]) -> None:
        """Gives each candidate its state and its results. `trials` says which of the model's trials is its own."""
        states, size = model.trial_states(), len(model.members) // model.trials
        sizers = [each.config.portfolio for each in pack]
        usable = bool((model.best_epoch >= 0).any())
        with advising_on_memory(model, self._device):
            untrained = pack[0].config.build_model
            decisions = sized_decisions(model, sizers, untrained, trials) if model.trades else [[] for _ in pack]
            scored = usable and not model.outputs_positions
            forecast = model.forecast_summary() if isinstance(model, Forecaster) and scored else None
        for candidate, trial, decided in zip(pack, trials, decisions, strict=True):
            own = slice(trial * size, (trial + 1) * size)
            candidate.state, candidate.members = states[trial], model.members[:size]
            candidate.decisions, candidate.forecast = decided, forecast
            candidate.best_epochs, candidate.progress = model.best_epoch[own].tolist(), progress
            candidate.history += [each.of(own) for each in model.history if each.epoch >= len(candidate.history)]
            if stopped := [metrics.epoch for metrics in candidate.history if not metrics.healthy.all()]:
                candidate.failure = f"training went non-finite in epoch {stopped[0]}"

    def _train(self, pack: Sequence[Candidate], until: int) -> tuple[Model, FitProgress]:
        if self._last_fit is not None:
            self._last_fit = None
            gc.collect()
        first, data = pack[0], self._data_for(pack[0])
        model = first.config.build_model(
            **{name: [each.config.model[name] for each in pack] for name in first.member_settings}
        )
        if first.state:
            model.start_from([each.state for each in pack])
        with ExitStack() as stack:
            arguments: dict[str, Any] = {"epochs": range(len(first.history), until), "before": first.progress}
            if addons := first.addons:
                loggers = [*addons.loggers, CurveLogger(stack.enter_context(Outbox(addons.run)))]
                arguments |= {"callbacks": addons.callbacks, "logger": loggers, "folder": addons.folder}
            return model, fit(model, data, first.config.trainer, self._device, **arguments)

    def _data_for(self, candidate: Candidate) -> WalkForward:
        if candidate.config.features != self._data.feature_set.settings:
            self._data = self._data_with(candidate.config.features)
        return self._data
