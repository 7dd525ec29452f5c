"""The default pruner."""

import math
from typing import Annotated

import optuna
from pydantic import Field, validate_call

from foxhunt_lit.settings import Fraction


class KeepBest(optuna.pruners.BasePruner):
    """At each rung, keeps the best share of all the trials that have reached it.

    Optuna's median pruner judges a trial by its best step so far, and its halving pruner by the order of arrival.
    """

    @validate_call
    def __init__(self, keep: Annotated[Fraction, Field(gt=0)] = 0.3) -> None:
        self._keep = keep

    def prune(self, study: optuna.Study, trial: optuna.trial.FrozenTrial) -> bool:
        if (rung := trial.last_step) is None:
            return False
        rivals = [each for each in study.get_trials(deepcopy=False) if each.state != optuna.trial.TrialState.FAIL]
        # Ties are common, since every trial that never trades scores 0. The earlier trial wins them.
        ranks = [(-each.intermediate_values[rung], each.number) for each in rivals if rung in each.intermediate_values]
        ahead = sum(rank < (-trial.intermediate_values[rung], trial.number) for rank in ranks)
        return ahead >= math.ceil(self._keep * len(ranks))
