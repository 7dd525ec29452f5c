import numpy as np
import pytest

from foxhunt_lit import Synthetic
from foxhunt_lit.data.bars import FIELDS
from foxhunt_lit.data.readers.rows import faults


@pytest.mark.parametrize("edge", ["column", "returns", "time_of_day", "nonlinear", "interaction"])
def test_the_planted_drift_is_the_next_bars_expected_return(edge):
    bars, drift = Synthetic(edge=edge).plant()
    returns = bars.close[1:] / bars.close[:-1] - 1
    assert np.polyfit(drift[:-1], returns, 1)[0] == pytest.approx(1, abs=0.12)
    assert drift.std() / returns.std() == pytest.approx(0.15, abs=0.03)
    assert not any(rows.any() for rows, *_ in faults({name: getattr(bars, name) for name in FIELDS}, np.False_))


def test_noise_has_clustered_volatility_and_no_drift():
    bars, drift = Synthetic(edge="none").plant()
    sizes = np.abs(np.diff(np.log(bars.close)))
    assert not drift.any()
    assert np.corrcoef(sizes[1:], sizes[:-1])[0, 1] > 0.05
