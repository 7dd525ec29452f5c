"""Training a forecaster's members, which wait on the host until it is their turn on the device."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foxhunt_lit.compute import streams
from foxhunt_lit.compute.graph_cache import GraphCache
from foxhunt_lit.data.bars import Ints
from foxhunt_lit.datamodule.batches import Batch, date_order, runs_of
from foxhunt_lit.datamodule.walk_forward import Period, WalkForward
from foxhunt_lit.datamodule.windows import Windows
from foxhunt_lit.errors import InputError
from foxhunt_lit.features.labels import Targets, target_so_far
from foxhunt_lit.market.settings import Market
from foxhunt_lit.market.simulator import Simulator
from foxhunt_lit.models.epoch_metrics import EpochMetrics
from foxhunt_lit.models.forecasters.label_checks import (
    first_decision_time,
    require_cross_sections,
    require_known_targets,
)
from foxhunt_lit.models.forecasters.outcomes import Outcome
from foxhunt_lit.models.forecasters.scores import atoms_of, no_skill
from foxhunt_lit.models.forecasters.selection import (
    no_skill_scores,
    note_loss,
    selection_loss,
    unvalidated,
    validation_scores,
)
from foxhunt_lit.models.forecasters.settings import ForecastSettings
from foxhunt_lit.models.host_state import HostState
from foxhunt_lit.models.interface import Validation
from foxhunt_lit.models.model import Model
from foxhunt_lit.models.seeding import ROWS, member_key
from foxhunt_lit.portfolio.band import Rule, tune_rule

# The numbers in a network's widest activation outside training. A CPU is fastest when they fit its cache, and a GPU
# when calls are few.
AT_ONCE = {"cpu": 2**21, "cuda": 2**24}
RELIANCE_ROWS = 128
# Choosing the band for up to this many forecasts is mostly starting kernels, so a GPU does it in a graph.
MOST_TUNED_IN_A_GRAPH = 2**19
PERIODS: tuple[Period, ...] = ("train", "validation", "test")


class ForecasterMembers(Model):
    """The training half of `Forecaster`. `network` holds one member's weights, and `host` holds everyone's."""

    settings: ForecastSettings
    network: nn.Module
    """From `inputs` to the `mean`, the quantiles and any other outputs, each [batch, horizon] on the labels' scale."""
    patience: int | None = None
    graphs: GraphCache | None = None
    """It is set only while the network stays where it is, and while the same forecasts are made again and again."""
    forecasts_by_date = False
    """Whether the rows of one time share their work, so that they should be forecast together."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.trades = self.settings.target == "return"

    @abstractmethod
    def make_network(self) -> nn.Module:
        """A `network` for the features and the symbols of `windows`."""

    @abstractmethod
    def build(self) -> Tensor:
        """Makes `network` and whatever `learn` needs, and returns each member's first weights: [member, size]."""

    @abstractmethod
    def learn(self, member: int) -> None:
        """Trains the active member for an epoch, and leaves its weights in `host`."""

    @abstractmethod
    def load(self, weights: Tensor) -> None:
        """Puts one member's row of weights into `network`."""

    def after_validation(self, member: int, loss: float) -> None:
        """Hears the loss that a member has just had."""

    @property
    def latest(self) -> str:
        """The name of the latest weights in `host`. Those of a model that is fitted once are also its best."""
        return "best_weights" if self.fits_once else "weights"

    def inputs(self, rows: Tensor) -> tuple[Tensor, ...]:
        """What `network` reads. A row is the last bar that a window sees."""
        return (self.windows.past(rows),)

    def batch(self, rows: Tensor) -> Batch:
        return (*self.inputs(rows), self.labels[rows])

    def predict(self, rows: Tensor) -> dict[str, Tensor]:
        return self.network(*self.inputs(rows))

    @property
    def window_size(self) -> int:
        """About how many numbers one window takes up at once."""
        return self.settings.window * len(self.windows.names)

    @property
    def at_once(self) -> int:
        """The windows in a batch outside training."""
        return max(AT_ONCE[self.train_device.type] // self.window_size, 1)

    def split(self, rows: Tensor) -> Sequence[Tensor]:
        """Cuts some rows into batches outside training, and keeps their order."""
        return rows.split(self.at_once)

    def reliance_rows(self, rows: Ints) -> Ints:
        """The few of a test period's rows on which the reliance on each feature is measured."""
        return rows[:: -(-len(rows) // RELIANCE_ROWS)].copy()

    def features(self, data: WalkForward) -> WalkForward:
        data = super().features(data.looking_ahead(self.settings.horizons[-1]))
        require_cross_sections(data, self.settings)
        if self.trades:
            return data
        so_far = data.features.new_tensor(target_so_far(data.history, self.settings.target))
        require_known_targets(data, self.settings)
        return data.with_features([*data.feature_names, "target"], torch.column_stack([data.features, so_far]))

    def allocate(self) -> None:
        settings, data = self.settings, self.data
        self.windows = Windows(data, settings.window)
        self.market = Simulator(data, settings.market or Market(), self.members)
        self.targets = Targets.of(data.history, settings.target, settings.horizons, self.market.fill_model.same_close)
        self._time, self._known, folds = data.history.column("time"), self.targets.complete, range(len(data.folds))
        self.fold_targets = [
            self.targets.across_symbols(settings.label, self._time, [data.rows_seen(each, fold) for each in PERIODS])
            for fold in folds
        ]
        """Labels across symbols differ by fold, since each of its periods is ranked alone."""
        self.labels, self._labelled_fold = data.features.new_tensor(self.fold_targets[0].labels), 0
        """The active member's, [row, horizon]."""
        atoms = [atoms_of(self.fold_targets[fold][self.labelled_rows("train", fold)].labels) for fold in folds]
        by_member = torch.tensor(np.stack([atoms[member.fold] for member in self.members]))
        self.host = HostState(atoms=by_member, **unvalidated(len(self.members)))
        if settings.label == "ranked":
            scales = np.stack([self.fold_targets[member.fold].scale[0] for member in self.members])
            self.host.put(rank_scale=torch.from_numpy(scales))
        self.best_epoch = self.host["best_epoch"]
        self.atoms = by_member[0].to(self.labels, copy=True)
        """The distribution of the active member's training labels, as equally likely values: [horizon, atom]."""
        weights = self.build()
        self.host.put(**{self.latest: weights} | {"best_weights": weights.clone()})
        if self.train_device.type == "cuda":
            self.host.pin()
        self._means: dict[str, Tensor] = {}
        self._forget_forecasts()
        self.trained_since_validation, self.graphs = set(), None

    def labelled_rows(self, period: Period, fold: int) -> Ints:
        """The rows that are learned from. Those with a blank target at any horizon are left out."""
        rows = self.data.rows_seen(period, fold)
        return rows[self._known[rows]]

    def training_bounds(self, fold: int) -> Tensor:
        """The bars that follow the labelled training rows, as the ranges that `sample_rows` takes."""
        return torch.as_tensor(runs_of(self.labelled_rows("train", fold) + 1), device=self.train_device)

    def row_offset(self, member: int) -> float:
        """The random number that decides which rows the member trains on in this epoch."""
        return float(streams.uniform(member_key(self.members[member], ROWS, self.epoch), 1))

    def export_state(self) -> Mapping[str, Tensor]:
        own = {"rank_scale": self.host["rank_scale"]} if self.settings.label == "ranked" else {}
        return {**super().export_state(), **own}

    def restart(self) -> None:
        for name, values in unvalidated(len(self.members)).items():
            self.host[name].copy_(values)

    def _forget_forecasts(self) -> None:
        self._outcomes: dict[Period, dict[int, Outcome]] = {"validation": {}, "test": {}}
        # What the members of a fold have in common is worked out once.
        self._fold_outcomes: dict[tuple[Period, int], Outcome] = {}
        self._no_skill_scores: dict[int, dict[str, float]] = {}

    def _load_from_state_dict(self, *args: Any) -> None:
        self._forget_forecasts()
        super()._load_from_state_dict(*args)

    def activate_member(self, member: int) -> None:
        """Has the inputs scaled for the member's fold. The changes are in place, so a captured graph follows them."""
        self.windows.use_fold(fold := self.members[member].fold)
        if self.settings.label != "raw" and fold != self._labelled_fold:
            self.labels.copy_(torch.from_numpy(self.fold_targets[fold].labels))
            self._labelled_fold = fold
        self.atoms.copy_(self.host["atoms"][member])

    def unshare_member_tensors(self) -> None:
        """Replaces all that `activate_member` changes with copies, so that a replica can hold another member."""
        self.windows, self.atoms = self.windows.with_own_scaling(), self.atoms.clone()
        if self.settings.label != "raw":
            self.labels = self.labels.clone()

    def use_weights(self, member: int, name: str = "best_weights") -> None:
        self.activate_member(member)
        self.load(self.host[name][member])

    def record(self, name: str, member: int, value: float) -> None:
        self._means.setdefault(name, torch.full((len(self.members),), torch.nan))[member] = value

    def in_batches(self, function: Callable[[Tensor], Any], rows: Ints | Tensor) -> Iterator[Any]:
        """The function of each batch of rows, without gradients and in float32."""
        for batch in self.split(torch.as_tensor(rows, device=self.train_device)):
            with torch.no_grad(), self.autocast(training=False):
                result = function(batch)
            yield result

    def new_graphs(self) -> GraphCache | None:
        return GraphCache(self.train_device) if "graphs" in self.execution_mode else None

    def predictions(self, rows: Ints | Tensor) -> dict[str, Tensor]:
        """What the active member predicts at any number of rows."""
        batches = list(self.in_batches(self.predict, rows))
        return {name: torch.cat([each[name] for each in batches]) for name in batches[0]}

    def forecasts(self, members: Sequence[int], weights: str, period: Period) -> Iterator[tuple[int, Outcome]]:
        """What each member's weights of that name make of a period.

        A member's forecast is started before the one before it is given, so a GPU works while the host scores.
        """
        ready: list[tuple[int, Outcome]] = []
        for member in members:
            self.use_weights(member, weights)
            shared = self._outcome_without_forecast(member, period)
            order, back = date_order(shared.time, self.forecasts_by_date)
            predicted = self.predictions(shared.rows[order])
            yield from ready
            forecast = {name: values.double().cpu().numpy()[back] for name, values in predicted.items()}
            ready = [(member, replace(shared, member=self.members[member], forecast=forecast))]
        yield from ready

    def _outcome_without_forecast(self, member: int, period: Period) -> Outcome:
        if (key := (period, fold := self.members[member].fold)) not in self._fold_outcomes:
            rows = self.data.rows_seen(period, fold)
            plain = no_skill(self.host["atoms"][member].numpy(), len(rows))
            known = self.fold_targets[fold][rows], self._time[rows], first_decision_time(self.data, period, fold)
            self._fold_outcomes[key] = Outcome(self.members[member], rows, {}, plain, *known)
        return self._fold_outcomes[key]

    @property
    def steps_in_epoch(self) -> int:
        return len(self.members)

    @property
    def finished(self) -> bool:
        return not self.host["active"].any()

    def samples(self, epoch: EpochMetrics) -> Tensor:
        return epoch.means.get("train/windows", torch.zeros(len(self.members))).nan_to_num().long()

    def advance(self, step: int) -> None:
        if self.host["active"][step] and not (self.fits_once and step in self.trained_since_validation):
            with self.clock.timing("training"):
                self.activate_member(step)
                self.learn(step)
            self.trained_since_validation.add(step)

    def stop_non_finite(self, member: int) -> None:
        self.host["healthy"][member] = self.host["active"][member] = False

    def validate(self, keep_best: bool) -> Validation:
        count, outcomes = len(self.members), {}
        columns, improved = dict[str, list[float]](), torch.zeros(count, dtype=torch.bool)
        for member, outcome in self.forecasts(self._members_to_validate(keep_best), self.latest, "validation"):
            if not all(np.isfinite(values).all() for values in outcome.forecast.values()):
                if keep_best:
                    self.stop_non_finite(member)
                continue
            if (fold := outcome.member.fold) not in self._no_skill_scores:
                self._no_skill_scores[fold] = no_skill_scores(outcome)
            outcomes[member], own = outcome, validation_scores(outcome, self.settings) | self._no_skill_scores[fold]
            for name, value in own.items():
                columns.setdefault(name, [np.nan] * count)[member] = value
            improved[member] = keep_best and self._keep_if_best(member, outcome, own)
        scores = {name: torch.tensor(values) for name, values in columns.items()}
        if self.trades and outcomes:
            tuned, scored = self._tuned(self.expected(outcomes, "validation")), ~scores["val/loss"].isnan()
            for name in Rule._fields:
                self.host[name][improved] = tuned.pop(name).cpu()[improved]
            scores |= {f"val/{name}": each.float().cpu().where(scored, torch.nan) for name, each in tuned.items()}
        return Validation(scores, improved)

    def _tuned(self, expected: Tensor) -> dict[str, Tensor]:
        """The fields of each member's best `Rule`, and that rule's scores."""

        market, evidence = self.market, self.settings.evidence

        def tune(expected: Tensor) -> dict[str, Tensor]:
            rule, figures = tune_rule(market, expected, evidence)
            return rule._asdict() | figures

        if self.graphs is None or expected.numel() > MOST_TUNED_IN_A_GRAPH:
            return tune(expected)
        # A study's trials that validate on the same bars, at the same costs, share one graph.
        bars = id(self.data.history), self.data.rows["validation"].tobytes()
        name = bars, repr(self.settings.market), evidence, tuple(self.members)
        return self.graphs.call_first_given(name, tune, expected)

    def _members_to_validate(self, in_training: bool) -> list[int]:
        if in_training:
            members, self.trained_since_validation = sorted(self.trained_since_validation), set()
            return [member for member in members if self.host["active"][member]]
        weights = self.host[self.latest]
        if not (members := [member for member in range(len(weights)) if weights[member].any()]):
            raise InputError("no member has been trained yet.\nFit the model, or load a checkpoint.")
        return members

    def _keep_if_best(self, member: int, outcome: Outcome, scores: dict[str, float]) -> bool:
        if best := note_loss(self.host, member, selection_loss(scores, self.settings), self.epoch, self.patience):
            self.host.write("best_weights", member, self.host[self.latest][member])
            self._outcomes["validation"][member] = outcome
            self._outcomes["test"].pop(member, None)
        self.after_validation(member, scores["val/loss"])
        return best

    def expected(self, outcomes: Mapping[int, Outcome], period: Period) -> Tensor:
        """Some members' expected returns, padded as the simulator's rows are: [member, symbol, time, horizon]."""
        rows, real = self.market.padded_rows[period].rows()
        real &= ~self.market.fill_model.outside[rows]
        known = real.cpu().numpy()
        table = np.zeros((*real.shape, len(self.settings.horizons)))
        for member, outcome in outcomes.items():
            table[member, known[member]] = outcome.targets.in_units(outcome.forecast["mean"])
        return torch.from_numpy(table).to(real.device)

    def take_means(self) -> tuple[dict[str, Tensor], Tensor]:
        means, self._means = self._means, {}
        return means, self.host["healthy"].clone()

    def outcomes(self, period: Period) -> dict[int, Outcome]:
        """The best weights' forecasts, by member. They are kept until those weights change."""
        outcomes = self._outcomes[period]
        missing = [member for member in (self.best_epoch >= 0).nonzero()[:, 0].tolist() if member not in outcomes]
        outcomes.update(self.forecasts(missing, "best_weights", period))
        return dict(sorted(outcomes.items()))
