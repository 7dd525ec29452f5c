"""The default pruner."""

import math
from typing import Annotated

import optuna
from optuna.trial import FrozenTrial, TrialState
from pydantic import Field, validate_call

from foxhunt_lit.settings import Fraction


class KeepBest(optuna.pruners.BasePruner):
    """At each rung, keeps a trial that is in the best share of all that have reached it, and of its own batch.

    Without the second test, a sampler that has found a good region would have nearly every later trial kept.

    Optuna's median pruner judges a trial by its best step so far, and its halving pruner by the order of arrival.
    """

    @validate_call
    def __init__(self, keep: Annotated[Fraction, Field(gt=0)] = 0.25) -> None:
        self._keep = keep

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        if (rung := trial.last_step) is None:
            return False
        trials = study.get_trials(deepcopy=False)
        rivals = [each for each in trials if rung in each.intermediate_values and each.state != TrialState.FAIL]
        batch = [each for each in rivals if each.user_attrs.get("batch") == trial.user_attrs.get("batch")]

        sign = 1 if study.direction == optuna.study.StudyDirection.MINIMIZE else -1

        def rank(each: FrozenTrial) -> tuple[float, int]:
            # Ties are common, since every trial that never trades scores 0. The earlier trial wins them.
            return sign * each.intermediate_values[rung], each.number

        return any(
            sum(rank(each) < rank(trial) for each in field) >= math.ceil(self._keep * len(field))
            for field in (rivals, batch)
        )
