from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from foxhunt_lit import Folds, InputError, Synthetic, WalkForward
from foxhunt_lit.data.bars import DAY, FIELDS, History
from tests.making import fit, tiny_ppo

DAYS = DAY * np.arange(1000)


def test_default_folds_test_the_last_40_percent_and_expand():
    folds = Folds().cut(DAYS)
    assert [fold.test for fold in folds] == [range(start, start + 100) for start in (600, 700, 800, 900)]
    assert (folds[0].train, folds[0].validation) == (range(480), range(490, 590))
    assert folds[3].train == range(780)


def test_rolling_folds_keep_their_length():
    assert [fold.train for fold in Folds(count=2, mode="rolling").cut(DAYS)] == [range(480), range(200, 680)]


def test_durations_cut_as_the_same_number_of_bars_do():
    by_time = Folds(mode="rolling", train="200d", validation="4w", test="90d", gap="5d")
    assert by_time.cut(DAYS) == Folds(mode="rolling", train=200, validation=28, test=90, gap=5).cut(DAYS)


@pytest.mark.parametrize("sizes", [{"count": 500}, {"train": 900}, {"test": "2y"}, {"validation": 550}, {"gap": 999}])
def test_folds_that_do_not_fit_are_refused(sizes):
    with pytest.raises(InputError, match="too few bars"):
        Folds(**sizes).cut(DAYS)


def test_symbols_are_cut_at_the_same_times_and_no_label_reaches_the_next_period():
    often, other = Synthetic(bars=3000, symbols=2).load().symbols
    history = History((often, other[np.arange(0, 3000, 7)]))
    data, times = WalkForward(history, Folds(gap=0), horizon=10), history.column("time")
    for earlier, later in pairwise(["train", "validation", "test"]):
        # A label at row t ends at the open of row t + 1 + horizon.
        assert (data.rows[earlier][..., 1] - 1 + 11 < data.rows[later][..., 0]).all()
    for fold, bounds in zip(data.folds, data.rows["test"], strict=True):
        for start, stop in bounds:
            assert times[start - 1] < history.timeline[fold.test.start] <= times[start]
            assert times[stop - 1] <= history.timeline[fold.test.stop - 1]


def test_a_scaler_standardises_its_own_training_rows():
    data = WalkForward(Synthetic(bars=2000).load())
    for fold, ((start, stop),) in enumerate(data.rows["train"]):
        scaled = data.scaler(data.features)[fold, start:stop, -1]
        assert (float(scaled.mean()), float(scaled.std())) == pytest.approx((0, 1), abs=2e-3)


def test_changing_the_future_changes_nothing_before_it():
    cut = 1300
    (bars,), (other,) = (
        Synthetic(bars=2000, seed=seed, volatility_bps=20 + 80 * seed).load().symbols for seed in (0, 1)
    )
    spliced = {name: np.r_[getattr(bars, name)[:cut], getattr(other, name)[cut:]] for name in FIELDS}
    changed = replace(bars, **spliced, extra={"signal": np.r_[bars.extra["signal"][:cut], other.extra["signal"][cut:]]})
    first, second = (WalkForward(History((each,))) for each in (bars, changed))
    before, after = (fit(tiny_ppo(), data).decisions()[0][0] for data in (first, second))

    assert torch.equal(first.features[:cut], second.features[:cut])
    assert torch.equal(first.scaler.mean[:2], second.scaler.mean[:2])
    assert torch.equal(first.scaler.gain[:2], second.scaler.gain[:2])
    decided_by_then = before.row <= cut
    assert len(set(before.target[decided_by_then])) > 1
    np.testing.assert_array_equal(before.target[decided_by_then], after.target[decided_by_then])
    assert (before.target != after.target).any()
